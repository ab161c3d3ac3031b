//! Giving space back, as state machines: a test can play a whole night with no disk and no sleep.

mod reclaim;

pub use reclaim::{Load, Reclaim, Step, Urgency};
