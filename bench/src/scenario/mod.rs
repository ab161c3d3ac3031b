//! One module per subcommand, each with its `Options` and a `run` that returns a report.

pub(crate) mod consume;
pub(crate) mod deletion;
pub(crate) mod produce;

mod producer;
mod schedule;
mod send_frames;
