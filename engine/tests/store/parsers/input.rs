//! Turns arbitrary bytes into choices. Once they run out, every choice is zero.

pub(super) struct Input<'a>(pub(super) &'a [u8]);

impl<'a> Input<'a> {
    /// Up to `most` bytes.
    pub(super) fn bytes(&mut self, most: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(most.min(self.0.len()));
        self.0 = rest;
        taken
    }

    /// A number of `width` bytes.
    pub(super) fn number(&mut self, width: usize) -> usize {
        let digits = self.bytes(width).iter();
        digits.fold(0, |number, &digit| number << 8 | usize::from(digit))
    }

    /// Bytes that follow their count.
    pub(super) fn counted(&mut self, most: usize) -> &'a [u8] {
        let count = self.number(1) % (most + 1);
        self.bytes(count)
    }
}
