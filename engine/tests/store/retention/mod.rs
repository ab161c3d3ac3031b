//! Retention: its state machines on a model of a large disk, and its files on the simulated one.

mod clock;
mod files;
mod forecast;
mod holds;
mod ledger;
mod model;
mod night;
mod pace;
mod policy;
