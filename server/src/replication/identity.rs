//! What the host contributes to a replica's identity.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;

use anyhow::Context;
use ullage_engine::Volume;
use ullage_engine::replication::Identity;

/// A replica that has followed is no copy any more, so `is_leader` matters only for a fixed role.
pub(crate) fn load_identity(volume: &Volume, is_leader: bool) -> anyhow::Result<Identity> {
    // A store that was copied or restored has other inodes, and so counts as another replica.
    let directory = std::fs::metadata(volume.root().join("config"))?;
    let made = directory
        .created()
        .ok()
        .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    let place = format!(
        "{}:{}",
        directory.ino(),
        made.unwrap_or_default().as_nanos()
    );
    let load = if is_leader {
        Identity::load_as_master
    } else {
        Identity::load
    };
    Ok(load(volume, &place, RandomState::new().hash_one(&place))?)
}

pub(crate) fn boot_id() -> anyhow::Result<String> {
    const PATH: &str = "/proc/sys/kernel/random/boot_id";
    let text = std::fs::read_to_string(PATH);
    let text =
        text.with_context(|| format!("cannot read {PATH}; mount /proc, or use SYNC_FLUSH"))?;
    Ok(text.trim().to_owned())
}
