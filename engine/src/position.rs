//! Gives each kind of position a type, so that they are never mixed.

use std::fmt;

use serde::{Deserialize, Serialize};
pub use ullage_record::{LogOffset, QueueOffset};

/// This is the offset of a log file's first byte, which is also the file's name.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct FileStart(pub u64);

impl FileStart {
    pub fn at(self, position: u32) -> LogOffset {
        LogOffset(self.0 + u64::from(position))
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        let digits = name.len() == 20 && name.bytes().all(|byte| byte.is_ascii_digit());
        let start: i64 = digits.then(|| name.parse().ok())??;
        Some(Self(start as u64))
    }
}

impl fmt::Display for FileStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:020}", self.0)
    }
}
