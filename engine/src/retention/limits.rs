//! Defines the three limits on how full the disk may get.

use std::fmt;

use crate::disk::Space;

/// Each level holds once the disk is past its limit.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Level {
    /// Expired files are deleted at any hour.
    Expire,
    /// Unexpired files are deleted too, as far as [`Early`](super::Early) allows.
    Force,
    /// Sends are refused.
    Refuse,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Limits {
    /// This is the percentage of the disk in use, for each [`Level`] in order.
    Percent([u8; 3]),
    /// Sends are refused with less than this free. The other two limits keep the proportions of
    /// RocketMQ's defaults, which leave 25%, 15% and 10% free.
    FreeBytes(u64),
}

impl Level {
    pub const ALL: [Self; 3] = [Self::Expire, Self::Force, Self::Refuse];
}

impl Default for Limits {
    fn default() -> Self {
        Self::Percent([75, 85, 90])
    }
}

impl Limits {
    /// The disk is past the limit with fewer bytes free than this.
    pub fn min_free_bytes(self, level: Level, space: Space) -> u64 {
        match self {
            Self::Percent(percents) => {
                let free_percent = 100 - u64::from(percents[level as usize]);
                (space.total_bytes() * free_percent).div_ceil(100)
            }
            Self::FreeBytes(bytes) => bytes.saturating_mul([5, 3, 2][level as usize]) / 2,
        }
    }

    pub fn is_past(self, level: Level, space: Space) -> bool {
        space.free_bytes < self.min_free_bytes(level, space)
    }

    /// Returns the setting that governs a level.
    pub fn key(self, level: Level) -> &'static str {
        match (self, level) {
            (Self::FreeBytes(_), _) => "diskMinFreeBytes",
            (_, Level::Expire) => "diskMaxUsedSpaceRatio",
            (_, Level::Force) => "diskSpaceCleanForciblyRatio",
            (_, Level::Refuse) => "diskSpaceWarningLevelRatio",
        }
    }

    /// An example is `above 90% used (diskSpaceWarningLevelRatio)`.
    pub fn describe(self, level: Level) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Self::Percent(percents) => write!(
                f,
                "above {}% used ({})",
                percents[level as usize],
                self.key(level)
            ),
            Self::FreeBytes(_) => {
                let bytes = self.min_free_bytes(level, Space::default());
                write!(f, "below {bytes} bytes free ({})", self.key(level))
            }
        })
    }

    /// Returns why sends are refused on this disk, if they are.
    pub fn refusal(self, space: Space) -> Option<String> {
        self.is_past(Level::Refuse, space).then(|| {
            format!(
                "the disk is {}% full, with {} bytes free, and sends are refused {}",
                space.used_percent(),
                space.free_bytes,
                self.describe(Level::Refuse)
            )
        })
    }
}
