//! RocketMQ's `tls.properties`, whose keys count as if broker.conf had them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::host::Host;
use super::reader::Reader;
use super::{properties, read_bounded, value};

const KEY: &str = "tls.config.file";
const NAME: &str = "tls.properties";

/// Adds its lines to `file`, and returns its path if there is one.
pub(super) fn include(file: &mut Reader, host: &Host) -> Option<PathBuf> {
    let named = file.optional(KEY, value::path);
    let path = named.or_else(|| find(file, host))?;
    file.settle(KEY, path.display());
    let entries = read_bounded(&path)
        .map_err(|error| {
            format!("cannot read {path:?}: {error}; name another, or /dev/null for none")
        })
        .and_then(|bytes| {
            properties::parse(&bytes)
                .map_err(|error| format!("{path:?}, line {}: {}", error.line, error.problem))
        });
    match entries {
        Ok(entries) => file.include_tls(&path, entries),
        Err(fault) => file.refuse(KEY, fault),
    }
    Some(path)
}

fn find(file: &Reader, host: &Host) -> Option<PathBuf> {
    if !file.has_file() {
        return None;
    }
    let places = [
        Some(file.directory().to_owned()),
        host.rocketmq_home.as_ref().map(|home| home.join("conf")),
        Some(host.rocketmq_etc.clone()),
    ];
    let mut paths = places.into_iter().flatten().map(|place| place.join(NAME));
    paths.find(|path| !is_absent(path))
}

/// A file that this user may not look for may be there, and may enforce TLS.
fn is_absent(path: &Path) -> bool {
    path.symlink_metadata()
        .is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
}
