//! The routes for those who only look: the metrics and the status page.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::cluster::Cluster;
use super::page::{self, Place};
use super::viewer::Viewer;
use super::{Api, Shared, failure, metrics, search};
use crate::admin::lag::Query;
use crate::error::RequestError;
use crate::process::blocking;

pub(super) const HTML: &str = "text/html; charset=utf-8";
pub(super) const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) fn routes() -> Router<Arc<Api>> {
    assets()
        .route("/", get(show_page))
        .route("/metrics", get(show_metrics))
}

pub(super) fn assets<S: Clone + Send + Sync + 'static>() -> Router<S> {
    (page::ASSETS.into_iter()).fold(Router::new(), |router, (path, kind, body)| {
        router.route(
            path,
            get(move || async move { text(kind, Ok(body.to_owned())) }),
        )
    })
}

/// Pages and metrics take a while to write, so that is done off the thread that answers heartbeats.
async fn show_metrics(State(api): Shared) -> Response {
    let overview = api
        .broker
        .call(async |broker| Ok(broker.observer.overview(Query::default()).await));
    match overview.await {
        Ok(overview) => {
            let render = move || metrics::render(&api.settings, &overview, &api.leader.status());
            text(METRICS, blocking(render).await)
        }
        Err(error) => unavailable(&error),
    }
}

async fn show_page(
    State(api): Shared,
    ConnectInfo(from): ConnectInfo<SocketAddr>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let place = match Place::parse(uri.query()) {
        Ok(place) => place,
        Err(error) => {
            return failure(
                StatusCode::BAD_REQUEST,
                &format!("this is no address of the status page: {error}"),
            );
        }
    };
    if place.find.is_some() {
        return show_messages(api, place, from, &headers).await;
    }
    let (cluster, overview) = match Cluster::ask(&api, place.group.as_deref()).await {
        Ok(answers) => answers,
        Err(error) => return unavailable(&error),
    };
    let render = move || match &place.group {
        Some(group) => page::group(&api.settings.initial, &place, group, &cluster.weighed()),
        None => page::home(
            &api.settings,
            &place,
            &cluster.weighed(),
            &overview,
            &api.leader.status(),
        ),
    };
    text(HTML, Ok(blocking(render).await))
}

async fn show_messages(
    api: Arc<Api>,
    place: Place,
    from: SocketAddr,
    headers: &HeaderMap,
) -> Response {
    let viewer = Viewer::of(&api, from, headers);
    let wanted = [&place.topic, &place.find].map(|it| it.as_deref().unwrap_or_default().trim());
    let found = search::find(&api, &viewer, wanted).await;
    let page = text(
        HTML,
        Ok(page::messages(&api.settings.initial, &place, &found)),
    );
    if place.sign_in.is_some() && found.invites_sign_in {
        let challenge = [(
            header::WWW_AUTHENTICATE,
            r#"Basic realm="Ullage access key""#,
        )];
        return (StatusCode::UNAUTHORIZED, challenge, page).into_response();
    }
    page
}

fn unavailable(error: &RequestError) -> Response {
    failure(StatusCode::SERVICE_UNAVAILABLE, &error.message)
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
