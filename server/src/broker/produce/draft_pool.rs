//! Drafts to use again. A shard keeps those that others send it, for those that it sends them, so
//! that crossing over allocates nothing.

use ullage_engine::record::Draft;

/// A draft that would take them past this is freed.
const MAX_BYTES: usize = 512 << 10;

#[derive(Default)]
pub(crate) struct DraftPool {
    drafts: Vec<Draft>,
    bytes: usize,
}

impl DraftPool {
    /// Returns an empty draft.
    pub(crate) fn take(&mut self) -> Draft {
        let draft = self.drafts.pop().unwrap_or_default();
        self.bytes -= draft.memory_bytes();
        draft
    }

    pub(crate) fn keep(&mut self, mut draft: Draft) {
        if self.bytes + draft.memory_bytes() <= MAX_BYTES {
            draft.clear();
            self.bytes += draft.memory_bytes();
            self.drafts.push(draft);
        }
    }
}
