use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};
use tempfile::TempDir;

const IMAGE_BYTES: u64 = 256 << 20;
const BLOCK_BYTES: u64 = 4096;

const FIFREEZE: Opcode = opcode::read_write::<u32>(b'X', 119);
const FITHAW: Opcode = opcode::read_write::<u32>(b'X', 120);
const EXT4_IOC_SHUTDOWN: Opcode = opcode::read::<u32>(b'X', 125);
const EXT4_GOING_FLAGS_NOLOGFLUSH: u32 = 2;

/// A journaled ext4 file system of 256 MiB on a loop device, for a test to fill or break. It needs
/// root. Make it before the broker that uses it, so that it is dropped after.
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
            .args(["-c", r#"read -r _; mountpoint -q "$0" && fsfreeze -u "$0" 2>/dev/null; umount --lazy "$0""#])
            .arg(&root)
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn();
        let disk = Self {
            unmounter: unmounter.unwrap(),
            directory,
        };
        disk.mount();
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

    /// Makes all I/O fail from now on, and drops what the journal has not committed.
    pub fn shut_down(&self) {
        self.control::<EXT4_IOC_SHUTDOWN>(EXT4_GOING_FLAGS_NOLOGFLUSH);
    }

    /// Unmounts it once no process uses it, and mounts it, which replays the journal.
    pub fn mount_again(&self) {
        self.unmount();
        self.mount();
    }

    fn unmount(&self) {
        crate::wait_until("the file system to be unmounted", || {
            rustix::mount::unmount(self.root(), rustix::mount::UnmountFlags::empty()).is_ok()
        });
        // A mount namespace that was made meanwhile has a copy of the mount, which would keep the
        // dead file system in use. Removing the directory detaches every copy.
        fs::remove_dir(self.root()).unwrap();
        fs::create_dir(self.root()).unwrap();
    }

    /// Makes one block of a file fail every read with `EIO`. No process may use the file system.
    ///
    /// The block is mapped to the image's last, which is then cut off.
    pub fn spoil_block(&self, file: &Path, block: u64) {
        let (image, last) = (self.image(), IMAGE_BYTES / BLOCK_BYTES - 1);
        let file = file.strip_prefix(self.root()).unwrap().display();
        self.unmount();
        let request = format!("bmap /{file} {block} {last}");
        run(Command::new("debugfs")
            .args(["-w", "-R", &request])
            .arg(&image));
        // This brings the bitmaps into line, and says by its status that it had to.
        let checked = Command::new("e2fsck").arg("-fy").arg(&image).output();
        assert_eq!(checked.unwrap().status.code(), Some(1));
        self.mount();
        let cut = File::options().write(true).open(&image).unwrap();
        cut.set_len(last * BLOCK_BYTES).unwrap();
        let script = r#"losetup --set-capacity "$(losetup -nO NAME --associated "$0")""#;
        run(Command::new("sh").args(["-c", script]).arg(&image));
    }

    /// Holds up every write until the result is dropped.
    #[must_use]
    pub fn freeze(&self) -> impl Sized {
        struct Frozen<'a>(&'a Disk);
        impl Drop for Frozen<'_> {
            fn drop(&mut self) {
                self.0.control::<FITHAW>(0);
            }
        }
        self.control::<FIFREEZE>(0);
        Frozen(self)
    }

    fn image(&self) -> PathBuf {
        self.directory.path().join("image")
    }

    fn mount(&self) {
        run(Command::new("mount")
            .args(["-o", "loop"])
            .arg(self.image())
            .arg(self.root()));
    }

    #[allow(unsafe_code)]
    fn control<const OPCODE: Opcode>(&self, mut argument: u32) {
        let root = File::open(self.root()).unwrap();
        // These act on whichever file system holds the directory, which must never be the host's.
        let host = self.directory.path().metadata().unwrap().dev();
        assert_ne!(
            root.metadata().unwrap().dev(),
            host,
            "the image is not mounted"
        );
        // SAFETY: Each of the three opcodes above takes a pointer to 32 bits, or ignores it.
        unsafe { ioctl(&root, Updater::<OPCODE, u32>::new(&mut argument)) }.unwrap();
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
