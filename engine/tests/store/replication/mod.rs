//! A leader and one follower, with no faults but those that a test makes. The simulation has the rest.

mod catch_up;
mod hostile;
mod pair;
mod quorum;
mod repair;
