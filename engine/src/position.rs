//! Positions that must never be mixed.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

/// A byte position in the commit log, counted across all of its files.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct LogOffset(pub u64);

/// The offset of a log file's first byte, which is also the file's name.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct FileStart(pub u64);

/// A message's ordinal within one queue: the number a consumer commits.
#[derive(
    Clone, Copy, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize,
)]
pub struct QueueOffset(pub u64);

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

impl Add<u64> for QueueOffset {
    type Output = Self;

    fn add(self, messages: u64) -> Self {
        Self(self.0.saturating_add(messages))
    }
}

/// The number of messages from one offset up to another; none if they are the wrong way round.
impl Sub for QueueOffset {
    type Output = u64;

    fn sub(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Display for FileStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:020}", self.0)
    }
}

impl fmt::Display for QueueOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
