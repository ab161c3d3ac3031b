//! Holds a simulated disk's directories: what a look-up sees, and what would outlive the power.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::Path;

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Node {
    Directory,
    File(usize),
}

/// These are names that change in one step, as both of a rename's do.
type Change = Vec<(OsString, Option<Node>)>;
/// Paths compare far more slowly than their text does.
type Tree = BTreeMap<OsString, Node>;

#[derive(Default)]
pub(super) struct Names {
    current: Tree,
    durable: Tree,
    unsynced: Vec<Change>,
    /// These are the files of `current`, which are asked for often.
    inodes: Vec<usize>,
}

fn apply(tree: &mut Tree, change: &Change) {
    for (path, node) in change {
        match node {
            Some(node) => tree.insert(path.into(), *node),
            None => tree.remove(path.as_os_str()),
        };
    }
}

fn paths(change: &Change) -> impl Iterator<Item = &OsString> {
    change.iter().map(|(path, _)| path)
}

fn is_in(path: &OsString, directory: &Path) -> bool {
    let (path, directory) = (
        path.as_encoded_bytes(),
        directory.as_os_str().as_encoded_bytes(),
    );
    let slash = path.iter().rposition(|&byte| byte == b'/');
    slash.is_some_and(|slash| path[..slash.max(1)] == *directory)
}

impl Names {
    pub(super) fn get(&self, path: &Path) -> Option<Node> {
        if path.parent().is_none() {
            Some(Node::Directory)
        } else {
            self.current.get(path.as_os_str()).copied()
        }
    }

    pub(super) fn list(&self, directory: &Path) -> Vec<String> {
        let children = self.current.keys().filter(|path| is_in(path, directory));
        children
            .filter_map(|path| Some(Path::new(path).file_name()?.to_str()?.to_owned()))
            .collect()
    }

    pub(super) fn files(&self) -> impl Iterator<Item = (&Path, usize)> {
        self.current.iter().filter_map(|(path, node)| match node {
            Node::File(inode) => Some((Path::new(path), *inode)),
            Node::Directory => None,
        })
    }

    pub(super) fn inodes(&self) -> impl Iterator<Item = usize> {
        self.inodes.iter().copied()
    }

    pub(super) fn links(&self, inode: usize) -> u64 {
        self.inodes().filter(|&linked| linked == inode).count() as u64
    }

    pub(super) fn change(&mut self, names: &[(&Path, Option<Node>)]) {
        let change = names
            .iter()
            .map(|&(path, node)| (path.into(), node))
            .collect();
        for &(path, node) in names {
            if let Some(Node::File(old)) = self.get(path)
                && let Some(at) = self.inodes.iter().position(|&inode| inode == old)
            {
                self.inodes.swap_remove(at);
            }
            if let Some(Node::File(new)) = node {
                self.inodes.push(new);
            }
        }
        apply(&mut self.current, &change);
        self.unsynced.push(change);
    }

    /// Makes the directory's changes durable, with the earlier ones that they build on.
    pub(super) fn sync(&mut self, directory: &Path) {
        let mut needed = BTreeSet::new();
        let (mut now, mut later) = (Vec::new(), Vec::new());
        while let Some(change) = self.unsynced.pop() {
            if paths(&change).any(|path| is_in(path, directory) || needed.contains(path)) {
                needed.extend(paths(&change).cloned());
                now.push(change);
            } else {
                later.push(change);
            }
        }
        now.iter()
            .rev()
            .for_each(|change| apply(&mut self.durable, change));
        self.unsynced.extend(later.into_iter().rev());
    }

    /// Each unsynced change survives with the given chance, unless it builds on a lost one.
    pub(super) fn lose_unsynced(&mut self, random: &mut fastrand::Rng, chance: f64) {
        let mut lost = BTreeSet::new();
        for change in self.unsynced.drain(..) {
            if random.f64() < chance && !paths(&change).any(|path| lost.contains(path)) {
                apply(&mut self.durable, &change);
            } else {
                lost.extend(paths(&change).cloned());
            }
        }
        // Parents sort before their children, so what a lost directory held goes with it.
        self.current.clear();
        for (path, node) in std::mem::take(&mut self.durable) {
            if Path::new(&path)
                .parent()
                .is_some_and(|parent| self.get(parent).is_some())
            {
                self.current.insert(path, node);
            }
        }
        self.durable = self.current.clone();
        self.inodes = self.files().map(|(_, inode)| inode).collect();
    }
}
