//! POP: a group is lent messages one by one, and acknowledges each. What it does not acknowledge in
//! time is read again from its place in the queue, so a retry writes nothing to the log.
//!
//! A shard has one [`LeaseTable`]. The pages that changed go to a journal twice a second, and never
//! on the way of an acknowledgement.

mod journal;
mod moving;
mod pages;
mod table;
mod take;
mod unacked;

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

pub use journal::{LEASE_FILES, LeaseJournal, SavedLeases};
pub use moving::Delivery;
pub use table::{LeaseTable, Standing, Watcher};
pub use take::{Step, Taken, Terms, Ticket};
pub use unacked::Unacked;

use crate::{QueueKey, QueueOffset, Timestamp};

/// A message that is lent to a holder comes back after this long, even if the holder stays.
pub const MAX_HOLD: Duration = Duration::from_secs(3 * 3600);

/// This names a client whose messages stay hidden for as long as it is connected.
pub type Holder = NonZeroU64;

/// A group and one of its queues.
pub type Place = (Arc<str>, QueueKey);

/// This names one delivery of a message. It holds until the message is delivered again.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Receipt {
    pub queue: QueueKey,
    pub offset: QueueOffset,
    pub pop_time: Timestamp,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Settlement {
    Ack,
    /// The message comes again after this long, whoever held it.
    HideFor(Duration),
    /// The message never reached its consumer, so the attempt does not count.
    GiveBack,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum LeaseError {
    #[error(
        "the receipt is of no message that is out with this group now; if its invisible time ran \
         out, the message is delivered again with a new one"
    )]
    Stale,
    #[error(
        "too many messages are delivered and not acknowledged; acknowledge them, or find their \
         group with `ullage lag`"
    )]
    Full,
}
