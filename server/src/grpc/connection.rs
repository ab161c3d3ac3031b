//! The socket driver: speaks HTTP/2 on one connection, and closes it if its client idles or does not read.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::link::Link;
use super::service;
use super::session::Sessions;
use super::socket::Socket;
use crate::serving::accepted::Accepted;

/// A client has at least this long to read an answer.
const PERIOD: Duration = Duration::from_secs(10);
/// A connection with no call for so many periods is closed. Clients send heartbeats far more often.
const MAX_IDLE_PERIODS: usize = 12;
/// A client whose host has vanished is noticed after two of these, and its messages are given back.
const PING_INTERVAL: Duration = Duration::from_secs(20);
/// A client keeps further calls back until some have ended.
const MAX_CALLS: u32 = 4096;
const MAX_METADATA_BYTES: u32 = 8 << 10;
const STREAM_WINDOW_BYTES: u32 = 128 << 10;
/// The requests that wait for memory must leave some of this to those that have it.
const CONNECTION_WINDOW_BYTES: u32 = 8 << 20;

#[derive(Debug, thiserror::Error)]
enum End {
    #[error("it has made no call for two minutes")]
    Idle,
    #[error("it has left an answer unread for {PERIOD:?}")]
    NotReading,
    #[error("{0}")]
    Http(#[from] hyper::Error),
    #[error("{0}")]
    Closed(#[from] io::Error),
}

pub(super) async fn serve(link: Rc<Link>, accepted: Accepted) {
    let (sessions, address) = (Rc::<Sessions>::default(), link.peer.address);
    match run(&link, &sessions, accepted).await {
        Ok(()) => {}
        Err(end @ End::NotReading) => {
            tracing::warn!("closing the gRPC connection from {address}: {end}")
        }
        Err(end) => tracing::debug!("the gRPC connection from {address} ended: {end}"),
    }
    link.peer.closed.store(true, Relaxed);
    link.context().counters.connections.fetch_sub(1, Relaxed);
    sessions.end(&link, |_| true);
}

async fn run(link: &Rc<Link>, sessions: &Rc<Sessions>, accepted: Accepted) -> Result<(), End> {
    let mut is_stopping = link.front_end.is_stopping.subscribe();
    let mut stop = pin!(is_stopping.wait_for(|&it| it).map(drop).fuse());
    let opening = timeout(PERIOD * MAX_IDLE_PERIODS as u32, accepted.resume());
    let stream = tokio::select! {
        opened = opening => opened.map_err(|_| End::Idle)??,
        () = &mut stop => return Ok(()),
    };
    let socket = Socket::new(stream);
    let service = service_fn(|request| {
        service::answer(link, sessions, request).map(|it| Ok::<_, Infallible>(it.into_response()))
    });
    let connection = Builder::new(OnThisThread)
        .timer(TokioTimer::new())
        .auto_date_header(false)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_INTERVAL)
        .max_concurrent_streams(MAX_CALLS)
        // Calls that time out together are cancelled together, which is no flood.
        .max_pending_accept_reset_streams(MAX_CALLS as usize / 4)
        .max_header_list_size(MAX_METADATA_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .serve_connection(TokioIo::new(socket.clone()), service);
    let (mut connection, mut period) = (pin!(connection), pin!(sleep(PERIOD)));
    loop {
        let speaking = poll_fn(|context| match connection.as_mut().poll(context) {
            Poll::Ready(outcome) => Poll::Ready(outcome.map_err(End::Http)),
            Poll::Pending => match socket.poll_send(context) {
                Poll::Ready(Err(error)) => Poll::Ready(Err(error.into())),
                _ => Poll::Pending,
            },
        });
        tokio::select! {
            biased;
            () = &mut stop => {
                link.note_stop();
                connection.as_mut().graceful_shutdown();
            }
            () = &mut period => {
                if !link.end_period() {
                    return Err(End::NotReading);
                }
                if link.idle_periods() > MAX_IDLE_PERIODS {
                    return Err(End::Idle);
                }
                sessions.end(link, |session| session.is_silent());
                period.set(sleep(PERIOD));
            }
            outcome = speaking => return outcome,
        }
    }
}

#[derive(Clone, Copy)]
struct OnThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, call: F) {
        spawn_local(call);
    }
}
