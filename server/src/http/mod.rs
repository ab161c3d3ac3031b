//! The admin API's HTTP server. Its handlers only pass requests to the control state.

mod cluster;
mod follower;
mod guard;
mod health;
mod metrics;
mod neighbours;
mod page;
mod search;
mod takeover;
mod viewer;
mod watch;

pub(crate) use follower::serve as serve_follower;
pub(crate) use neighbours::Neighbours;
pub(crate) use takeover::{TakeoverApi, TakeoverRequest};

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{ConnectInfo, State};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router, middleware};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;

use crate::admin::{Failure, lag, replication, retention};
use crate::audit::Requester;
use crate::broker::control::{Broker, BrokerHandle};
use crate::broker::gate::SendGate;
use crate::broker::settings::LiveSettings;
use crate::broker::shard::Shards;
use crate::config::Settings;
use crate::error::{ErrorKind, RequestError};
use crate::replication::Leader;
use crate::serving::acl::Acl;

/// What the routes are answered from.
pub(crate) struct Api {
    pub(crate) broker: BrokerHandle,
    pub(crate) leader: Arc<Leader>,
    pub(crate) settings: Arc<LiveSettings>,
    pub(crate) neighbours: Arc<Neighbours>,
    pub(crate) acl: Option<Acl>,
    /// Probes use these two, so that they need nothing of the main thread's services.
    pub(crate) shards: Shards,
    pub(crate) gate: Arc<SendGate>,
}

type Shared = State<Arc<Api>>;

pub(crate) fn serve(
    socket: &std::net::TcpListener,
    api: Api,
) -> io::Result<impl Future<Output = ()> + use<>> {
    let api = Arc::new(api);
    let router = Router::new()
        .merge(watch::routes())
        .route(
            lag::LAG,
            get(|api: Shared, uri: Uri| {
                let query = lag::Query::parse(uri.query().unwrap_or_default());
                ask(api, async move |broker| {
                    Ok(broker
                        .backlogs
                        .lag(query.map_err(RequestError::invalid)?)
                        .await)
                })
            }),
        )
        .route(
            replication::STATUS,
            get(async |api: Shared| Json(api.leader.status())),
        )
        .route(
            retention::STATUS,
            get(|api: Shared| ask(api, async |broker| broker.retention.status().await)),
        )
        .route(
            retention::PLAN,
            get(|api: Shared| ask(api, async |broker| broker.retention.plan().await)),
        )
        .route(
            retention::LOSSES,
            get(|api: Shared| ask(api, async |broker| Ok(broker.retention.losses()))),
        )
        .route(
            retention::RUN,
            post(
                |api: Shared, ConnectInfo(from): ConnectInfo<SocketAddr>, body: Bytes| {
                    let who = match api.settings.initial.admin_token {
                        Some(_) => "a holder of adminToken",
                        None => "an anonymous client",
                    };
                    let by = Requester::new(who, from, "the admin port");
                    ask(api, async move |broker| {
                        broker.retention.force_expiry(parse(&body)?, &by).await
                    })
                },
            ),
        )
        .fallback(async || failure(StatusCode::NOT_FOUND, "there is no such route"));
    let probes = Router::new()
        .route(health::HEALTH, get(health::health))
        .route(health::READINESS, get(health::readiness));
    let settings = api.settings.initial.clone();
    listen(
        socket,
        settings,
        router.with_state(Arc::clone(&api)),
        probes.with_state(api),
    )
}

/// The `probes` need no token.
fn listen(
    socket: &std::net::TcpListener,
    settings: Settings,
    guarded: Router,
    probes: Router,
) -> io::Result<impl Future<Output = ()> + use<>> {
    let listener = guard::Bounded::new(TcpListener::from_std(socket.try_clone()?)?, &settings);
    let router = guarded
        .method_not_allowed_fallback(async || {
            failure(
                StatusCode::METHOD_NOT_ALLOWED,
                "this route takes another method; see the Allow header",
            )
        })
        .layer(middleware::from_fn_with_state(
            Arc::new(settings),
            guard::admit,
        ))
        .merge(probes);
    // Of listeners other than its own, axum knows the clients' addresses only behind `tap_io`.
    let listener = listener.tap_io(|_| {});
    let server = axum::serve(
        listener,
        router.into_make_service_with_connect_info::<SocketAddr>(),
    );
    Ok(async { drop(server.await) })
}

async fn ask<T: Serialize + Send + 'static>(
    State(api): Shared,
    question: impl AsyncFnOnce(Rc<Broker>) -> Result<T, RequestError> + Send + 'static,
) -> Response {
    match api.broker.call(question).await {
        Ok(answer) => Json(answer).into_response(),
        Err(RequestError { kind, message }) => {
            let status = match kind {
                ErrorKind::Invalid | ErrorKind::IllegalMessage => StatusCode::BAD_REQUEST,
                ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            };
            failure(status, &message)
        }
    }
}

/// No body at all is taken as `{}`.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, RequestError> {
    let body = if body.is_empty() { b"{}" } else { body };
    serde_json::from_slice(body)
        .map_err(|error| RequestError::invalid(format!("the request's JSON is wrong: {error}")))
}

fn failure(status: StatusCode, error: &str) -> Response {
    (
        status,
        Json(Failure {
            error: error.to_owned(),
        }),
    )
        .into_response()
}
