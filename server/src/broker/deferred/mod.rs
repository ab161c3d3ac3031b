//! The rules for messages that wait: retries and recalled timers. They know no wire format, and
//! run on the shards.

mod recall;
mod retries;

pub(super) use recall::RecallHandle;
pub(super) use retries::{Retry, SendBack};
