//! The admin API of a replica that does not lead. It has no queues to report on, and says who has.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::routing::get;
use axum::{Json, Router};

use super::{failure, health, listen, metrics, page, watch};
use crate::admin::replication::{STATUS, Status};
use crate::config::Settings;

struct Api {
    settings: Settings,
    status: Box<dyn Fn() -> Status + Send + Sync>,
    scrub_findings: Arc<AtomicU64>,
}

type Shared = State<Arc<Api>>;

pub(crate) fn serve<F: Fn() -> Status + Send + Sync + 'static>(
    socket: &std::net::TcpListener,
    settings: &Settings,
    status: F,
    scrub_findings: Arc<AtomicU64>,
) -> io::Result<impl Future<Output = ()> + use<F>> {
    let show_page = async |api: Shared, uri: Uri| {
        let place = page::Place::parse(uri.query()).unwrap_or_default();
        watch::text(
            watch::HTML,
            Ok(page::follower(&api.settings, &place, &(api.status)())),
        )
    };
    let show_metrics = async |api: Shared| {
        watch::text(
            watch::METRICS,
            metrics::render_follower(
                &api.settings,
                &(api.status)(),
                api.scrub_findings.load(Relaxed),
            ),
        )
    };
    let guarded = Router::new()
        .route("/", get(show_page))
        .merge(watch::assets())
        .route("/metrics", get(show_metrics))
        .route(STATUS, get(async |api: Shared| Json((api.status)())))
        .fallback(async |api: Shared| {
            let message = match (api.status)().leader {
                Some(leader) => {
                    format!("this replica follows the broker at {leader}; ask on that host")
                }
                None => "this replica has no leader; see `ullage cluster status`".to_owned(),
            };
            failure(StatusCode::SERVICE_UNAVAILABLE, &message)
        });
    let readiness = async |api: Shared| match (api.status)().trouble {
        Some(_) => (
            StatusCode::SERVICE_UNAVAILABLE,
            "this replica has not caught up with a leader\n",
        ),
        None => (StatusCode::OK, "ok\n"),
    };
    let probes = Router::new()
        .route(health::HEALTH, get(async || "ok\n"))
        .route(health::READINESS, get(readiness));
    let api = Arc::new(Api {
        settings: settings.clone(),
        status: Box::new(status),
        scrub_findings,
    });
    listen(
        socket,
        settings.clone(),
        guarded.with_state(Arc::clone(&api)),
        probes.with_state(api),
    )
}
