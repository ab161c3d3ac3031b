//! What brokers tell each other for the status page. Only the broker port serves these.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::lag::{Lag, Severity};

/// With a [`Query`](super::lag::Query): a [`Summary`].
pub(crate) const SUMMARY: &str = "/v1/summary";

/// One broker at a glance.
#[derive(Deserialize, Serialize)]
pub(crate) struct Summary {
    pub(crate) version: String,
    /// These are messages a second.
    pub(crate) rate_in: f64,
    pub(crate) rate_out: f64,
    pub(crate) disk_percent: Option<u64>,
    pub(crate) notices: Vec<Notice>,
    /// `None` if they could not be counted, which a notice then says.
    pub(crate) backlogs: Option<Vec<Lag>>,
    /// Those of the group that was asked about.
    pub(crate) letters: Letters,
}

/// Something about a broker that its operator should know. One that is `Ok` asks for no action.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Notice {
    pub(crate) severity: Severity,
    /// It is short enough to head the page.
    pub(crate) title: String,
    pub(crate) detail: String,
    /// Its commands stand between backticks.
    pub(crate) remedy: Option<String>,
    pub(crate) group: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Letters {
    pub(crate) count: u64,
    pub(crate) not_resent: u64,
    pub(crate) newest: Vec<Letter>,
}

/// It has nothing of what the message holds, since that needs rights on its topic.
#[derive(Deserialize, Serialize)]
pub(crate) struct Letter {
    pub(crate) id: String,
    pub(crate) stored: Timestamp,
    pub(crate) is_resent: bool,
}

impl Notice {
    pub(crate) fn new(
        severity: Severity,
        title: impl Into<String>,
        detail: impl Into<String>,
    ) -> Self {
        Self {
            severity,
            title: title.into(),
            detail: detail.into(),
            remedy: None,
            group: None,
        }
    }

    pub(crate) fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }
}
