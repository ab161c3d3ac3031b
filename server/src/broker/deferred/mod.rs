//! Messages that wait: for a delay level, a timer, a resolution or a retry. This code knows no wire
//! format, and runs on the shards.

mod machines;
mod recall;
mod retries;

pub(super) use machines::{Machines, rules};
pub(super) use recall::RecallHandle;
pub(super) use retries::{Retry, SendBack};
