//! Gives space back, by state machines: a test can play a whole night with no disk and no sleep.
//!
//! [`Policy`] picks the files to retire, by their [`Ages`] and by who [`Holds`] them. A [`Proposal`]
//! says who loses what with them, the [`Ledger`] remembers that, and [`Reclaim`] frees their space
//! at a pace that appends cannot feel.

mod ages;
mod forecast;
mod holds;
mod ledger;
mod limits;
mod loss;
mod policy;
mod proposal;
mod reclaim;
mod window;

pub use ages::Ages;
pub use forecast::{IngestHistory, Unsealed};
pub use holds::{Audience, Holder, Holds, Inquiry, LogContents, Ranges};
pub use ledger::{Ledger, LedgerContents};
pub use limits::{Level, Limits};
pub use loss::{Loss, Readers, Reason, Undelivered, unread};
pub use policy::{Decision, Early, Obstacle, Policy, Retirement, Rules, Survey};
pub use proposal::Proposal;
pub use reclaim::{Load, Reclaim, Step, Urgency};
pub use window::Windows;
