//! The store's file system, and how it is mounted.

use super::{Check, Verdict, ok_or_warn};
use crate::Root;
use crate::root::file_name;
use crate::storage::{Medium, Mount};

pub(super) fn check(root: &Root, mount: Option<&Mount>) -> [Check; 3] {
    let kind = Check::new(
        "file system",
        "ext4 with a journal, or XFS",
        "Ullage is tested and measured on ext4. Without a journal, a power cut calls for fsck. One \
         that copies on write or crosses a network makes each commit slower, and one in memory keeps nothing.",
    );
    let options = Check::new(
        "mount options",
        "writable, with barriers",
        "Without barriers a commit stays in the disk's cache, and a power cut loses it. data=journal \
         writes the log twice, through the page cache. sync makes every small write wait for the disk.",
    );
    let discard = Check::new(
        "discard",
        "off, with fstrim.timer",
        "With discard, every free goes to the disk and appends wait behind it, so expired files take \
         longer to give their space back. Remount with nodiscard, and trim at a quiet hour.",
    );
    let judge_options = |mount: &Mount| {
        let harmful = mount
            .option(&["ro", "nobarrier", "barrier=0"])
            .map(|option| (Verdict::Fail, option));
        let slow = mount
            .option(&["data=journal", "sync"])
            .map(|option| (Verdict::Warn, option));
        harmful
            .or(slow)
            .unwrap_or((Verdict::Ok, "writable, with barriers"))
    };
    let judge_discard = |mount: &Mount| match mount.option(&["discard", "discard=async"]) {
        Some(_) => (Verdict::Warn, "on"),
        None => (Verdict::Ok, "off"),
    };
    [
        kind.of(mount.map(|mount| mount.point.to_string_lossy()))
            .found(mount.map(|mount| judge_kind(root, mount))),
        options.found(mount.map(judge_options)),
        discard.found(mount.map(judge_discard)),
    ]
}

fn judge_kind(root: &Root, mount: &Mount) -> (Verdict, String) {
    let journal = (mount.device.as_deref())
        .and_then(|device| root.read(format!("sys/fs/ext4/{}/journal_task", file_name(device))));
    match &*mount.file_system {
        name if mount.medium(root) == Medium::Memory => (Verdict::Fail, name.into()),
        "ext4" if journal.as_deref() == Some("<none>") => {
            (Verdict::Warn, "ext4 without a journal".into())
        }
        name => (ok_or_warn(matches!(name, "ext4" | "xfs")), name.into()),
    }
}
