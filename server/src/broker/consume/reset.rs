//! Makes an operator's reset of an offset hold against a consumer that is still at the old place.
//!
//! Such a consumer goes on committing from there, and its pulls do not give it away: one that has
//! fetched up to the target, and handled less, asks for exactly the target.

use std::ops::RangeInclusive;
use std::time::Duration;

use ullage_engine::QueueOffset;

/// A consumer that is told of a reset stops, and is back within about 30 seconds. One that keeps its
/// own offsets may never follow.
const REDIRECT_TIMEOUT: Duration = Duration::from_secs(60);

/// A reset that the group has yet to confirm with a commit. Connections are given by their ids.
#[derive(Clone, Copy)]
pub(crate) struct Reset {
    target: QueueOffset,
    /// The connection that was reading the queue, until it has been told.
    untold: Option<u64>,
    /// When redirecting ends. It is set by the first redirect.
    deadline: Option<Duration>,
    /// The connection that has begun to read at the target.
    follower: Option<u64>,
}

#[derive(Debug, Eq, PartialEq)]
pub(crate) enum Step {
    Redirect(QueueOffset),
    Serve,
    /// The consumer has chosen another place, so the reset is over.
    Abandon,
}

impl Reset {
    pub(crate) fn new(target: QueueOffset, reader: Option<u64>) -> Self {
        Self {
            target,
            untold: reader,
            deadline: None,
            follower: None,
        }
    }

    /// `commit` is what the pull carries, and `pulled` is one past what was last handed out.
    pub(crate) fn handle_pull(
        &mut self,
        peer: u64,
        from: QueueOffset,
        commit: Option<QueueOffset>,
        pulled: QueueOffset,
        now: Duration,
    ) -> Step {
        let is_untold = self.tell(peer);
        if self.follower.is_some() && !is_untold {
            let has_left = self.follower == Some(peer) && !self.since(pulled).contains(&from);
            return if has_left { Step::Abandon } else { Step::Serve };
        }
        let commits_elsewhere = commit.is_some_and(|offset| offset != self.target);
        if is_untold || from != self.target || commits_elsewhere && self.deadline.is_none() {
            let deadline = *self.deadline.get_or_insert(now + REDIRECT_TIMEOUT);
            return match is_untold || now < deadline {
                true => Step::Redirect(self.target),
                false => Step::Abandon,
            };
        }
        self.follower = Some(peer);
        Step::Serve
    }

    /// Whether a commit is of the new place. A lite pull consumer follows at once, and still
    /// commits the messages that it had fetched before.
    pub(crate) fn is_confirmed_by(
        &self,
        peer: u64,
        offset: QueueOffset,
        pulled: QueueOffset,
    ) -> bool {
        self.untold != Some(peer)
            && self
                .follower
                .is_some_and(|follower| follower != peer || self.since(pulled).contains(&offset))
    }

    /// Says whether this connection had yet to be told.
    pub(crate) fn tell(&mut self, peer: u64) -> bool {
        self.untold.take_if(|untold| *untold == peer).is_some()
    }

    fn since(&self, pulled: QueueOffset) -> RangeInclusive<QueueOffset> {
        self.target..=pulled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMBER: u64 = 1;
    const TARGET: QueueOffset = QueueOffset(20);

    fn pull(reset: &mut Reset, from: u64, commit: Option<u64>, second: u64) -> Step {
        let (from, now) = (QueueOffset(from), Duration::from_secs(second));
        reset.handle_pull(MEMBER, from, commit.map(QueueOffset), QueueOffset(30), now)
    }

    fn confirms(reset: &Reset, offset: u64) -> bool {
        reset.is_confirmed_by(MEMBER, QueueOffset(offset), QueueOffset(30))
    }

    #[test]
    fn the_reader_is_told_even_if_it_asks_for_the_target() {
        let mut reset = Reset::new(TARGET, Some(MEMBER));
        assert!(!confirms(&reset, 20));
        assert_eq!(pull(&mut reset, 20, None, 0), Step::Redirect(TARGET));
        assert_eq!(pull(&mut reset, 20, None, 1), Step::Serve);
        assert!(!confirms(&reset, 5) && !confirms(&reset, 31) && confirms(&reset, 25));
    }

    #[test]
    fn a_fresh_consumer_is_served_and_one_that_reconnected_is_told() {
        assert_eq!(
            pull(&mut Reset::new(TARGET, None), 20, None, 0),
            Step::Serve
        );
        let reconnected = pull(&mut Reset::new(TARGET, None), 20, Some(5), 0);
        assert_eq!(reconnected, Step::Redirect(TARGET));
    }

    #[test]
    fn a_consumer_that_keeps_its_own_place_has_its_way_in_the_end() {
        let mut reset = Reset::new(TARGET, None);
        assert_eq!(pull(&mut reset, 7, None, 100), Step::Redirect(TARGET));
        assert_eq!(pull(&mut reset, 7, None, 159), Step::Redirect(TARGET));
        assert_eq!(pull(&mut reset, 7, None, 160), Step::Abandon);

        let mut reset = Reset::new(TARGET, None);
        assert_eq!(pull(&mut reset, 20, None, 0), Step::Serve);
        assert_eq!(pull(&mut reset, 3, None, 1), Step::Abandon);
    }
}
