//! Compares a host with a sysctl profile, applies one, and takes it back.

mod installed;
mod profile;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::Root;
use crate::root::file_name;
use installed::Installed;
use profile::Line;
pub use profile::Profile;

/// After the distribution's files and before the operator's, by the custom of sysctl.d.
const FILE: &str = "etc/sysctl.d/60-ullage.conf";
/// Of two files with one name, only the one in the later directory is read.
const DIRECTORIES: [&str; 4] = [
    "usr/lib/sysctl.d",
    "usr/local/lib/sysctl.d",
    "run/sysctl.d",
    "etc/sysctl.d",
];
/// Writing the first of a pair zeroes the second, and the kernel refuses a zero written back.
const COUNTERPARTS: [(&str, &str); 2] = [
    ("vm.dirty_bytes", "vm.dirty_ratio"),
    ("vm.dirty_background_bytes", "vm.dirty_background_ratio"),
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path:?}: {cause}{}", cure(.cause))]
    File {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("{0:?} was not written by this version of `ullage tune`; move it away first")]
    Foreign(PathBuf),
}

impl Error {
    fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File {
            action,
            path: path.into(),
            cause,
        }
    }
}

fn cure(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => "; run it as root",
        io::ErrorKind::ReadOnlyFilesystem => "; tune the host, and not a container",
        _ => "",
    }
}

/// One key: what was found, and what was done about it.
#[derive(Debug, Serialize)]
pub struct Step {
    pub key: String,
    /// This is the value before anything was done. It is `None` if the kernel has no such key.
    pub current: Option<String>,
    pub wanted: String,
    pub state: State,
    /// Why the profile sets it. `None` for a value that is being restored.
    pub reason: Option<String>,
    /// Why it failed, or which file would undo it at the next boot.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ok,
    /// And it was only looked at.
    Differs,
    Changed,
    Absent,
    /// The value was not restored, as someone has set it since.
    Kept,
    Failed,
}

/// Works on the `proc/sys` and `etc/sysctl.d` of one tree.
pub struct Tuner {
    root: Root,
    dry_run: bool,
}

impl Tuner {
    /// With `dry_run`, nothing is ever written.
    pub fn new(root: &Path, dry_run: bool) -> Result<Self, Error> {
        fs::read_dir(root).map_err(Error::file("open", root))?;
        let root = Root(root.canonicalize().map_err(Error::file("open", root))?);
        Ok(Self { root, dry_run })
    }

    /// The file that makes a profile outlast a reboot.
    pub fn file(&self) -> PathBuf {
        self.root.join(FILE)
    }

    /// The name of the profile that was applied.
    pub fn applied(&self) -> Result<Option<String>, Error> {
        Ok(Installed::read(&self.file())?.map(|installed| installed.name))
    }

    pub fn check(&self, profile: Profile) -> Vec<Step> {
        let later = self.set_later_at_boot();
        let step = |line: Line| {
            let rival = later
                .get(&line.key)
                .filter(|(_, value)| *value != line.value);
            Step {
                problem: rival.map(|(file, value)| format!("{file:?} sets it to {value} at boot.")),
                ..self.compare(line)
            }
        };
        profile::parse(profile.text).into_iter().map(step).collect()
    }

    /// Sets the profile's values, now and for every boot. What only an earlier profile had set is
    /// restored. A key that cannot be written does not stop the others.
    pub fn apply(&self, profile: Profile) -> Result<Vec<Step>, Error> {
        let (mut previous, mut dropped) = match Installed::read(&self.file())? {
            Some(installed) => (installed.previous, installed.lines),
            None => Default::default(),
        };
        let mut steps = self.check(profile);
        dropped.retain(|line| steps.iter().all(|step| step.key != line.key));
        let restored = self.restore(dropped, &previous);
        if restored.iter().any(|step| step.state == State::Failed) {
            // The file stays as it is, since it alone knows their old values.
            return Ok(restored);
        }

        let keys = steps
            .iter()
            .flat_map(|step| [Some(&*step.key), counterpart(&step.key)]);
        let remembered = |key: &str| {
            Some((
                key.to_owned(),
                previous.remove(key).or_else(|| self.get(key))?,
            ))
        };
        let previous = keys.flatten().filter_map(remembered).collect();
        // The way back is on disk before the first value changes.
        if !self.dry_run {
            installed::write(&self.file(), profile, &previous)?;
        }
        steps.iter_mut().for_each(|step| self.take(step));
        steps.extend(restored);
        Ok(steps)
    }

    /// Restores what the keys held before the first `apply`. If any fails, the file stays, so
    /// that it can be tried again.
    pub fn revert(&self) -> Result<Vec<Step>, Error> {
        let Some(Installed {
            previous, lines, ..
        }) = Installed::read(&self.file())?
        else {
            return Ok(Vec::new());
        };
        let steps = self.restore(lines, &previous);
        if !self.dry_run && steps.iter().all(|step| step.state != State::Failed) {
            fs::remove_file(self.file()).map_err(Error::file("remove", &self.file()))?;
        }
        Ok(steps)
    }

    fn restore(&self, lines: Vec<Line>, previous: &BTreeMap<String, String>) -> Vec<Step> {
        let restore = |line: Line| {
            let was_unset = previous.get(&line.key)? == "0";
            let key = counterpart(&line.key)
                .filter(|_| was_unset)
                .unwrap_or(&line.key);
            let mut step = self.compare(Line {
                key: key.into(),
                value: previous.get(key)?.clone(),
                reason: None,
            });
            if step.state == State::Differs && self.get(&line.key) != Some(line.value) {
                step.state = State::Kept;
            }
            self.take(&mut step);
            Some(step)
        };
        lines.into_iter().filter_map(restore).collect()
    }

    fn compare(&self, Line { key, value, reason }: Line) -> Step {
        let current = self.get(&key);
        let state = match &current {
            None => State::Absent,
            Some(current) if *current == value => State::Ok,
            Some(_) => State::Differs,
        };
        Step {
            key,
            current,
            wanted: value,
            state,
            reason,
            problem: None,
        }
    }

    /// Sets a value that differs, and reads it back.
    fn take(&self, step: &mut Step) {
        if self.dry_run || step.state != State::Differs {
            return;
        }
        let path = self.path(&step.key);
        let written = (OpenOptions::new().write(true).truncate(true).open(&path))
            .and_then(|mut file| file.write_all(format!("{}\n", step.wanted).as_bytes()));
        let problem = match (written, self.get(&step.key)) {
            (Ok(()), Some(now)) if now == step.wanted => return step.state = State::Changed,
            (Ok(()), now) => format!("the kernel made it {}", now.unwrap_or_default()),
            (Err(cause), _) => Error::file("write", &path)(cause).to_string(),
        };
        (step.state, step.problem) = (State::Failed, Some(problem));
    }

    fn get(&self, key: &str) -> Option<String> {
        self.root
            .read(self.path(key))
            .as_deref()
            .map(profile::normal)
    }

    /// No key can lead out of `proc/sys`: it has no dots left, and is not joined as a path.
    fn path(&self, key: &str) -> PathBuf {
        self.root
            .join(format!("proc/sys/{}", key.replace('.', "/")))
    }

    /// For each key that a file read after ours sets, the last such file and its value.
    fn set_later_at_boot(&self) -> BTreeMap<String, (PathBuf, String)> {
        let files = DIRECTORIES
            .iter()
            .flat_map(|directory| self.root.list(directory));
        let mut by_name =
            BTreeMap::from_iter(files.map(|path| (file_name(&path).to_owned(), path)));
        by_name.retain(|name, _| name.ends_with(".conf") && **name > *file_name(Path::new(FILE)));
        let mut later = BTreeMap::new();
        for path in by_name
            .into_values()
            .chain([self.root.join("etc/sysctl.conf")])
        {
            let lines = profile::parse(&self.root.read(&path).unwrap_or_default());
            later.extend(
                lines
                    .into_iter()
                    .map(|line| (line.key, (path.clone(), line.value))),
            );
        }
        later
    }
}

fn counterpart(key: &str) -> Option<&'static str> {
    let pair = COUNTERPARTS.iter().find(|(first, _)| *first == key);
    pair.map(|&(_, second)| second)
}
