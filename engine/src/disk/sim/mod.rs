//! A disk in memory that loses, tears and reorders whatever was not synced when its power is cut.
//! All of its choices come from a seed.

mod content;
mod names;
mod ring;

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rustix::io::Errno;

use super::{Access, BLOCK_BYTES, Disk, DiskError, File, Result, Ring, Space, Stat};
use content::Content;
use names::{Names, Node};

#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<State>>);

/// The chance of each fault, from 0 to 1, at each operation that it applies to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub write_error: f64,
    pub sync_error: f64,
    pub read_error: f64,
    pub short_write: f64,
    /// That a ring has nothing to reap although operations are in flight.
    pub slow: f64,
}

struct State {
    random: fastrand::Rng,
    faults: Faults,
    names: Names,
    contents: Vec<Content>,
    capacity_bytes: u64,
    full_errno: Errno,
    /// Operations left until the power fails; at zero it is off.
    fuse: Option<u64>,
}

struct SimFile {
    disk: SimDisk,
    inode: usize,
    path: PathBuf,
    access: Access,
}

impl SimDisk {
    /// An empty disk, holding only the directory `/`.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: fastrand::Rng::with_seed(seed),
            faults: Faults::default(),
            names: Names::default(),
            contents: Vec::new(),
            capacity_bytes: 256 << 20,
            full_errno: Errno::NOSPC,
            fuse: None,
        })))
    }

    pub fn ring(&self, write_bytes: usize) -> Box<dyn Ring> {
        Box::new(ring::SimRing::new(self.clone(), write_bytes))
    }

    pub fn set_faults(&self, faults: Faults) {
        self.0.lock().faults = faults;
    }

    /// Changes the disk's size so that this much is free.
    pub fn set_free_bytes(&self, free_bytes: u64) {
        let mut state = self.0.lock();
        state.capacity_bytes = state.used_bytes() + free_bytes;
    }

    /// Reports a lack of space as a used-up quota from now on.
    pub fn use_quota(&self) {
        self.0.lock().full_errno = Errno::DQUOT;
    }

    /// Lets this many more operations happen; all later ones fail and change nothing.
    pub fn cut_power_after(&self, operations: u64) {
        self.0.lock().fuse = Some(operations);
    }

    pub fn has_power(&self) -> bool {
        self.0.lock().fuse != Some(0)
    }

    /// Cuts the power if it is still on, and brings it back.
    pub fn power_cycle(&self) {
        let state = &mut *self.0.lock();
        // A disk may have saved all of its cache, or none, or any part.
        let mut chance = || [0.0, 0.5, 0.9, 1.0][state.random.usize(..4)];
        let (names_chance, data_chance) = (chance(), chance());
        state.names.lose_unsynced(&mut state.random, names_chance);
        for (inode, content) in state.contents.iter_mut().enumerate() {
            match state.names.links(inode) {
                0 => *content = Content::default(),
                _ => content.lose_unsynced(&mut state.random, data_chance),
            }
        }
        state.fuse = None;
    }

    /// Changes a file's stored bytes behind its user's back.
    pub fn damage(&self, path: &Path, change: impl Fn(&mut [u8])) {
        let mut state = self.0.lock();
        let inode = state.inode(path).expect("the file to damage exists");
        state.contents[inode].damage(change);
    }

    /// Frees a range of a file, as the reclaimer does.
    pub fn punch(&self, path: &Path, range: Range<u64>) -> Result<()> {
        self.operate("punch", path, |state| {
            let inode = state.inode(path)?;
            state.contents[inode].punch(range);
            Ok(())
        })
    }

    fn powered(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        match &mut state.fuse {
            Some(0) => return Err(Errno::IO.into()),
            Some(left) => *left -= 1,
            None => {}
        }
        Ok(state)
    }

    fn operate<T>(
        &self,
        action: &'static str,
        path: &Path,
        operation: impl FnOnce(&mut State) -> io::Result<T>,
    ) -> Result<T> {
        let result = self.powered().and_then(|mut state| operation(&mut state));
        result.map_err(|cause| DiskError::new(action, path, cause))
    }

    fn file(&self, inode: usize, path: &Path, access: Access) -> Arc<dyn File> {
        Arc::new(SimFile {
            disk: self.clone(),
            inode,
            path: path.to_owned(),
            access,
        })
    }
}

impl State {
    fn node(&self, path: &Path) -> io::Result<Node> {
        self.names.get(path).ok_or(ErrorKind::NotFound.into())
    }

    fn inode(&self, path: &Path) -> io::Result<usize> {
        match self.node(path)? {
            Node::File(inode) => Ok(inode),
            Node::Directory => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn used_bytes(&self) -> u64 {
        self.names
            .inodes()
            .map(|inode| self.contents[inode].allocated_bytes())
            .sum()
    }

    fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.random.f64() < chance
    }

    fn may_fail(&mut self, chance: f64) -> io::Result<()> {
        if self.happens(chance) {
            Err(Errno::IO.into())
        } else {
            Ok(())
        }
    }

    fn allocate(&mut self, inode: usize, range: Range<u64>) -> io::Result<()> {
        let needed = self.contents[inode].unallocated_bytes(range.clone());
        if needed > 0 && self.used_bytes() + needed > self.capacity_bytes {
            return Err(self.full_errno.into());
        }
        self.contents[inode].allocate(range);
        Ok(())
    }
}

impl Disk for SimDisk {
    fn open(&self, path: &Path, access: Access) -> Result<Arc<dyn File>> {
        let inode = self.operate("open", path, |state| state.inode(path))?;
        Ok(self.file(inode, path, access))
    }

    fn create(&self, path: &Path, access: Access) -> Result<Arc<dyn File>> {
        let inode = self.operate("create", path, |state| {
            state.node(path.parent().unwrap_or(path))?;
            if state.names.get(path).is_none() {
                state
                    .names
                    .change(&[(path, Some(Node::File(state.contents.len())))]);
                state.contents.push(Content::default());
            }
            state.inode(path)
        })?;
        Ok(self.file(inode, path, access))
    }

    fn create_dir(&self, path: &Path) -> Result<()> {
        self.operate("create", path, |state| {
            if state.names.get(path).is_none() {
                state.names.change(&[(path, Some(Node::Directory))]);
            }
            Ok(())
        })
    }

    fn exists(&self, path: &Path) -> Result<bool> {
        self.operate("look for", path, |state| {
            Ok(state.names.get(path).is_some())
        })
    }

    fn list(&self, directory: &Path) -> Result<Vec<String>> {
        self.operate("list", directory, |state| {
            state.node(directory)?;
            Ok(state.names.list(directory))
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.operate("rename", from, |state| {
            state
                .names
                .change(&[(from, None), (to, Some(state.node(from)?))]);
            Ok(())
        })
    }

    fn exchange(&self, one: &Path, other: &Path) -> Result<()> {
        self.operate("replace", other, |state| {
            state.names.change(&[
                (one, Some(state.node(other)?)),
                (other, Some(state.node(one)?)),
            ]);
            Ok(())
        })
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.operate("remove", path, |state| {
            state.inode(path)?;
            state.names.change(&[(path, None)]);
            Ok(())
        })
    }

    fn sync_dir(&self, directory: &Path) -> Result<()> {
        self.operate("sync", directory, |state| {
            state.may_fail(state.faults.sync_error)?;
            state.names.sync(directory);
            Ok(())
        })
    }

    fn space(&self, directory: &Path) -> Result<Space> {
        self.operate("measure", directory, |state| {
            let used_bytes = state.used_bytes();
            Ok(Space {
                used_bytes,
                free_bytes: state.capacity_bytes.saturating_sub(used_bytes),
            })
        })
    }
}

impl SimFile {
    fn check_alignment(&self, bytes: &[u8], at: u64) {
        let aligned =
            (bytes.as_ptr().addr() | bytes.len() | at as usize).is_multiple_of(BLOCK_BYTES);
        assert!(
            aligned || self.access == Access::Buffered,
            "unaligned direct I/O"
        );
    }

    /// Makes one range durable, as a write with RWF_DSYNC does, or else the whole file.
    fn sync_range(&self, range: Range<u64>) -> Result<()> {
        self.disk.operate("sync", &self.path, |state| {
            state.may_fail(state.faults.sync_error)?;
            state.contents[self.inode].sync(range);
            Ok(())
        })
    }
}

impl File for SimFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn read_at(&self, buffer: &mut [u8], at: u64) -> Result<()> {
        self.check_alignment(buffer, at);
        self.disk.operate("read", &self.path, |state| {
            state.may_fail(state.faults.read_error)?;
            state.contents[self.inode].read(buffer, at);
            Ok(())
        })
    }

    fn write_at(&self, bytes: &[u8], at: u64) -> Result<()> {
        self.check_alignment(bytes, at);
        self.disk.operate("write", &self.path, |state| {
            state.allocate(self.inode, at..at + bytes.len() as u64)?;
            let outcome = state.may_fail(state.faults.write_error);
            // A failed write may have got any distance.
            let len = match outcome {
                Ok(()) => bytes.len(),
                Err(_) => state.random.usize(..=bytes.len() / 512) * 512,
            };
            state.contents[self.inode].write(&bytes[..len], at);
            outcome
        })
    }

    fn sync(&self) -> Result<()> {
        self.sync_range(0..u64::MAX)
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.disk.operate("resize", &self.path, |state| {
            state.contents[self.inode].set_len(len);
            Ok(())
        })
    }

    fn allocate(&self, range: Range<u64>) -> Result<()> {
        self.disk
            .operate("allocate space for", &self.path, |state| {
                state.allocate(self.inode, range)
            })
    }

    fn stat(&self) -> Result<Stat> {
        self.disk.operate("measure", &self.path, |state| {
            let content = &state.contents[self.inode];
            let links = state.names.links(self.inode);
            Ok(Stat {
                len: content.len(),
                allocated_bytes: content.allocated_bytes(),
                links,
            })
        })
    }

    fn data_end(&self) -> Result<u64> {
        self.disk.operate("measure", &self.path, |state| {
            Ok(state.contents[self.inode].data_end())
        })
    }
}
