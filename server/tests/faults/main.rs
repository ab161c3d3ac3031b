//! The real binary under faults, and at its limits.

mod exhaustion;
mod failing_disk;
mod kit;
mod limits;
mod mixed;
mod restarts;
#[path = "../broker/wire.rs"]
mod wire;
