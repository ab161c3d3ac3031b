//! Looks for damage, and changes no file that it looks at: [`Inspection`] in a store that no broker
//! has open, and [`Scrub`] in the sealed files of one that is running.

pub(crate) mod indexes;
mod log_file;
mod offline;
mod paced;
mod scrub;

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Serialize;

pub use log_file::Checked;
pub use offline::{InspectError, Inspection};
pub use paced::Pace;
pub use scrub::Scrub;

use crate::{QueueKey, QueueOffset};

/// This is one thing that is wrong with a store.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Damage {
    pub part: Part,
    pub path: Option<PathBuf>,
    /// It counts from the start of that file.
    pub byte: Option<u64>,
    /// These are the messages that it costs, if they are known.
    pub messages: Option<(QueueKey, Range<QueueOffset>)>,
    pub problem: String,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    Log,
    Index,
    Config,
    /// No file holds some of its offsets.
    Queue,
}

impl Damage {
    pub(crate) const NO_COPY: &str =
        "it and its backup are missing; the broker will start without what they held";

    pub(crate) const NO_BACKUP: &str = "with no sound backup, the broker will not start";

    /// Says whether what a saved file held is gone.
    pub fn has_no_sound_copy(&self) -> bool {
        self.problem == Self::NO_COPY || self.problem.ends_with(Self::NO_BACKUP)
    }

    pub(crate) fn in_file(part: Part, path: &Path, problem: impl Into<String>) -> Self {
        Self {
            part,
            path: Some(path.to_owned()),
            byte: None,
            messages: None,
            problem: problem.into(),
        }
    }

    fn at(self, byte: u64) -> Self {
        Self {
            byte: Some(byte),
            ..self
        }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.path, self.byte) {
            (Some(path), Some(byte)) => write!(f, "{path:?}, at byte {byte}: ")?,
            (Some(path), None) => write!(f, "{path:?}: ")?,
            (None, _) => {}
        }
        match &self.messages {
            Some((queue, range)) if range.end - range.start == 1 => {
                write!(f, "message {} of {queue}: ", range.start)?;
            }
            Some((queue, Range { start, end })) => {
                write!(f, "messages {start} up to {end} of {queue}: ")?;
            }
            None => {}
        }
        f.write_str(&self.problem)
    }
}
