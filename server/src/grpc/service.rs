//! Gives each call to the handler of its method. The caller is known before any request is read.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use hyper::body::Incoming;
use ullage_messaging::*;

use super::answer::{Answer, Chunk};
use super::call::Call;
use super::inbound::{Inbound, MAX_REQUEST_BYTES};
use super::link::Link;
use super::session::Sessions;
use super::status::Outcome;
use super::{ack, receive, routes, send, telemetry};
use crate::error::quote;

type Answering = LocalBoxFuture<'static, Answer>;

struct Arrival {
    link: Rc<Link>,
    sessions: Rc<Sessions>,
    request: http::Request<Incoming>,
}

pub(super) fn answer(
    link: &Rc<Link>,
    sessions: &Rc<Sessions>,
    request: http::Request<Incoming>,
) -> Answering {
    let it = Arrival {
        link: Rc::clone(link),
        sessions: Rc::clone(sessions),
        request,
    };
    match it.request.uri().path() {
        SendMessageRequest::PATH => it.handle::<SendMessageRequest>(send::send),
        ReceiveMessageRequest::PATH => it.handle::<ReceiveMessageRequest>(receive::receive),
        AckMessageRequest::PATH => it.unary(ack::ack),
        ChangeInvisibleDurationRequest::PATH => it.unary(ack::change_invisible_duration),
        ForwardMessageToDeadLetterQueueRequest::PATH => it.unary(ack::forward_to_dead_letters),
        EndTransactionRequest::PATH => it.unary(send::end_transaction),
        RecallMessageRequest::PATH => it.unary(send::recall),
        QueryRouteRequest::PATH => it.unary(routes::query_route),
        QueryAssignmentRequest::PATH => it.unary(routes::query_assignment),
        HeartbeatRequest::PATH => it.unary(telemetry::heartbeat),
        NotifyClientTerminationRequest::PATH => it.unary(telemetry::terminate),
        TelemetryCommand::PATH => it.run(TelemetryCommand::NAME, telemetry::open, |_, status| {
            Answer::failure(telemetry::failure(status))
        }),
        path => {
            let status =
                tonic::Status::unimplemented(format!("Ullage does not implement {}", quote(path)));
            Box::pin(std::future::ready(Answer::failure(status)))
        }
    }
}

impl Arrival {
    /// Handles a method that has one request and one answer.
    fn unary<M: Method>(
        self,
        handler: impl AsyncFnOnce(&Call, M) -> Outcome<M::Response> + 'static,
    ) -> Answering {
        self.handle::<M>(async |call, inbound| {
            let arrived = inbound.only(MAX_REQUEST_BYTES).await?;
            let response = handler(&call, arrived.decode()?).await?;
            Ok(Answer::one(Chunk::of(&call.link, &response)))
        })
    }

    fn handle<M: Method>(
        self,
        handler: impl AsyncFnOnce(Call, Inbound) -> Outcome<Answer> + 'static,
    ) -> Answering {
        self.run(M::NAME, handler, |link, status| {
            Answer::one(Chunk::of(link, &M::answer(status)))
        })
    }

    fn run(
        self,
        request_name: &str,
        handler: impl AsyncFnOnce(Call, Inbound) -> Outcome<Answer> + 'static,
        refuse: fn(&Rc<Link>, Status) -> Answer,
    ) -> Answering {
        let Self {
            link,
            sessions,
            request,
        } = self;
        let (head, body) = request.into_parts();
        // An answer with a body would wait for the client to read it, and so take a place itself.
        let Some(open) = link.open_call() else {
            let why =
                "the broker has too many open calls; wait for some answers, or raise memoryBudget";
            return Box::pin(std::future::ready(Answer::failure(
                tonic::Status::resource_exhausted(why),
            )));
        };
        let call = Call::authenticate(&link, sessions, (request_name, head.headers));
        Box::pin(async move {
            let outcome = match call {
                Ok(call) => {
                    link.catch_up().await;
                    handler(call, Inbound::new(&link, body)).await
                }
                Err(status) => Err(status),
            };
            let mut answer = outcome.unwrap_or_else(|status| refuse(&link, status));
            answer.call = Some(open);
            answer
        })
    }
}
