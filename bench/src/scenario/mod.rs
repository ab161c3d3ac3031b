//! One module per subcommand, each with its `Options` and a `run` that returns a report.

pub(crate) mod consume;
pub(crate) mod produce;

mod schedule;
mod send_frames;
