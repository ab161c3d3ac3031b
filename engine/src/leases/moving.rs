//! Saved leases as an import makes them, and as an export reads them.

use std::collections::BTreeMap;

use super::journal::{SavedLease, SavedLeases};
use super::pages::{Lease, Pages};
use super::table::deadline;
use super::{Place, Unacked};
use crate::{Now, QueueOffset, Timestamp};

/// A delivery by RocketMQ that was not acknowledged. Its receipt goes on holding.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Delivery {
    pub pop_time: Timestamp,
    pub hidden_until: Timestamp,
    /// This counts the earlier ones too.
    pub count: u32,
}

impl SavedLeases {
    /// No message from `next` on has been delivered.
    pub fn adopt(
        (group, queue): Place,
        next: QueueOffset,
        deliveries: &BTreeMap<QueueOffset, Delivery>,
        wall: Timestamp,
    ) -> Self {
        let (now, mut pages) = (at(wall), Pages::default());
        for (&offset, delivery) in deliveries.range(..next) {
            let lease = Lease {
                until: deadline(now, delivery.hidden_until.since(wall)),
                pop_time: delivery.pop_time,
                deliveries: delivery.count,
                holder: None,
            };
            pages.set(offset, Some(lease));
        }
        let pages = pages.take_unsaved(true).map(|(number, page)| {
            let leases = page.iter().map(|it| SavedLease::new(it, now));
            (number, leases.collect())
        });
        Self {
            next: Some(next),
            pages: pages.collect(),
            ..Self::removal(group, queue)
        }
    }

    pub fn unacked(&self) -> Unacked {
        let now = at(Timestamp::default());
        let masks = self.pages.iter().map(|(number, leases)| {
            let each = leases.iter().map(|it| it.restore(now).0);
            (*number, each.fold(0, |all, mask| all | mask))
        });
        Unacked {
            next: self.next(),
            masks: masks.collect(),
        }
    }
}

/// No broker runs, so the steady clock may as well begin now.
fn at(wall: Timestamp) -> Now {
    Now {
        wall,
        steady: Default::default(),
    }
}
