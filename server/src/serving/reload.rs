//! Applies files again when they change: the access rules, and certificates.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::read_bounded;
use crate::process::spawn;

const INTERVAL: Duration = Duration::from_millis(500);

/// Contents are compared, and not times, so that any way of replacing a file is noticed.
#[derive(Clone, PartialEq)]
pub(super) struct Snapshot(Vec<(PathBuf, Option<Vec<u8>>)>);

impl Snapshot {
    /// To be taken before the files are first read, so that no change falls between the two.
    pub(super) fn take(paths: Vec<PathBuf>) -> Self {
        Self(
            paths
                .into_iter()
                .map(|path| (path.clone(), read_bounded(&path).ok()))
                .collect(),
        )
    }
}

/// Calls `reload`, on a thread of its own, whenever the files differ from those that were `tried`.
pub(super) fn watch(
    what: &'static str,
    mut tried: Snapshot,
    paths: impl Fn() -> Vec<PathBuf> + Send + 'static,
    reload: impl Fn() -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<()> {
    let mut last = tried.clone();
    let look = move || loop {
        std::thread::sleep(INTERVAL);
        let now = Snapshot::take(paths());
        // Half a file could be valid, and lack a denial. So a change has to stand still first.
        if now != tried && now == last {
            match reload() {
                Ok(()) => tracing::info!("reloaded {what}"),
                Err(error) => tracing::error!("keeping {what} as they were: {error:#}"),
            }
            tried = now.clone();
        }
        last = now;
    };
    spawn::<()>("ullage-reload", look).map(drop)
}
