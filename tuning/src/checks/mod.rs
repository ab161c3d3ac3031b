//! Looks a host over. Each check gives what it found beside what is wanted, and why.

mod cpus;
mod disks;
mod file_system;
mod probe;
mod process;
#[cfg(test)]
mod tests;

use std::path::Path;

use serde::Serialize;

use crate::storage::{self, Mount};
use crate::{Placement, Root};
pub use probe::{durable_writes, scratch_file};

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    /// The disk, interface or process, where it matters which.
    pub subject: Option<String>,
    pub verdict: Verdict,
    pub current: String,
    pub wanted: String,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// The host does not say, as is usual in a virtual machine.
    Unknown,
    /// It costs speed, or could be safer.
    Warn,
    /// The program cannot run, or a durable write would not be durable.
    Fail,
}

/// What the program asks of the host.
pub struct Needs<'a> {
    /// It need not exist yet.
    pub store: &'a Path,
    /// A file that the program keeps locked while it runs. Limits are those of its holder, or
    /// else of this process.
    pub lock: &'a Path,
    pub placement: &'a Placement,
    pub locked_bytes: u64,
    pub descriptors: u64,
}

/// The checks that only read.
pub fn survey(needs: &Needs) -> Vec<Check> {
    survey_under(&Root::host(), needs)
}

fn survey_under(root: &Root, needs: &Needs) -> Vec<Check> {
    let mount = Mount::of(root, &storage::nearest_existing(needs.store));
    let mut checks = vec![process::kernel(root)];
    checks.extend(process::limits(root, needs));
    checks.extend(cpus::check(root, needs.placement));
    checks.extend(file_system::check(root, mount.as_ref()));
    checks.extend(disks::check(
        root,
        &mount.map(|mount| mount.disks(root)).unwrap_or_default(),
    ));
    checks
}

impl Check {
    /// Unknown, until something is found.
    fn new(name: &'static str, wanted: impl Into<String>, reason: &str) -> Self {
        Self {
            name,
            subject: None,
            verdict: Verdict::Unknown,
            current: "not shown".into(),
            wanted: wanted.into(),
            reason: reason.into(),
        }
    }

    fn of(self, subject: Option<impl Into<String>>) -> Self {
        let subject = subject.map(Into::into);
        Self { subject, ..self }
    }

    fn found(self, finding: Option<(Verdict, impl Into<String>)>) -> Self {
        match finding {
            None => self,
            Some((verdict, current)) => Self {
                verdict,
                current: current.into(),
                ..self
            },
        }
    }
}

fn ok_or_warn(is_ok: bool) -> Verdict {
    if is_ok { Verdict::Ok } else { Verdict::Warn }
}
