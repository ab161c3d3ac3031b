//! One view of several brokers, for the commands and the status page: what each says of itself, how
//! they are asked, and how their backlogs are weighed together.

mod notices;
mod summary;
mod survey;
mod weigh;

pub(crate) use notices::of_replicas as replica_notices;
pub(crate) use summary::summarise;
pub(crate) use survey::{Limits, Silence, Survey, names_broker};
pub(crate) use weigh::weigh;
