//! The keys that say how much one pull returns, and which messages count as recent.

use super::reader::Reader;
use super::value::{byte_size, integer};

/// Where a limit is `None`, the client's own count and Ullage's byte limit hold.
#[derive(Clone, Debug)]
pub(crate) struct Pulls {
    /// A message is recent while it is within this share of the host's memory of the log's end.
    pub(crate) recent_percent: u8,
    pub(crate) max_count_in_memory: Option<u32>,
    pub(crate) max_count_on_disk: Option<u32>,
    pub(crate) max_bytes_in_memory: Option<u32>,
    pub(crate) max_bytes_on_disk: Option<u32>,
}

impl Pulls {
    #[rustfmt::skip]
    pub(super) fn read(file: &mut Reader) -> Self {
        let positive = || 1..=i32::MAX as u32;
        Self {
            recent_percent: file.get("accessMessageInMemoryMaxRatio", integer(0..=100)),
            max_count_in_memory: file.optional("maxTransferCountOnMessageInMemory", integer(positive())),
            max_count_on_disk: file.optional("maxTransferCountOnMessageInDisk", integer(positive())),
            max_bytes_in_memory: file.optional("maxTransferBytesOnMessageInMemory", byte_size(positive())),
            max_bytes_on_disk: file.optional("maxTransferBytesOnMessageInDisk", byte_size(positive())),
        }
    }
}
