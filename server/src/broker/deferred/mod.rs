//! Messages that wait: for a delay level, a timer, a resolution or a retry. This code knows no wire
//! format, and runs on the shards.

mod recall;
mod retries;
mod rules;

pub(crate) use recall::RecallHandle;
pub(crate) use retries::{Retry, SendBack};
pub(crate) use rules::rules;
