//! Whether the store lies where it can keep what `flushDiskType` promises.

use std::path::PathBuf;

use ullage_tuning::Medium;

use crate::config::{Origin, Settings};

/// The store or its log, whichever keeps less, with the key that moves it.
pub(super) fn weakest(settings: &Settings) -> (Medium, &'static str, PathBuf) {
    let store = settings.store_dir.clone();
    let log = (settings.log_dir.clone()).unwrap_or_else(|| store.join("commitlog"));
    match (Medium::of(&store), Medium::of(&log)) {
        (of_store, of_log) if of_log > of_store => (of_log, "storePathCommitLog", log),
        (of_store, _) => (of_store, "storePathRootDir", store),
    }
}

/// The key at fault and the refusal. A broker with no file and the default store is only being tried
/// out, and its banner says where the store is.
pub(crate) fn refusal(settings: &Settings) -> Option<(&'static str, String)> {
    let (medium, key, path) = weakest(settings);
    let text = format!(
        "{key}: {path:?} is in memory, so nothing there survives the power loss that SYNC_FLUSH is \
         for; move it to a disk, or set flushDiskType=ASYNC_FLUSH"
    );
    let is_configured = settings.file.is_some() || settings.in_force.origin(key) != Origin::Default;
    (medium == Medium::Memory && settings.sync_flush && is_configured).then_some((key, text))
}
