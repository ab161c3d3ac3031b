//! The routes for those who only look: the metrics and the status page.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::failure;
use super::{Api, Shared, metrics, page};
use crate::admin::replication::Status;
use crate::broker::control::Overview;
use crate::broker::settings::LiveSettings;
use crate::process::blocking;

pub(super) const HTML: &str = "text/html; charset=utf-8";
pub(super) const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) fn routes() -> Router<Arc<Api>> {
    let status = |api: Shared, uri: Uri| {
        show(api, HTML, move |settings, overview, replicas| {
            Ok(page::render(settings, overview, replicas, is_paused(&uri)))
        })
    };
    Router::new()
        .route("/", get(status))
        .route("/status.css", get(style))
        .route(
            "/metrics",
            get(|api: Shared| show(api, METRICS, metrics::render)),
        )
}

pub(super) async fn style() -> Response {
    text("text/css; charset=utf-8", Ok(page::STYLE.to_owned()))
}

pub(super) fn is_paused(uri: &Uri) -> bool {
    uri.query() == Some("paused")
}

/// Thousands of series take a while to write, so that is done off the thread that answers heartbeats.
async fn show(
    State(api): Shared,
    kind: &'static str,
    render: impl FnOnce(&LiveSettings, &Overview, &Status) -> anyhow::Result<String> + Send + 'static,
) -> Response {
    let overview = match api
        .broker
        .call(async |broker| Ok(broker.observer.overview().await))
        .await
    {
        Ok(overview) => overview,
        Err(error) => return failure(StatusCode::SERVICE_UNAVAILABLE, &error.message),
    };
    let rendered = blocking(move || render(&api.settings, &overview, &api.leader.status()));
    text(kind, rendered.await)
}

pub(super) fn text(kind: &'static str, body: anyhow::Result<String>) -> Response {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, page::POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    match body {
        Ok(body) => (headers, body).into_response(),
        Err(error) => failure(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
    }
}
