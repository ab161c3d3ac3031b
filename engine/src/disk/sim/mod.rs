//! Simulates a disk that loses, tears and reorders whatever was not synced when its power is cut. All
//! of its choices come from a seed.

mod content;
mod file;
mod names;
mod ring;

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rustix::io::Errno;

use super::{Access, Disk, DiskError, File, Result, Ring, Space};
use content::Content;
use file::SimFile;
use names::{Names, Node};

#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<State>>);

/// This is the chance of each fault, from 0 to 1, at each operation that it applies to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub write_error: f64,
    pub sync_error: f64,
    pub read_error: f64,
    pub short_write: f64,
    pub short_read: f64,
    /// A ring's operation ends with `EAGAIN`, `EINTR` or `ECANCELED`, or writes nothing.
    pub interruption: f64,
    /// A ring has nothing to reap although operations are in flight.
    pub slow: f64,
}

/// This is a promise that the disk says it keeps and does not, to show that a test would notice.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Lie {
    DurableWrite,
    DirectorySync,
}

struct State {
    random: fastrand::Rng,
    faults: Faults,
    names: Names,
    contents: Vec<Content>,
    capacity_bytes: u64,
    full_errno: Errno,
    can_exchange: bool,
    /// This many operations are left until the power fails. At zero it is off.
    fuse: Option<u64>,
    lie: Option<Lie>,
    /// These are operations that rings have started and not yet reaped.
    in_flight: usize,
    failed_writes: u64,
    bytes_read: u64,
    reads: u64,
    /// Odd seeds have a disk that reads single sectors.
    read_unit: usize,
    /// The reads with these numbers fail.
    outage: Range<u64>,
    /// Each open file holds a clone.
    descriptors: Arc<()>,
    max_open_files: usize,
}

impl SimDisk {
    /// Makes an empty disk, which holds only the directory `/`.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: fastrand::Rng::with_seed(seed),
            faults: Faults::default(),
            names: Names::default(),
            contents: Vec::new(),
            capacity_bytes: 256 << 20,
            full_errno: Errno::NOSPC,
            can_exchange: true,
            fuse: None,
            lie: None,
            in_flight: 0,
            failed_writes: 0,
            bytes_read: 0,
            reads: 0,
            read_unit: [super::BLOCK_BYTES, super::SECTOR_BYTES][seed as usize % 2],
            outage: 0..0,
            descriptors: Arc::default(),
            max_open_files: usize::MAX,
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

    /// Makes it a file system that cannot swap two names in one step.
    pub fn refuse_exchanges(&self) {
        self.0.lock().can_exchange = false;
    }

    /// Lets this many more operations happen; all later ones fail and change nothing.
    pub fn cut_power_after(&self, operations: u64) {
        self.0.lock().fuse = Some(operations);
    }

    /// Fails these of the coming reads, counted from 0, whatever they ask for.
    pub fn fail_reads(&self, reads: Range<u64>) {
        let mut state = self.0.lock();
        state.outage = state.reads + reads.start..state.reads + reads.end;
    }

    /// Refuses to open a file while this many are open.
    pub fn limit_open_files(&self, limit: usize) {
        self.0.lock().max_open_files = limit;
    }

    pub fn open_files(&self) -> usize {
        Arc::strong_count(&self.0.lock().descriptors) - 1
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
        let linked: BTreeSet<usize> = state.names.inodes().collect();
        for (inode, content) in state.contents.iter_mut().enumerate() {
            match linked.contains(&inode) {
                false => *content = Content::default(),
                true => content.lose_unsynced(&mut state.random, data_chance),
            }
        }
        (state.fuse, state.in_flight) = (None, 0);
    }

    /// Takes the cut for the death of the process: what was not synced is there, and still at risk.
    pub fn survive_kill(&self) {
        let state = &mut *self.0.lock();
        (state.fuse, state.in_flight) = (None, 0);
    }

    pub fn tell(&self, lie: Lie) {
        self.0.lock().lie = Some(lie);
    }

    pub fn is_busy(&self) -> bool {
        self.0.lock().in_flight > 0
    }

    /// Returns how many writes and syncs of files [`Faults`] have failed.
    pub fn failed_writes(&self) -> u64 {
        self.0.lock().failed_writes
    }

    pub fn bytes_read(&self) -> u64 {
        self.0.lock().bytes_read
    }

    /// Lists every file that holds any bytes.
    pub fn paths(&self) -> Vec<PathBuf> {
        let state = self.0.lock();
        let files = state.names.files();
        let written = files.filter(|&(_, inode)| state.contents[inode].data_end() > 0);
        written.map(|(path, _)| path.to_owned()).collect()
    }

    /// Returns a file's bytes, up to its last write. This is no operation, and meets no fault.
    pub fn peek(&self, path: &Path) -> Vec<u8> {
        self.behind_its_back(path, |content| {
            let mut bytes = vec![0; content.data_end() as usize];
            content.read(&mut bytes, 0);
            bytes
        })
    }

    pub fn flip_bit(&self, path: &Path, at: u64, bit: u8) {
        self.behind_its_back(path, |content| content.flip(at, 1 << bit));
    }

    /// Fails every read of the sector that holds this byte, until it is written again.
    pub fn spoil_sector(&self, path: &Path, at: u64) {
        self.behind_its_back(path, |content| content.spoil(at));
    }

    /// Lets a file's spoilt sectors be read again, with the bytes that they had.
    pub fn heal_sectors(&self, path: &Path) {
        self.behind_its_back(path, Content::heal);
    }

    fn behind_its_back<T>(&self, path: &Path, act: impl FnOnce(&mut Content) -> T) -> T {
        let mut state = self.0.lock();
        let inode = state.inode(path).expect("the file exists");
        act(&mut state.contents[inode])
    }

    /// Changes a file's stored bytes behind its user's back.
    pub fn damage(&self, path: &Path, change: impl Fn(&mut [u8])) {
        self.behind_its_back(path, |content| content.damage(change));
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

    fn file(&self, inode: usize, path: &Path, access: Access) -> Result<Arc<dyn File>> {
        let limit = self.0.lock().max_open_files;
        if self.open_files() >= limit {
            return Err(DiskError::new("open", path, Errno::MFILE));
        }
        Ok(Arc::new(SimFile {
            disk: self.clone(),
            inode,
            path: path.to_owned(),
            access,
            _descriptor: Arc::clone(&self.0.lock().descriptors),
        }))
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

    fn may_fail_write(&mut self, chance: f64) -> io::Result<()> {
        self.may_fail(chance)
            .inspect_err(|_| self.failed_writes += 1)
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
        self.file(inode, path, access)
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
        self.file(inode, path, access)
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
            if !state.can_exchange {
                return Err(Errno::OPNOTSUPP.into());
            }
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

    fn punch(&self, path: &Path, range: Range<u64>) -> Result<()> {
        self.operate("punch", path, |state| {
            let inode = state.inode(path)?;
            state.contents[inode].punch(range);
            Ok(())
        })?;
        self.open(path, Access::Buffered)?.sync()
    }

    fn sync_dir(&self, directory: &Path) -> Result<()> {
        self.operate("sync", directory, |state| {
            state.may_fail(state.faults.sync_error)?;
            if state.lie != Some(Lie::DirectorySync) {
                state.names.sync(directory);
            }
            Ok(())
        })
    }

    fn read_unit(&self, _: &Path) -> usize {
        self.0.lock().read_unit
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
