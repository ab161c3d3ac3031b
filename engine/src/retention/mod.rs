//! Giving space back, as state machines: a test can play a whole night with no disk and no sleep.
//!
//! [`Policy`] picks the files to retire, [`unread`] works out who loses what with them, the
//! [`Ledger`] remembers that, and [`Reclaim`] frees their space at a pace that appends cannot feel.

mod forecast;
mod ledger;
mod limits;
mod loss;
mod policy;
mod reclaim;
mod window;

pub use forecast::{IngestHistory, time_to_limit};
pub use ledger::{Ledger, LedgerContents};
pub use limits::{Level, Limits};
pub use loss::{Loss, Readers, Reason, Undelivered, unread};
pub use policy::{Decision, Obstacle, Policy, Rules, Survey};
pub use reclaim::{Load, Reclaim, Step, Urgency};
pub use window::Windows;
