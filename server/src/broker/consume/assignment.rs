//! Which queues of a topic a member reads, where it leaves that to the brokers. It asks any of them,
//! so the rules are RocketMQ's to the letter.

use std::collections::BTreeSet;

use crate::error::{RequestError, quote};

#[derive(Clone, Copy)]
pub(crate) enum Strategy {
    /// Each member has a run of neighbours.
    Average,
    /// The queues are dealt out one by one.
    Circle,
}

/// A member's place among the sorted client ids of its group.
#[derive(Clone, Copy)]
pub(crate) struct Seat {
    pub(crate) index: usize,
    pub(crate) members: usize,
}

impl Strategy {
    pub(crate) fn named(name: &str) -> Result<Self, RequestError> {
        match name {
            "AVG" => Ok(Self::Average),
            "AVG_BY_CIRCLE" => Ok(Self::Circle),
            _ => Err(RequestError::invalid(format!(
                "a broker cannot share out queues by {}; use AVG or AVG_BY_CIRCLE, or \
                 setClientRebalance(true)",
                quote(name)
            ))),
        }
    }

    /// Returns the member's positions among the topic's sorted queues.
    pub(crate) fn share(self, Seat { index, members }: Seat, queues: usize) -> Vec<usize> {
        let start = |index: usize| index * (queues / members) + index.min(queues % members);
        match self {
            Self::Average => (start(index)..start(index + 1)).collect(),
            Self::Circle => (index..queues).step_by(members).collect(),
        }
    }

    /// Likewise under POP, where a member also has the shares of the next `neighbours`.
    pub(crate) fn pop_share(self, seat: Seat, queues: usize, neighbours: usize) -> Vec<usize> {
        if seat.members > queues {
            return Vec::from_iter(seat.index.checked_rem(queues));
        }
        let seats = (0..=neighbours).map(|step| Seat {
            index: (seat.index + step) % seat.members,
            ..seat
        });
        Vec::from_iter(BTreeSet::from_iter(
            seats.flat_map(|it| self.share(it, queues)),
        ))
    }
}

/// Reads `popShareQueueNum`. `None` means that every member pops all queues.
pub(crate) fn pop_neighbours(setting: i32, members: usize) -> Option<usize> {
    (usize::try_from(setting).ok()).filter(|&it| it > 0 && it + 1 < members)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(members: usize, share: impl Fn(Seat) -> Vec<usize>) -> Vec<Vec<usize>> {
        Vec::from_iter((0..members).map(|index| share(Seat { index, members })))
    }

    #[test]
    fn a_pulled_queue_has_one_reader() {
        let average = shares(3, |seat| Strategy::Average.share(seat, 8));
        assert_eq!(average, [&[0, 1, 2][..], &[3, 4, 5], &[6, 7]]);
        let circle = shares(3, |seat| Strategy::Circle.share(seat, 8));
        assert_eq!(circle, [&[0, 3, 6][..], &[1, 4, 7], &[2, 5]]);
        let crowd = shares(3, |seat| Strategy::Average.share(seat, 2));
        assert_eq!(crowd, [&[0][..], &[1], &[]]);
    }

    #[test]
    fn a_popping_member_is_never_idle() {
        let shared = shares(4, |seat| Strategy::Average.pop_share(seat, 4, 1));
        assert_eq!(shared, [[0, 1], [1, 2], [2, 3], [0, 3]]);
        let crowd = shares(3, |seat| Strategy::Average.pop_share(seat, 2, 1));
        assert_eq!(crowd, [[0], [1], [0]]);
        let neighbours = [-1, 0, 2, 3].map(|it| pop_neighbours(it, 4));
        assert_eq!(neighbours, [None, None, Some(2), None]);
    }
}
