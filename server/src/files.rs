//! Writes the small files that are kept outside a store, so that they outlast a power loss.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// Makes the missing directories of an absolute path.
pub(crate) fn create_directory(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else {
        return Ok(());
    };
    create_directory(parent)?;
    fs::create_dir_all(path)?;
    File::open(parent)?.sync_all()
}

/// A crash leaves either the old content or the new.
pub(crate) fn replace(directory: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("tmp");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(directory)?.sync_all()
}
