//! The routes for those who only look: the metrics and the status page.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::{Shared, failure, metrics, page};
use crate::broker::control::{self, Overview};
use crate::broker::node::{Node, blocking};

pub(super) fn routes() -> Router<Arc<Node>> {
    let status = |node: Shared, uri: Uri| {
        show(node, "text/html; charset=utf-8", move |node, overview| {
            Ok(page::render(node, overview, uri.query() == Some("paused")))
        })
    };
    let metrics = |node: Shared| {
        show(
            node,
            "text/plain; version=0.0.4; charset=utf-8",
            metrics::render,
        )
    };
    Router::new()
        .route("/", get(status))
        .route(
            "/status.css",
            get(async || text("text/css; charset=utf-8", page::STYLE.to_owned())),
        )
        .route("/metrics", get(metrics))
}

/// Thousands of series take a while to write, so that is done off the thread that answers heartbeats.
async fn show(
    State(node): Shared,
    kind: &'static str,
    render: impl FnOnce(&Node, &Overview) -> anyhow::Result<String> + Send + 'static,
) -> Response {
    let overview = match control::call(&node, async |control| Ok(control.overview().await)).await {
        Ok(overview) => overview,
        Err(refused) => return failure(StatusCode::SERVICE_UNAVAILABLE, &refused.remark),
    };
    match blocking(move || render(&node, &overview)).await {
        Ok(body) => text(kind, body),
        Err(error) => failure(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
    }
}

fn text(kind: &'static str, body: String) -> Response {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, page::POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, body).into_response()
}
