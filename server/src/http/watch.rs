//! The routes for those who only look: the metrics and the status page.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::failure;
use super::{Api, Shared, metrics, page};
use crate::broker::control::Overview;
use crate::broker::settings::LiveSettings;
use crate::process::blocking;

pub(super) fn routes() -> Router<Arc<Api>> {
    let status = |api: Shared, uri: Uri| {
        show(
            api,
            "text/html; charset=utf-8",
            move |settings, overview| {
                Ok(page::render(
                    settings,
                    overview,
                    uri.query() == Some("paused"),
                ))
            },
        )
    };
    let metrics = |api: Shared| {
        show(
            api,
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
    State(api): Shared,
    kind: &'static str,
    render: impl FnOnce(&LiveSettings, &Overview) -> anyhow::Result<String> + Send + 'static,
) -> Response {
    let overview = match api
        .broker
        .call(async |broker| Ok(broker.observer.overview().await))
        .await
    {
        Ok(overview) => overview,
        Err(error) => return failure(StatusCode::SERVICE_UNAVAILABLE, &error.message),
    };
    match blocking(move || render(&api.settings, &overview)).await {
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
