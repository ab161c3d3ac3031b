//! A simulated disk's directories: what a look-up sees, and what would outlive the power.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Node {
    Directory,
    File(usize),
}

/// Names that change in one step, as both of a rename's do.
type Change = Vec<(PathBuf, Option<Node>)>;
type Tree = BTreeMap<PathBuf, Node>;

#[derive(Default)]
pub(super) struct Names {
    current: Tree,
    durable: Tree,
    unsynced: Vec<Change>,
}

fn apply(tree: &mut Tree, change: &Change) {
    for (path, node) in change {
        match node {
            Some(node) => tree.insert(path.clone(), *node),
            None => tree.remove(path),
        };
    }
}

fn paths(change: &Change) -> impl Iterator<Item = &PathBuf> {
    change.iter().map(|(path, _)| path)
}

impl Names {
    pub(super) fn get(&self, path: &Path) -> Option<Node> {
        if path.parent().is_none() {
            Some(Node::Directory)
        } else {
            self.current.get(path).copied()
        }
    }

    pub(super) fn list(&self, directory: &Path) -> Vec<String> {
        let children = self
            .current
            .keys()
            .filter(|path| path.parent() == Some(directory));
        children
            .filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()))
            .collect()
    }

    pub(super) fn inodes(&self) -> impl Iterator<Item = usize> {
        self.current.values().filter_map(|node| match node {
            Node::File(inode) => Some(*inode),
            Node::Directory => None,
        })
    }

    pub(super) fn links(&self, inode: usize) -> u64 {
        self.inodes().filter(|&linked| linked == inode).count() as u64
    }

    pub(super) fn change(&mut self, names: &[(&Path, Option<Node>)]) {
        let change = names
            .iter()
            .map(|&(path, node)| (path.to_owned(), node))
            .collect();
        apply(&mut self.current, &change);
        self.unsynced.push(change);
    }

    /// Makes the directory's changes durable, with the earlier ones that they build on.
    pub(super) fn sync(&mut self, directory: &Path) {
        let mut needed = BTreeSet::new();
        let (mut now, mut later) = (Vec::new(), Vec::new());
        while let Some(change) = self.unsynced.pop() {
            if paths(&change).any(|path| path.parent() == Some(directory) || needed.contains(path))
            {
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
            if path
                .parent()
                .is_some_and(|parent| self.get(parent).is_some())
            {
                self.current.insert(path, node);
            }
        }
        self.durable = self.current.clone();
    }
}
