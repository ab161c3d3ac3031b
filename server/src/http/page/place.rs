//! The page's addresses. All are `/` with a query, so they hold behind any proxy and on any replica.

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Deserialize, Serialize)]
pub(in crate::http) struct Place {
    pub(in crate::http) group: Option<String>,
    /// This is a message's id, or a key in `topic`. Empty, it asks for the form alone.
    pub(in crate::http) find: Option<String>,
    pub(in crate::http) topic: Option<String>,
    pub(in crate::http) sign_in: Option<String>,
    /// These three choose the rows of the backlogs.
    pub(super) search: Option<String>,
    pub(super) sort: Option<Order>,
    pub(super) page: Option<usize>,
    pub(super) paused: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Order {
    #[default]
    Verdict,
    Backlog,
    Oldest,
    Rate,
    Name,
}

impl Place {
    pub(in crate::http) fn parse(query: Option<&str>) -> Result<Self, serde_urlencoded::de::Error> {
        serde_urlencoded::from_str(query.unwrap_or_default())
    }

    pub(super) fn group(name: &str) -> Self {
        Self {
            group: Some(name.to_owned()),
            ..Self::default()
        }
    }

    pub(super) fn message(id: &str) -> Self {
        Self {
            find: Some(id.to_owned()),
            ..Self::default()
        }
    }

    pub(super) fn href(&self) -> String {
        format!(
            "?{}",
            serde_urlencoded::to_string(self).expect("its fields are flat")
        )
    }
}
