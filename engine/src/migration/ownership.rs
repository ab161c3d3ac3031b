//! Lets the two brokers run as different users.
//!
//! A linked file has one owner and one mode in both stores, and both brokers open it for writing:
//! RocketMQ to map it, Ullage to free it in slices. So it gets an access control list that names
//! both users, which also outlasts a `chown -R` of either store.

use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{XattrFlags, getxattr, setxattr};
use rustix::io::Errno;

use super::{failed, names_in};
use crate::disk;

/// Linux keeps the list under this name: a version, then entries in order of tag and id.
const ACL: &str = "system.posix_acl_access";
const ACL_VERSION: [u8; 4] = 2u32.to_le_bytes();
const MAX_ACL_BYTES: usize = 64 << 10;
const OWNER: u16 = 0x01;
const NAMED_USER: u16 = 0x02;
const GROUP: u16 = 0x04;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;
const NO_ID: u32 = u32::MAX;
const READ_WRITE: u16 = 6;
const ROOT: u32 = 0;

/// Whose a new store is.
#[derive(Clone, Copy)]
pub(super) struct Owner {
    pub(super) user: u32,
    /// There is a group only if root is acting for that user.
    group: Option<u32>,
}

impl Owner {
    /// Root makes a store for the owner of `directory`. Anyone else makes their own.
    pub(super) fn within(directory: &Path) -> disk::Result<Self> {
        let user = rustix::process::geteuid().as_raw();
        let found = fs::metadata(directory).map_err(failed("look at", directory))?;
        Ok(match user == ROOT && found.uid() != ROOT {
            true => Self {
                user: found.uid(),
                group: Some(found.gid()),
            },
            false => Self { user, group: None },
        })
    }

    pub(super) fn take(self, path: &Path) -> disk::Result<()> {
        match self.group {
            None => Ok(()),
            group => lchown(path, Some(self.user), group).map_err(failed("give away", path)),
        }
    }

    /// Takes all that is in a directory. A linked file keeps its owner, since it is the source's too.
    pub(super) fn take_within(self, directory: &Path) -> disk::Result<()> {
        if self.group.is_none() {
            return Ok(());
        }
        for name in names_in(directory)?.iter().filter(|it| *it != "lost+found") {
            let path = directory.join(name);
            let found = fs::symlink_metadata(&path).map_err(failed("look at", &path))?;
            if found.is_dir() {
                self.take_within(&path)?;
            }
            if found.is_dir() || found.nlink() == 1 {
                self.take(&path)?;
            }
        }
        Ok(())
    }

    /// Whether [`share`](Self::share) can be expected to work.
    pub(super) fn may_share(self, file: &Path) -> bool {
        let me = rustix::process::geteuid().as_raw();
        fs::metadata(file).is_ok_and(|found| {
            let has_lists = || getxattr(file, ACL, &mut [0u8; 0]) != Err(Errno::NOTSUP);
            [ROOT, found.uid()].contains(&me) && (self.users(&found).is_empty() || has_lists())
        })
    }

    /// Lets this user and the file's present owner read and write it, whoever owns it later.
    pub(super) fn share(self, file: &Path) -> io::Result<()> {
        let found = fs::metadata(file)?;
        let users = self.users(&found);
        if users.is_empty() {
            return Ok(());
        }
        let mut bytes = vec![0; MAX_ACL_BYTES];
        let entries = match getxattr(file, ACL, &mut bytes[..]) {
            Err(Errno::NODATA) => Entry::of_mode(found.mode()),
            length => Entry::decode_all(&bytes[..length?]),
        };
        let entries = with_users(entries, &users);
        let bytes = ACL_VERSION.into_iter();
        let bytes = Vec::from_iter(bytes.chain(entries.iter().flat_map(Entry::encode)));
        Ok(setxattr(file, ACL, &bytes, XattrFlags::empty())?)
    }

    fn users(self, file: &fs::Metadata) -> Vec<u32> {
        let mut users = vec![file.uid(), self.user];
        users.dedup();
        users.retain(|&user| user != ROOT);
        users
    }
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
struct Entry {
    tag: u16,
    id: u32,
    rights: u16,
}

impl Entry {
    fn new(tag: u16, id: u32, rights: u16) -> Self {
        Self { tag, id, rights }
    }

    fn of_mode(mode: u32) -> Vec<Self> {
        let entry = |(tag, shift): (u16, u32)| Self::new(tag, NO_ID, (mode >> shift & 7) as u16);
        [(OWNER, 6), (GROUP, 3), (OTHERS, 0)].map(entry).into()
    }

    fn decode_all(list: &[u8]) -> Vec<Self> {
        let (entries, _) = list.get(ACL_VERSION.len()..).unwrap_or(&[]).as_chunks();
        let decode = |&bytes| {
            let number = u64::from_le_bytes(bytes);
            Self::new(number as u16, (number >> 32) as u32, (number >> 16) as u16)
        };
        entries.iter().map(decode).collect()
    }

    fn encode(&self) -> [u8; 8] {
        let number = u64::from(self.tag) | u64::from(self.rights) << 16 | u64::from(self.id) << 32;
        number.to_le_bytes()
    }
}

/// The mask limits every entry but the owner's and the others'. It must now allow writing, so the
/// entries are first cut down to what the old mask left them.
fn with_users(mut entries: Vec<Entry>, users: &[u32]) -> Vec<Entry> {
    let mask = entries.iter().find(|it| it.tag == MASK);
    let mask = mask.map_or(7, |it| it.rights);
    entries.retain(|it| it.tag != MASK && !(it.tag == NAMED_USER && users.contains(&it.id)));
    let mut new_mask = READ_WRITE;
    for entry in (entries.iter_mut()).filter(|it| ![OWNER, OTHERS].contains(&it.tag)) {
        entry.rights &= mask;
        new_mask |= entry.rights;
    }
    entries.extend(
        users
            .iter()
            .map(|&id| Entry::new(NAMED_USER, id, READ_WRITE)),
    );
    entries.push(Entry::new(MASK, NO_ID, new_mask));
    entries.sort();
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sharing_gives_nobody_else_more_than_before() {
        let mut before = Entry::of_mode(0o660);
        before.extend([Entry::new(NAMED_USER, 9, 6), Entry::new(MASK, NO_ID, 4)]);
        let after = with_users(before, &[20, 5]);
        let rights = Vec::from_iter(after.iter().map(|it| (it.tag, it.id, it.rights)));
        let expected = [
            (OWNER, NO_ID, 6),
            (NAMED_USER, 5, 6),
            (NAMED_USER, 9, 4),
            (NAMED_USER, 20, 6),
            (GROUP, NO_ID, 4),
            (MASK, NO_ID, 6),
            (OTHERS, NO_ID, 0),
        ];
        assert_eq!(rights, expected);
    }
}
