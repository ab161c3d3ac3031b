//! Questions a number that is valid, but was probably written in another unit.
//!
//! A key that is not listed has a range that already refuses such a number.

use std::ops::RangeInclusive;

use super::Origin;
use super::reader::Reader;

/// The unit that a key has, and the one that may have been meant.
#[derive(Clone, Copy)]
enum Mistake {
    /// The number says how many of the key's unit make one of the other.
    Larger(&'static str, &'static str, u64),
    /// The number says how many of the other unit make one of the key's.
    Smaller(&'static str, &'static str, u64),
}

use Mistake::{Larger, Smaller};

const SECONDS: Mistake = Larger("milliseconds", "seconds", 1000);
const KIB: Mistake = Larger("bytes", "KiB", 1 << 10);
const MIB: Mistake = Larger("bytes", "MiB", 1 << 20);

#[rustfmt::skip]
const DOUBTFUL: &[(&str, RangeInclusive<u64>, Mistake)] = &[
    ("cleanResourceInterval", 1..=99, SECONDS),
    ("flushConsumerOffsetInterval", 1..=99, SECONDS),
    ("transactionCheckInterval", 1..=999, SECONDS),
    ("transactionTimeOut", 1..=999, SECONDS),
    ("fileReservedTime", 1..=7, Larger("hours", "days", 24)),
    ("fileReservedTime", 43_200..=3_599_999, Smaller("hours", "seconds", 3600)),
    ("fileReservedTime", 3_600_000..=u64::MAX, Smaller("hours", "milliseconds", 3_600_000)),
    ("timerMaxDelaySec", 1..=31, Larger("seconds", "days", 86_400)),
    ("timerMaxDelaySec", 32..=299, Larger("seconds", "hours", 3600)),
    ("timerMaxDelaySec", 86_400_000..=u64::MAX, Smaller("seconds", "milliseconds", 1000)),
    ("maxMessageSize", 1..=15, MIB),
    ("maxMessageSize", 16..=15_360, KIB),
    ("maxTransferBytesOnMessageInDisk", 1..=15, MIB),
    ("maxTransferBytesOnMessageInDisk", 16..=1024, KIB),
    ("maxTransferBytesOnMessageInMemory", 1..=15, MIB),
    ("maxTransferBytesOnMessageInMemory", 16..=1024, KIB),
    ("scrubBytesPerSecond", 1..=1024, MIB),
    ("scrubBytesPerSecond", 1025..=65_535, KIB),
];

/// The keys must have been read first.
pub(super) fn question(file: &mut Reader) {
    for (key, doubtful, mistake) in DOUBTFUL {
        // A size with its unit is no bare number, and a value that was refused has no origin.
        let number = file.written(key).and_then(|(_, text)| text.parse().ok());
        let Some(number) = number
            .filter(|number| doubtful.contains(number) && file.origin(key) != Origin::Default)
        else {
            continue;
        };
        let (unit, other, converted) = match *mistake {
            Larger(unit, other, factor) => (unit, other, number * factor),
            Smaller(unit, other, factor) => (unit, other, number.div_ceil(factor)),
        };
        file.warn(
            key,
            format!("this is in {unit}; if {other} were meant, write {converted}"),
        );
    }
}
