//! From a directory to its mount, and on to the disks under that.

use std::path::{self, Path, PathBuf};

use crate::Root;
use crate::root::file_name;

/// Deeper than any real stack of device mapper, RAID and partitions.
const LAYERS_MAX: usize = 16;

/// What becomes of a synced write when the power fails.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Medium {
    Disk,
    /// The mount has no barriers, so the write lasts only if the disk's cache has a battery.
    DiskCache,
    Memory,
}

impl Medium {
    /// The directory need not exist yet. What the kernel does not show counts as a disk.
    pub fn of(directory: &Path) -> Self {
        let root = Root::host();
        let mount = Mount::of(&root, &nearest_existing(directory));
        mount.map_or(Self::Disk, |mount| mount.medium(&root))
    }
}

pub(crate) struct Mount {
    pub(crate) point: PathBuf,
    pub(crate) file_system: String,
    /// The mount's own and its file system's.
    options: Vec<String>,
    /// Its block device's directory in sysfs.
    pub(crate) device: Option<PathBuf>,
}

/// The real path of `path`, or of the directory in which it would be made.
pub(crate) fn nearest_existing(path: &Path) -> PathBuf {
    let absolute = path::absolute(path).unwrap_or_default();
    let existing = absolute
        .ancestors()
        .find_map(|path| path.canonicalize().ok());
    existing.unwrap_or_else(|| "/".into())
}

impl Mount {
    /// The mount that holds `directory`, which must be a real path.
    pub(crate) fn of(root: &Root, directory: &Path) -> Option<Self> {
        let table = root.read("proc/self/mountinfo")?;
        // Of two mounts on one point the later hides the earlier, and `max_by_key` takes the last.
        (table.lines().filter_map(|line| Self::parse(root, line)))
            .filter(|mount| directory.starts_with(&mount.point))
            .max_by_key(|mount| mount.point.components().count())
    }

    fn parse(root: &Root, line: &str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let [_, _, number, _, point, options] = *Vec::from_iter(mount.split(' ')).first_chunk()?;
        let [file_system, source, more] = *Vec::from_iter(file_system.split(' ')).first_chunk()?;
        // Btrfs shows a made-up number, so there the device goes by its name.
        let by_name = || {
            let node = root.join("dev").join(source.strip_prefix("/dev/")?);
            let node = node.canonicalize().unwrap_or(node);
            root.join("sys/class/block")
                .join(file_name(&node))
                .canonicalize()
                .ok()
        };
        let by_number = root.join("sys/dev/block").join(number).canonicalize().ok();
        let escapes = [
            (r"\040", " "),
            (r"\011", "\t"),
            (r"\012", "\n"),
            (r"\134", r"\"),
        ];
        let point = escapes
            .iter()
            .fold(point.to_owned(), |text, (from, to)| text.replace(from, to));
        Some(Self {
            point: point.into(),
            file_system: file_system.into(),
            options: options
                .split(',')
                .chain(more.split(','))
                .map(Into::into)
                .collect(),
            device: by_number.or_else(by_name),
        })
    }

    /// The first of `options` that is set.
    pub(crate) fn option<'a>(&self, options: &[&'a str]) -> Option<&'a str> {
        (options.iter().copied()).find(|option| self.options.iter().any(|own| own == option))
    }

    pub(crate) fn medium(&self, root: &Root) -> Medium {
        let is_memory = |disk: &PathBuf| file_name(disk).trim_start_matches('z').starts_with("ram");
        if matches!(&*self.file_system, "tmpfs" | "ramfs" | "devtmpfs")
            || self.disks(root).iter().any(is_memory)
        {
            return Medium::Memory;
        }
        match self.option(&["nobarrier", "barrier=0"]) {
            Some(_) => Medium::DiskCache,
            None => Medium::Disk,
        }
    }

    /// The sysfs directories of the whole disks at the bottom of its stack.
    pub(crate) fn disks(&self, root: &Root) -> Vec<PathBuf> {
        let mut layer = Vec::from_iter(self.device.clone());
        let mut disks = Vec::new();
        for _ in 0..LAYERS_MAX {
            for mut device in std::mem::take(&mut layer) {
                if device.join("partition").exists() {
                    device.pop();
                }
                match &root.list(device.join("slaves"))[..] {
                    [] => disks.push(device),
                    below => layer.extend(below.iter().filter_map(|link| link.canonicalize().ok())),
                }
            }
        }
        disks.sort();
        disks.dedup();
        disks
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake::Machine;

    #[test]
    fn memory_is_told_from_a_disk_also_under_a_file_system() {
        let machine = Machine::new();
        machine
            .write(
                "proc/self/mountinfo",
                "1 0 8:0 / / rw - ext4 /dev/sda rw\n\
                 2 1 0:9 / /tmp rw - tmpfs tmpfs rw\n\
                 3 1 252:0 / /zram rw - ext4 /dev/zram0 rw\n\
                 4 1 8:0 / /fast rw - ext4 /dev/sda rw,nobarrier",
            )
            .link("sys/dev/block/8:0", "sys/devices/sda")
            .link("sys/dev/block/252:0", "sys/devices/zram0");
        for (path, medium) in [
            ("/data", Medium::Disk),
            ("/tmp/store", Medium::Memory),
            ("/zram", Medium::Memory),
            ("/fast", Medium::DiskCache),
        ] {
            let mount = Mount::of(&machine.root, Path::new(path)).unwrap();
            assert_eq!(mount.medium(&machine.root), medium, "{path}");
        }
    }

    #[test]
    fn a_directory_leads_through_its_mount_and_every_layer_to_whole_disks() {
        let machine = Machine::new();
        machine
            .write(
                "proc/self/mountinfo",
                "1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n\
                 2 1 0:9 / /my\\040data rw - tmpfs tmpfs rw\n\
                 3 2 253:0 / /my\\040data rw,noatime shared:2 master:1 - xfs /dev/mapper/mq rw,discard\n\
                 4 1 0:33 / /pool rw - btrfs /dev/sdb rw\n\
                 5 1 0:34 / /net rw - nfs4 host:/export rw\n\
                 not a mount",
            )
            .link("sys/dev/block/8:1", "sys/devices/sda/sda1")
            .write("sys/devices/sda/sda1/partition", "1")
            .link("sys/class/block/sdb", "sys/devices/sdb")
            .link("sys/dev/block/253:0", "sys/devices/dm-0")
            .link("sys/devices/dm-0/slaves/md0", "sys/devices/md0")
            .link("sys/devices/md0/slaves/sda1", "sys/devices/sda/sda1")
            .link("sys/devices/md0/slaves/sdb", "sys/devices/sdb");
        let describe = |path: &str| {
            let mount = Mount::of(&machine.root, Path::new(path)).unwrap();
            let disks = mount.disks(&machine.root);
            let names = Vec::from_iter(disks.iter().map(|disk| file_name(disk)));
            format!(
                "{} {names:?} {:?}",
                mount.file_system,
                mount.option(&["discard"])
            )
        };
        assert_eq!(
            describe("/my data/store"),
            r#"xfs ["sda", "sdb"] Some("discard")"#
        );
        assert_eq!(describe("/my database"), r#"ext4 ["sda"] None"#);
        assert_eq!(describe("/pool"), r#"btrfs ["sdb"] None"#);
        assert_eq!(describe("/net/store"), "nfs4 [] None");
    }
}
