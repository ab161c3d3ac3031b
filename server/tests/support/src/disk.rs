use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::io::Errno;
use tempfile::TempDir;

const IMAGE_BYTES: u64 = 256 << 20;
const BLOCK_BYTES: u64 = 4096;

/// A journaled ext4 file system of 256 MiB on a loop device, for a test to fill. It needs root.
/// Make it before the broker that uses it, so that it is dropped after.
pub struct Disk {
    /// Unmounts it when its stdin ends, as it also does if the test process is killed.
    unmounter: Child,
    directory: TempDir,
}

impl Disk {
    /// `options` are for `mkfs.ext4`: `-m0` leaves out the 5% that only root may use.
    #[track_caller]
    pub fn ext4(parent: impl AsRef<Path>, options: &[&str]) -> Self {
        let directory = crate::scratch(parent.as_ref(), "disk-");
        let (image, root) = (
            directory.path().join("image"),
            directory.path().join("root"),
        );
        File::create(&image).unwrap().set_len(IMAGE_BYTES).unwrap();
        fs::create_dir(&root).unwrap();
        run(Command::new("mkfs.ext4")
            .args(["-q", "-b4096"])
            .args(options)
            .arg(&image));
        let unmounter = Command::new("sh")
            .args(["-c", r#"read -r _; umount --lazy "$0""#])
            .arg(&root)
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn();
        let disk = Self {
            unmounter: unmounter.unwrap(),
            directory,
        };
        run(Command::new("mount")
            .args(["-o", "loop"])
            .arg(image)
            .arg(root));
        disk
    }

    pub fn root(&self) -> PathBuf {
        self.directory.path().join("root")
    }

    /// What a process without privileges may still take.
    pub fn free_bytes(&self) -> u64 {
        statvfs(self.root()).unwrap().f_bavail * BLOCK_BYTES
    }

    /// Adds to another program's file until `df` shows this percentage.
    pub fn fill_to(&self, percent: u64) {
        let stat = statvfs(self.root()).unwrap();
        let used = stat.f_blocks - stat.f_bfree;
        let wanted = (used + stat.f_bavail) * percent / 100;
        assert!(wanted > used, "the disk is already past {percent}%");
        self.take((wanted - used) * BLOCK_BYTES).unwrap();
    }

    /// Adds to that file until not even root can take one more block.
    pub fn fill(&self) {
        // What was freed can be taken only after the journal's next commit.
        rustix::fs::syncfs(File::open(self.root()).unwrap()).unwrap();
        for bytes in [16 << 20, 1 << 20, 64 << 10, BLOCK_BYTES] {
            let error = std::iter::repeat_with(|| self.take(bytes)).find_map(Result::err);
            assert_eq!(error, Some(Errno::NOSPC));
        }
        assert_eq!(self.free_bytes(), 0);
    }

    /// Removes that file.
    pub fn clear(&self) {
        fs::remove_file(self.root().join("foreign")).unwrap();
    }

    fn take(&self, bytes: u64) -> Result<(), Errno> {
        let path = self.root().join("foreign");
        let file = File::options()
            .create(true)
            .append(true)
            .open(path)
            .unwrap();
        let end = file.metadata().unwrap().len();
        fallocate(&file, FallocateFlags::empty(), end, bytes)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // Waiting closes its stdin first.
        let _ = self.unmounter.wait();
    }
}

#[track_caller]
fn run(command: &mut Command) {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
}
