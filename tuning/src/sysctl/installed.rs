//! The one file that tuning leaves on a host: a profile, under comments that say how to undo it.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::Error;
use super::profile::{self, Line};

/// The heading has the format's version. The profile's name follows.
const HEADING: &str = "# ullage tune, format 1: ";
const ADVICE: &str = "# `ullage tune revert` restores the values below and removes this file.";
const WAS: &str = "# was ";

pub(super) struct Installed {
    pub(super) name: String,
    /// What each key held before it was first tuned.
    pub(super) previous: BTreeMap<String, String>,
    /// The profile as it was then, which a later release's may differ from.
    pub(super) lines: Vec<Line>,
}

impl Installed {
    pub(super) fn read(path: &Path) -> Result<Option<Self>, Error> {
        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.map_err(Error::file("read", path))?,
        };
        let name = text
            .lines()
            .next()
            .and_then(|line| line.strip_prefix(HEADING));
        let previous = (text.lines().filter_map(|line| line.strip_prefix(WAS)))
            .flat_map(profile::parse)
            .map(|line| (line.key, line.value));
        Ok(Some(Self {
            name: name.ok_or_else(|| Error::Foreign(path.into()))?.into(),
            previous: previous.collect(),
            lines: profile::parse(&text),
        }))
    }
}

/// Replaces the file in one step, unless it already says the same.
pub(super) fn write(
    path: &Path,
    profile: super::Profile,
    previous: &BTreeMap<String, String>,
) -> Result<(), Error> {
    let mut text = format!("{HEADING}{}\n{ADVICE}\n", profile.name);
    text.extend(
        previous
            .iter()
            .map(|(key, value)| format!("{WAS}{key} = {value}\n")),
    );
    text.extend(["\n", profile.text]);
    if fs::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    let directory = path.parent().expect("the file is in sysctl.d");
    let replace = || -> io::Result<()> {
        fs::create_dir_all(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(text.as_bytes())?;
        file.as_file()
            .set_permissions(Permissions::from_mode(0o644))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    replace().map_err(Error::file("write", path))
}
