//! How far a broker is from taking a RocketMQ master's place.

use serde::{Deserialize, Serialize};

/// `GET` gives a [`Readiness`]. `POST` takes an [`Order`] and gives a [`Progress`]; it may be repeated.
pub(crate) const TAKEOVER: &str = "/v1/takeover";

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Readiness {
    pub(crate) master: Option<String>,
    /// So much of the log was missing here when the master last answered.
    pub(crate) lag_bytes: Option<u64>,
    /// This says why the master is not being followed.
    pub(crate) trouble: Option<String>,
    /// This says why a takeover would be refused.
    pub(crate) obstacle: Option<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Order {
    pub(crate) force: bool,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Progress {
    pub(crate) read_bytes: u64,
    pub(crate) total_bytes: u64,
    /// Once the import has finished, this says what it has moved and what not.
    pub(crate) summary: Option<Vec<String>>,
}
