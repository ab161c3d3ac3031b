//! A voter's directory. Each file is replaced whole, and has one line of `ullage-controller`, the
//! format's version and a checksum, and then JSON.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::VoterSettings;
use crate::files::{create_directory, replace};
use crate::process::blocking;

const MAGIC: &str = "ullage-controller";
const VERSION: u32 = 1;
/// No file that was written here is as long.
const MAX_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub(super) struct Directory {
    path: PathBuf,
    _lock: Arc<File>,
}

impl Directory {
    pub(super) fn lock(settings: &VoterSettings) -> anyhow::Result<Self> {
        let (path, key) = (&settings.directory, settings.keys.directory);
        let unusable =
            || format!("cannot use {path:?}; set {key} to a directory that this user may write");
        let path = std::path::absolute(path).with_context(unusable)?;
        let lock = create_directory(&path).and_then(|()| File::create(path.join("lock")));
        let lock = lock.with_context(unusable)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another voter uses {path:?}; give each its own {key}")
            }
            locked => locked.with_context(unusable)?,
        }
        Ok(Self {
            path,
            _lock: Arc::new(lock),
        })
    }

    /// Returns `None` if the file was never saved.
    pub(super) fn load<T: DeserializeOwned>(&self, name: &str) -> anyhow::Result<Option<T>> {
        let (path, mut bytes) = (self.path.join(name), Vec::new());
        match File::open(&path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => {
                read.with_context(|| format!("cannot read {path:?}; check its owner and the disk"))?
            }
        };
        let mut parts = bytes.splitn(2, |&byte| byte == b'\n');
        let (first, json) = (
            parts.next().unwrap_or_default(),
            parts.next().unwrap_or_default(),
        );
        let first = String::from_utf8_lossy(first);
        let version = first.split(' ').nth(1).and_then(|it| it.parse().ok());
        match version.filter(|&version| first == heading(version, json)) {
            Some(VERSION) => serde_json::from_slice(json).map_err(|_| self.damaged(name)),
            Some(other) => bail!(
                "{path:?} has format {other}, and this release reads {VERSION}; run the release that wrote it"
            ),
            None => Err(self.damaged(name)),
        }
    }

    pub(super) fn damaged(&self, name: &str) -> anyhow::Error {
        self.unfit(&format!("its file {name} is damaged or missing"))
    }

    pub(super) fn unfit(&self, why: &str) -> anyhow::Error {
        anyhow!(
            "cannot vote from {:?}: {why}; if most of the other voters run, move the whole directory \
             away, and they will fill a new one",
            self.path
        )
    }

    /// The value is encoded at once, and is durable when the future ends.
    pub(super) fn save<T: Serialize>(
        &self,
        name: &str,
        value: &T,
    ) -> impl Future<Output = io::Result<()>> + use<T> {
        let (directory, path) = (self.clone(), self.path.join(name));
        let json = serde_json::to_vec(value);
        blocking(move || {
            let json = json?;
            let bytes = [heading(VERSION, &json).as_bytes(), b"\n", &json].concat();
            replace(&directory.path, &path, &bytes).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot save {path:?}: {error}"))
            })
        })
    }
}

/// The checksum covers the version, so that a flipped bit there is not taken for a newer format.
fn heading(version: u32, json: &[u8]) -> String {
    let mut crc = flate2::Crc::new();
    crc.update(&version.to_be_bytes());
    crc.update(json);
    format!("{MAGIC} {version} {:08x}", crc.sum())
}
