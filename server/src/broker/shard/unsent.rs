//! The bytes that wait for one socket. A long piece keeps its own buffer, so that it is not copied.

use std::collections::VecDeque;
use std::io::IoSlice;

/// A shorter piece costs less to copy than to send as a slice of its own.
const LONG_PIECE_BYTES: usize = 4 << 10;
/// An emptied buffer that is larger than this is given up.
const KEPT_BYTES: usize = 4 << 10;
pub(super) const MAX_SLICES: usize = 32;

#[derive(Default)]
pub(super) struct Unsent {
    /// These go first, and take no more bytes.
    pieces: VecDeque<Vec<u8>>,
    piece_bytes: usize,
    last: Vec<u8>,
    /// The socket has so much of the first piece, or of `last` if there is none.
    sent: usize,
}

impl Unsent {
    /// Returns the buffer to append to.
    pub(super) fn end(&mut self) -> &mut Vec<u8> {
        &mut self.last
    }

    pub(super) fn push(&mut self, mut piece: Vec<u8>) {
        if piece.len() < LONG_PIECE_BYTES {
            return self.last.extend_from_slice(&piece);
        }
        // Only lengths count against the budget.
        piece.shrink_to(piece.len() + piece.len() / 4);
        let both = [std::mem::take(&mut self.last), piece];
        for piece in both.into_iter().filter(|it| !it.is_empty()) {
            self.piece_bytes += piece.len();
            self.pieces.push_back(piece);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.held_bytes() - self.sent
    }

    /// This includes what has been sent and is still in memory.
    pub(super) fn held_bytes(&self) -> usize {
        self.piece_bytes + self.last.len()
    }

    /// Returns the first bytes in as many of the `slices` as they fill.
    pub(super) fn fill<'a, 'b>(&'a self, slices: &'b mut [IoSlice<'a>]) -> &'b [IoSlice<'a>] {
        let (mut count, mut from) = (0, self.sent);
        for (slice, piece) in slices
            .iter_mut()
            .zip(self.pieces.iter().chain([&self.last]))
        {
            *slice = IoSlice::new(&piece[std::mem::take(&mut from)..]);
            count += 1;
        }
        &slices[..count]
    }

    pub(super) fn advance(&mut self, bytes: usize) {
        self.sent += bytes;
        while let Some(piece) = self.pieces.pop_front_if(|it| it.len() <= self.sent) {
            self.sent -= piece.len();
            self.piece_bytes -= piece.len();
        }
        if self.len() == 0 && self.last.capacity() > KEPT_BYTES {
            *self = Self::default();
        } else if self.pieces.is_empty() && self.sent >= self.last.len() / 2 {
            self.last.drain(..std::mem::take(&mut self.sent));
        }
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        let mut pieces = Vec::from(self.pieces);
        pieces.push(self.last);
        pieces.concat().split_off(self.sent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_leave_in_order_however_little_the_socket_takes() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut unsent, mut given, mut taken) = (Unsent::default(), Vec::new(), Vec::<u8>::new());
        for round in 0..2000 {
            let piece = vec![round as u8; random.usize(..2 * LONG_PIECE_BYTES)];
            given.extend_from_slice(&piece);
            match random.bool() {
                true => unsent.push(piece),
                false => unsent.end().extend_from_slice(&piece),
            }
            let (before, mut room) = (taken.len(), random.usize(..2 * LONG_PIECE_BYTES));
            for slice in unsent.fill(&mut [IoSlice::new(&[]); 3]) {
                taken.extend_from_slice(&slice[..room.min(slice.len())]);
                room = room.saturating_sub(slice.len());
            }
            unsent.advance(taken.len() - before);
            assert_eq!(unsent.len(), given.len() - taken.len());
        }
        taken.extend(unsent.into_bytes());
        assert!(taken == given);
    }
}
