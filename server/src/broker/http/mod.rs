//! The admin API's HTTP server. Its handlers only pass requests to the control state.

mod guard;
mod health;
mod metrics;
mod page;
mod watch;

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
use tokio::net::TcpSocket;
use ullage_protocol::response;

use super::audit::Requester;
use super::control::{self, Control};
use super::node::Node;
use super::refused::Refused;
use crate::admin::{Failure, lag, retention};

const BACKLOG: u32 = 128;

type Shared = State<Arc<Node>>;

pub(super) fn serve(
    socket: TcpSocket,
    node: &Arc<Node>,
) -> io::Result<impl Future<Output = ()> + use<>> {
    let router = Router::new()
        .merge(watch::routes())
        .route(
            lag::LAG,
            get(|node: Shared, uri: Uri| {
                let query = lag::Query::parse(uri.query().unwrap_or_default());
                ask(node, async move |control| {
                    Ok(control.lag(query.map_err(Refused::invalid)?).await)
                })
            }),
        )
        .route(
            retention::STATUS,
            get(|node: Shared| ask(node, async |control| control.retention_status().await)),
        )
        .route(
            retention::PLAN,
            get(|node: Shared| ask(node, async |control| control.retention_plan().await)),
        )
        .route(
            retention::LOSSES,
            get(|node: Shared| ask(node, async |control| Ok(control.retention_losses()))),
        )
        .route(
            retention::RUN,
            post(
                |node: Shared, ConnectInfo(from): ConnectInfo<SocketAddr>, body: Bytes| {
                    let by = Requester::of_admin_api(&node, from);
                    ask(node, async move |control| {
                        control.force_expiry(parse(&body)?, &by).await
                    })
                },
            ),
        )
        .fallback(async || failure(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async || {
            failure(
                StatusCode::METHOD_NOT_ALLOWED,
                "this route takes another method; see the Allow header",
            )
        })
        .layer(middleware::from_fn_with_state(
            Arc::clone(node),
            guard::admit,
        ))
        .route(health::HEALTH, get(health::health))
        .route(health::READINESS, get(health::readiness))
        .with_state(Arc::clone(node));
    // Of listeners other than its own, axum knows the clients' addresses only behind `tap_io`.
    let listener = guard::Bounded::new(socket.listen(BACKLOG)?).tap_io(|_| {});
    let server = axum::serve(
        listener,
        router.into_make_service_with_connect_info::<SocketAddr>(),
    );
    Ok(async { drop(server.await) })
}

async fn ask<T: Serialize + Send + 'static>(
    State(node): Shared,
    question: impl AsyncFnOnce(Rc<Control>) -> Result<T, Refused> + Send + 'static,
) -> Response {
    match control::call(&node, question).await {
        Ok(answer) => Json(answer).into_response(),
        Err(Refused { code, remark }) => {
            let status = match code {
                response::INVALID_PARAMETER | response::MESSAGE_ILLEGAL => StatusCode::BAD_REQUEST,
                response::SERVICE_NOT_AVAILABLE => StatusCode::SERVICE_UNAVAILABLE,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            };
            failure(status, &remark)
        }
    }
}

/// No body at all is taken as `{}`.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refused> {
    let body = if body.is_empty() { b"{}" } else { body };
    serde_json::from_slice(body)
        .map_err(|error| Refused::invalid(format!("the request's JSON is wrong: {error}")))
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
