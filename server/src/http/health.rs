//! The two routes for probes. They need no token, so they say nothing about the broker's data.

use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;

use super::Shared;

pub(super) const HEALTH: &str = "/healthz";
pub(super) const READINESS: &str = "/readyz";

const TIMEOUT: Duration = Duration::from_secs(3);

type Reply = (StatusCode, &'static str);

/// Every thread that serves clients turns. If not, a restart is the cure.
pub(super) async fn health(State(api): Shared) -> Reply {
    match tokio::time::timeout(TIMEOUT, api.shards.on_every_shard(|_| ())).await {
        Ok(_) => (StatusCode::OK, "ok\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "a shard does not answer\n"),
    }
}

/// And sends are taken. If not, a restart would not help.
pub(super) async fn readiness(api: Shared) -> Reply {
    match api.gate.refusal() {
        Some(_) => (
            StatusCode::SERVICE_UNAVAILABLE,
            "sends are refused; see `ullage retention status` and `ullage cluster status`\n",
        ),
        None => health(api).await,
    }
}
