//! One module per subcommand, each with its `Options` and a `run` that returns a report.

pub(crate) mod catch_up;
pub(crate) mod consume;
pub(crate) mod deletion;
pub(crate) mod end_to_end;
pub(crate) mod group;
pub(crate) mod many_queues;
pub(crate) mod produce;
pub(crate) mod sweep;

mod audit;
mod consumer;
mod producer;
mod rounds;
mod schedule;
mod send_frames;
