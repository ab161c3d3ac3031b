//! Decides whether a reader waits for another replica's copy of a damaged record, or steps over it.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use crate::FileStart;
use crate::index::{Index, Segment};
use crate::replication::{Feed, Place, Settled};

/// A wait ends once no repair has been settled for this long. A follower can be restarted meanwhile.
const PATIENCE: Duration = Duration::from_secs(30);
/// A wait that is over gives way to a further one. If none is, the reader tries again later.
const MAX_WAITS: usize = 64;

pub(super) struct RepairWaits {
    feed: Feed,
    waits: VecDeque<Wait>,
    /// The last wait ran out, so none begins until a peer is back.
    has_waited_in_vain: bool,
}

struct Wait {
    place: Place,
    stage: Stage,
    /// The next drive sets this for a stage that has just begun.
    ends: Option<Duration>,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Stage {
    Asking,
    /// This lasts until a reader returns, however seldom it does.
    GivenUp,
    /// Other readers step over it at once for a while, and then the peers are asked again.
    SteppedOver,
}

impl RepairWaits {
    pub(super) fn new(feed: Feed) -> Self {
        Self {
            feed,
            waits: VecDeque::new(),
            has_waited_in_vain: false,
        }
    }

    /// Says whether the damaged record may yet be repaired, and sees to it.
    pub(super) fn may_be_repaired(&mut self, segment: &Segment, record: Range<u64>) -> bool {
        let (repairs, file) = (self.feed.repairs(), segment.start);
        let known = self
            .waits
            .iter_mut()
            .find(|it| it.place.covers(file, &record));
        let place = match known {
            Some(wait) if wait.stage == Stage::Asking => wait.place,
            Some(wait) => {
                wait.stage = Stage::SteppedOver;
                return false;
            }
            None if !repairs.is_replica() => return false,
            None if self.has_waited_in_vain && !repairs.has_peers() => return false,
            None => {
                if self.waits.len() == MAX_WAITS {
                    let Some(over) = self.waits.iter().position(|it| it.stage != Stage::Asking)
                    else {
                        return true;
                    };
                    self.waits.remove(over);
                }
                let position = record.start as u32;
                let (place, stage, ends) = (Place { file, position }, Stage::Asking, None);
                self.waits.push_back(Wait { place, stage, ends });
                place
            }
        };
        if let Index::Stored(_) = segment.index {
            repairs.want(place);
        }
        true
    }

    /// Only a sealed file is the same on all replicas, so these must not stay open.
    pub(super) fn files(&self) -> impl Iterator<Item = FileStart> {
        self.waits.iter().map(|it| it.place.file)
    }

    /// What was cached of the file must be dropped at the same time.
    pub(super) fn handle_settled(&mut self, Settled { place, has_changed }: Settled) {
        self.has_waited_in_vain = false;
        self.waits.retain(|it| it.place != place || !has_changed);
        for wait in self.waits.iter_mut().filter(|it| it.stage == Stage::Asking) {
            match wait.place == place {
                true => wait.give_up("no other replica has an intact copy"),
                false => wait.ends = None,
            }
        }
    }

    pub(super) fn drive(&mut self, now: Duration) {
        self.waits.retain_mut(|wait| {
            if wait.stage == Stage::GivenUp || now < *wait.ends.get_or_insert(now + PATIENCE) {
                return true;
            }
            self.has_waited_in_vain |= wait.stage == Stage::Asking;
            wait.give_up("no other replica has sent its copy in time");
            wait.stage == Stage::GivenUp
        });
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        let timed = self.waits.iter().filter(|it| it.stage != Stage::GivenUp);
        timed.map(|it| it.ends.unwrap_or_default()).min()
    }
}

impl Wait {
    fn give_up(&mut self, why: &str) {
        if self.stage == Stage::Asking {
            let Place { file, position } = self.place;
            tracing::error!(
                "log file {file} is damaged at byte {position}, and {why}; consumers will step over that"
            );
            (self.stage, self.ends) = (Stage::GivenUp, None);
        }
    }
}
