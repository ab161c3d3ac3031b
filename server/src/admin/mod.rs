//! The JSON of the admin API, which the broker serves and the command line reads. Its routes and
//! field names are a promise to users' scripts.

pub(crate) mod lag;
pub(crate) mod replication;
pub(crate) mod retention;
pub(crate) mod summary;
pub(crate) mod takeover;

use serde::{Deserialize, Serialize};

/// Brokers ask each other for this report, which has their settings for gRPC clients.
pub(crate) const GRPC_SETTINGS: &str = "/v1/grpc";

/// The body of every answer that is not a success.
#[derive(Deserialize, Serialize)]
pub(crate) struct Failure {
    pub(crate) error: String,
}
