//! The keys that say whether a group pulls or pops, unless `mqadmin setConsumeMode` has said so.

use ullage_dialect::RequestMode;

use super::reader::Reader;
use super::value::{choice, integer};

const MODES: &[(&str, RequestMode)] = &[("PULL", RequestMode::Pull), ("POP", RequestMode::Pop)];

#[derive(Clone, Copy, Debug)]
pub(crate) struct ConsumeMode {
    pub(crate) mode: RequestMode,
    pub(crate) pop_share: i32,
}

impl ConsumeMode {
    pub(super) fn read(file: &mut Reader) -> Self {
        Self {
            mode: file.get("defaultMessageRequestMode", choice(MODES)),
            pop_share: file.get("defaultPopShareQueueNum", integer(i32::MIN..=i32::MAX)),
        }
    }
}
