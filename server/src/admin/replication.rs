//! A broker's part among its replicas.

use serde::{Deserialize, Serialize};

use crate::error::quote;

pub(crate) const STATUS: &str = "/v1/replication";

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Status {
    pub(crate) is_leader: bool,
    /// It is zero where roles are fixed.
    pub(crate) epoch: u64,
    /// A follower that has lost its leader has none.
    pub(crate) leader: Option<String>,
    /// Only the leader lists them.
    pub(crate) followers: Vec<Follower>,
    /// These have registered as its slaves, and are RocketMQ's.
    pub(crate) stock_slaves: Vec<String>,
    /// This says why the leader refuses sends, or why a follower does not follow.
    pub(crate) trouble: Option<String>,
    /// Fixed roles need no controllers.
    pub(crate) controllers_answer: Option<bool>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Follower {
    pub(crate) address: String,
    pub(crate) in_sync: bool,
    /// It is not known while the follower is away.
    pub(crate) lag_bytes: Option<u64>,
}

impl Status {
    pub(crate) fn followers_in_sync(&self) -> usize {
        self.followers.iter().filter(|it| it.in_sync).count()
    }
}

pub(crate) fn stock_slave_warning(address: &str) -> String {
    format!(
        "the slave at {} is RocketMQ's, which cannot follow Ullage, so it holds no copy of what is sent here; \
         replace it with Ullage",
        quote(address)
    )
}
