//! The admin API of a broker that follows a RocketMQ master.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{ConnectInfo, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use tokio::sync::{mpsc, oneshot, watch};

use super::{failure, health, listen, parse};
use crate::admin::replication::{STATUS, Status};
use crate::admin::takeover::{Order, Progress, Readiness, TAKEOVER};
use crate::audit::Requester;
use crate::config::Settings;

/// An order is answered when the import ends, or else after this.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// An order, who gave it, and where to say why it is refused. To accept it, drop that.
pub(crate) type TakeoverRequest = (Order, Requester, oneshot::Sender<String>);

#[derive(Clone)]
pub(crate) struct TakeoverApi {
    pub(crate) readiness: watch::Receiver<Readiness>,
    pub(crate) progress: watch::Receiver<Progress>,
    /// It is closed once the takeover has begun.
    pub(crate) orders: mpsc::Sender<TakeoverRequest>,
}

type Shared = State<TakeoverApi>;

impl TakeoverApi {
    pub(crate) fn serve(
        self,
        socket: &std::net::TcpListener,
        settings: &Settings,
    ) -> io::Result<impl Future<Output = ()> + use<>> {
        let status = async |api: Shared| {
            let readiness = api.readiness.borrow().clone();
            Json(Status {
                leader: readiness.master,
                trouble: readiness.trouble,
                ..Status::default()
            })
        };
        let readiness = async |api: Shared| Json(api.readiness.borrow().clone());
        let guarded = Router::new()
            .route(STATUS, get(status))
            .route(TAKEOVER, get(readiness).post(take_over))
            .fallback(async || {
                let why = "this broker is a slave and serves no queues; see `ullage cluster takeover --dry-run`";
                failure(StatusCode::SERVICE_UNAVAILABLE, why)
            });
        let is_ready = async |api: Shared| match api.readiness.borrow().trouble {
            Some(_) => (
                StatusCode::SERVICE_UNAVAILABLE,
                "this broker does not follow its master\n",
            ),
            None => (StatusCode::OK, "ok\n"),
        };
        let probes = Router::new()
            .route(health::HEALTH, get(async || "ok\n"))
            .route(health::READINESS, get(is_ready));
        let (guarded, probes) = (guarded.with_state(self.clone()), probes.with_state(self));
        listen(socket, settings.clone(), guarded, probes)
    }
}

async fn take_over(
    State(mut api): Shared,
    ConnectInfo(from): ConnectInfo<SocketAddr>,
    body: Bytes,
) -> Response {
    let order = match parse(&body) {
        Ok(order) => order,
        Err(error) => return failure(StatusCode::BAD_REQUEST, &error.message),
    };
    let (refuse, refusal) = oneshot::channel();
    let by = Requester::new("a client", from, "the admin port");
    drop(api.orders.send((order, by, refuse)).await);
    if let Ok(why) = refusal.await {
        return failure(StatusCode::CONFLICT, &why);
    }
    let has_ended = api.progress.wait_for(|it| it.summary.is_some());
    drop(tokio::time::timeout(PROGRESS_INTERVAL, has_ended).await);
    Json(api.progress.borrow().clone()).into_response()
}
