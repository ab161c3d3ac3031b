//! Reaches real files, through blocking calls.

pub(super) mod diagnosis;
mod read_only;
mod transfer;

use std::any::Any;
use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{Advice, AtFlags, CWD, FallocateFlags, OFlags, RenameFlags, SeekFrom, StatxFlags};
use rustix::io::{Errno, retry_on_intr};

pub use diagnosis::{Feature, HostError};
pub use read_only::ReadOnlyDisk;

use super::{
    Access, BLOCK_BYTES, Blocks, Disk, DiskError, File, Result, SECTOR_BYTES, Space, Stat,
};

/// A killed broker's rings may go on holding the lock for this long while their writes end.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);
/// This much is taken to be free on a file system that reports no size, such as ramfs.
const UNREPORTED_FREE_BYTES: u64 = 1 << 40;
/// Files whose names begin so hold passwords, and only their owner may read them.
const PASSWORD_FILES: &[u8] = b"users.";

/// This is the file system. It may hold one store's lock for as long as it exists.
pub struct LinuxDisk {
    pub(super) lock: Option<fs::File>,
    root: PathBuf,
}

pub(super) struct LinuxFile {
    pub(super) file: fs::File,
    pub(super) path: PathBuf,
    pub(super) is_direct: bool,
}

impl LinuxDisk {
    /// Makes the store's directory if need be, and takes its lock.
    pub fn lock(root: &Path) -> std::result::Result<Self, HostError> {
        create_dir_durably(root)?;
        let lock = open(&root.join("lock"), Access::Buffered, true)?.file;
        wait_for_lock(root, || lock.try_lock())?;
        Ok(Self {
            lock: Some(lock),
            root: root.to_owned(),
        })
    }

    /// Use this for a directory from which something else keeps brokers out.
    pub(crate) fn unlocked() -> Self {
        Self {
            lock: None,
            root: PathBuf::new(),
        }
    }

    /// Says what the store's file system lacks, and what else that of `log_file` does.
    pub(super) fn missing_features(&self, log_file: &Path) -> Result<Vec<HostError>> {
        let log = open(log_file, Access::Buffered, false)?.file;
        let log = (log_file.parent().unwrap_or(log_file), &log);
        let store = self.lock.as_ref().map(|lock| (&*self.root, lock));
        let (mut features, mut errors) = (Vec::from(Feature::ALL), Vec::new());
        for (path, file) in store.into_iter().chain([log]) {
            let missing = features.extract_if(.., |it| !it.is_supported_by(file));
            let names = Vec::from_iter(missing.map(Feature::name));
            if !names.is_empty() {
                errors.push(HostError::FileSystem(path.to_owned(), names.join(" and ")));
            }
        }
        Ok(errors)
    }
}

impl LinuxFile {
    pub(super) fn of(file: &dyn File) -> &Self {
        (file as &dyn Any)
            .downcast_ref()
            .expect("the real disk is given real files")
    }

    /// Writes zeros from the file's end up to `len`. It never touches what the file holds.
    fn lengthen(&self, len: u64) -> Result<()> {
        let zeros = Blocks::zeroed(1 << 20);
        for at in (self.stat()?.len..len).step_by(zeros.len()) {
            self.write_at(&zeros[..zeros.len().min((len - at) as usize)], at)?;
            self.sync()?;
        }
        Ok(())
    }
}

pub(crate) fn wait_for_lock(
    root: &Path,
    try_lock: impl Fn() -> std::result::Result<(), TryLockError>,
) -> std::result::Result<(), HostError> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(10));
            }
            Err(TryLockError::WouldBlock) => return Err(HostError::InUse(root.to_owned())),
            Err(TryLockError::Error(error)) => {
                return Err(DiskError::new("lock", &root.join("lock"), error).into());
            }
        }
    }
}

fn list(directory: &Path) -> Result<Vec<String>> {
    let names: io::Result<Vec<String>> = fs::read_dir(directory).and_then(|entries| {
        entries
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    });
    let mut names = names.map_err(failed("list", directory))?;
    names.sort();
    Ok(names)
}

pub(crate) fn create_dir_durably(path: &Path) -> Result<()> {
    if path.as_os_str().is_empty() || path.is_dir() {
        return Ok(());
    }
    let parent = path.parent().unwrap_or(Path::new(""));
    create_dir_durably(parent)?;
    fs::create_dir_all(path).map_err(failed("create", path))?;
    sync_dir(&Path::new(".").join(parent))
}

pub(crate) fn sync_dir(directory: &Path) -> Result<()> {
    fs::File::open(directory)
        .and_then(|dir| dir.sync_all())
        .map_err(failed("sync", directory))
}

pub(super) fn failed<E: Into<io::Error>>(
    action: &'static str,
    path: &Path,
) -> impl FnOnce(E) -> DiskError {
    move |cause| DiskError::new(action, path, cause)
}

pub(super) fn open(path: &Path, access: Access, create: bool) -> Result<LinuxFile> {
    let mut options = OpenOptions::new();
    options
        .write(access != Access::DirectReadOnly)
        .create(create);
    let name = path.file_name().unwrap_or_default();
    if name.as_encoded_bytes().starts_with(PASSWORD_FILES) {
        options.mode(0o600);
    }
    open_with(options, path, access).map_err(failed(if create { "create" } else { "open" }, path))
}

fn open_with(mut options: OpenOptions, path: &Path, access: Access) -> io::Result<LinuxFile> {
    let mut open = |flags: OFlags| -> io::Result<_> {
        let file = options
            .read(true)
            .custom_flags(flags.bits() as i32)
            .open(path)?;
        Ok(LinuxFile {
            file,
            path: path.to_owned(),
            is_direct: flags == OFlags::DIRECT,
        })
    };
    if access == Access::Buffered {
        return open(OFlags::empty());
    }
    match open(OFlags::DIRECT) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => {
            let opened = open(OFlags::empty())?;
            // The cache can hold bytes that the disk refused or has since lost. Recovery and the
            // scrub must see the disk's.
            let _ = rustix::fs::fadvise(&opened.file, 0, None, Advice::DontNeed);
            Ok(opened)
        }
        opened => opened,
    }
}

impl Disk for LinuxDisk {
    fn open(&self, path: &Path, access: Access) -> Result<Arc<dyn File>> {
        Ok(Arc::new(open(path, access, false)?))
    }

    fn create(&self, path: &Path, access: Access) -> Result<Arc<dyn File>> {
        Ok(Arc::new(open(path, access, true)?))
    }

    fn create_dir(&self, path: &Path) -> Result<()> {
        fs::create_dir_all(path).map_err(failed("create", path))
    }

    fn exists(&self, path: &Path) -> Result<bool> {
        path.try_exists().map_err(failed("look for", path))
    }

    fn list(&self, directory: &Path) -> Result<Vec<String>> {
        list(directory)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        fs::rename(from, to).map_err(failed("rename", from))
    }

    fn exchange(&self, one: &Path, other: &Path) -> Result<()> {
        rustix::fs::renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)
            .map_err(|errno| {
                if errno == Errno::INVAL {
                    Errno::OPNOTSUPP
                } else {
                    errno
                }
            })
            .map_err(failed("replace", other))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        fs::remove_file(path).map_err(failed("remove", path))
    }

    fn punch(&self, path: &Path, range: Range<u64>) -> Result<()> {
        let file = open(path, Access::Buffered, false)?;
        let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let len = range.end - range.start;
        retry_on_intr(|| rustix::fs::fallocate(&file.file, mode, range.start, len))
            .map_err(failed("free space in", path))?;
        file.sync()
    }

    fn is_shared(&self, path: &Path) -> Result<bool> {
        let found = path.symlink_metadata().map_err(failed("look at", path))?;
        Ok(!found.is_file() || found.nlink() > 1)
    }

    fn sync_dir(&self, directory: &Path) -> Result<()> {
        sync_dir(directory)
    }

    fn read_unit(&self, file: &Path) -> usize {
        let stat = rustix::fs::statx(CWD, file, AtFlags::empty(), StatxFlags::DIOALIGN);
        let unit = stat.map(|it| it.stx_dio_offset_align.max(it.stx_dio_mem_align) as usize);
        // A kernel before 6.1 leaves these at zero.
        let unit = unit
            .ok()
            .filter(|it| (SECTOR_BYTES..BLOCK_BYTES).contains(it));
        unit.unwrap_or(BLOCK_BYTES)
    }

    fn space(&self, directory: &Path) -> Result<Space> {
        let stat = rustix::fs::statvfs(directory).map_err(failed("measure", directory))?;
        Ok(Space {
            used_bytes: stat.f_blocks.saturating_sub(stat.f_bfree) * stat.f_frsize,
            free_bytes: match stat.f_blocks {
                0 => UNREPORTED_FREE_BYTES,
                _ => stat.f_bavail * stat.f_frsize,
            },
        })
    }
}

impl File for LinuxFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn read_at(&self, mut buffer: &mut [u8], mut at: u64) -> Result<()> {
        let len = self.stat()?.len;
        while !buffer.is_empty() && at < len {
            match self.file.read_at(buffer, at) {
                Ok(0) => break,
                Ok(read) => (buffer, at) = (&mut buffer[read..], at + read as u64),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(DiskError::new("read", &self.path, error)),
            }
        }
        buffer.fill(0);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], at: u64) -> Result<()> {
        self.file
            .write_all_at(bytes, at)
            .map_err(failed("write", &self.path))
    }

    fn sync(&self) -> Result<()> {
        self.file.sync_all().map_err(failed("sync", &self.path))
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.file.set_len(len).map_err(failed("resize", &self.path))
    }

    fn allocate(&self, range: Range<u64>) -> Result<()> {
        let (mode, len) = (FallocateFlags::empty(), range.end - range.start);
        match retry_on_intr(|| rustix::fs::fallocate(&self.file, mode, range.start, len)) {
            Err(Errno::OPNOTSUPP) => self.lengthen(range.end),
            outcome => outcome.map_err(failed("allocate space for", &self.path)),
        }
    }

    fn stat(&self) -> Result<Stat> {
        let stat = self
            .file
            .metadata()
            .map_err(failed("measure", &self.path))?;
        Ok(Stat {
            len: stat.len(),
            allocated_bytes: stat.blocks() * 512,
            links: stat.nlink(),
        })
    }

    fn data_end(&self) -> Result<u64> {
        let mut end = 0;
        loop {
            let next = rustix::fs::seek(&self.file, SeekFrom::Data(end))
                .and_then(|data| rustix::fs::seek(&self.file, SeekFrom::Hole(data)));
            match next {
                Ok(hole) => end = hole,
                Err(Errno::NXIO) => return Ok(end),
                Err(errno) => return Err(DiskError::new("measure", &self.path, errno)),
            }
        }
    }
}
