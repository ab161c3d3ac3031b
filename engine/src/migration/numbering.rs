//! A queue's offsets after an export. RocketMQ cannot step over a hole, so the messages before one
//! move up to close it, and the newest keep their offsets.

use std::ops::Range;

use crate::QueueOffset;

pub(super) struct Numbering {
    before: Range<QueueOffset>,
    /// The holes ascend, and do not touch.
    holes: Vec<Range<QueueOffset>>,
    first: QueueOffset,
}

impl Numbering {
    pub(super) fn new(before: Range<QueueOffset>, mut holes: Vec<Range<QueueOffset>>) -> Self {
        for hole in &mut holes {
            *hole = hole.start.max(before.start)..hole.end.min(before.end);
        }
        holes.retain(|hole| !hole.is_empty());
        holes.sort_by_key(|hole| hole.start);
        holes.dedup_by(|next, hole| {
            let touches = next.start <= hole.end;
            hole.end = if touches {
                hole.end.max(next.end)
            } else {
                hole.end
            };
            touches
        });
        let first = before.start + holes.iter().map(|hole| hole.end - hole.start).sum();
        Self {
            before,
            holes,
            first,
        }
    }

    pub(super) fn start_from_zero(&mut self) {
        self.first = QueueOffset(0);
    }

    /// The new offset of this message, or else of the next one that exists.
    pub(super) fn of(&self, offset: QueueOffset) -> QueueOffset {
        let offset = offset.clamp(self.before.start, self.before.end);
        let missing = |hole: &Range<QueueOffset>| hole.end.min(offset) - hole.start;
        self.first + (offset - self.before.start - self.holes.iter().map(missing).sum::<u64>())
    }

    pub(super) fn after(&self) -> Range<QueueOffset> {
        self.first..self.of(self.before.end)
    }

    pub(super) fn is_hole(&self, offset: QueueOffset) -> bool {
        self.holes.iter().any(|hole| hole.contains(&offset))
    }

    pub(super) fn lost(&self) -> u64 {
        self.holes.iter().map(|hole| hole.end - hole.start).sum()
    }

    /// Whether any message gets another offset.
    pub(super) fn moves(&self) -> bool {
        let is_inner = |hole: &Range<QueueOffset>| hole.start > self.before.start;
        !self.after().is_empty()
            && (self.after().end != self.before.end || self.holes.iter().any(is_inner))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_close_towards_the_end_and_a_reader_in_one_gets_the_next_message() {
        let range = |start, end| QueueOffset(start)..QueueOffset(end);
        let holes = vec![range(15, 16), range(0, 11), range(14, 15)];
        let mut numbering = Numbering::new(range(10, 18), holes);
        let all = |it: &Numbering| Vec::from_iter((9..20).map(|old| it.of(QueueOffset(old)).0));
        assert_eq!(
            all(&numbering),
            [13, 13, 13, 14, 15, 16, 16, 16, 17, 18, 18]
        );
        assert!(numbering.moves() && numbering.lost() == 3);
        numbering.start_from_zero();
        assert_eq!(numbering.after(), range(0, 5));
        assert!(!Numbering::new(range(10, 18), vec![range(10, 12)]).moves());
    }
}
