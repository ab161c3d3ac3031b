//! The file at `kvConfigPath`, in which a name server that runs alone keeps its keys and values.

use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, bail};
use ullage_protocol::json;

use super::key_values::{KeyValueTable, KeyValues};
use crate::files::{create_directory, replace};

/// This is far above any real file, so that a wrong path cannot exhaust memory.
const MAX_BYTES: u64 = 64 << 20;

pub(super) fn open(path: &Path) -> anyhow::Result<KeyValues> {
    let unusable =
        || format!("cannot use {path:?}; set kvConfigPath to a file that this user may write");
    let path = std::path::absolute(path).with_context(unusable)?;
    let directory = path.parent().with_context(unusable)?.to_owned();
    let lock = create_directory(&directory)
        .and_then(|()| File::create(path.with_added_extension("lock")))
        .with_context(unusable)?;
    // Two servers would each overwrite what the other has saved.
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another name server uses {path:?}; give each its own kvConfigPath")
        }
        locked => locked.with_context(unusable)?,
    }
    let mut bytes = Vec::new();
    let table = match File::open(&path).and_then(|it| it.take(MAX_BYTES).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => KeyValueTable::default(),
        Err(error) => return Err(error).with_context(unusable),
        Ok(_) => json::from_slice(&bytes).with_context(|| {
            format!("{path:?} is damaged; restore it, or move it away to start without its values")
        })?,
    };
    Ok(KeyValues::new(table, move |bytes| {
        let _held = &lock;
        replace(&directory, &path, bytes).with_context(|| format!("cannot save {path:?}"))
    }))
}
