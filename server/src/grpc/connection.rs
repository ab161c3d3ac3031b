//! The socket driver: speaks HTTP/2 on one connection, and closes it if its client idles or does not read.

use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::link::Link;
use super::service;
use super::session::Sessions;
use crate::serving::accepted::{Accepted, AcceptedStream};
use crate::serving::tls::Unwelcome;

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
/// After reading this much, a connection lets its calls and the other connections run.
const TURN_BYTES: usize = 128 << 10;

#[derive(Debug, thiserror::Error)]
enum End {
    #[error("{0}")]
    Unwelcome(#[from] Unwelcome),
    #[error("it has made no call for two minutes")]
    Idle,
    #[error("it has left an answer unread for {PERIOD:?}")]
    NotReading,
    #[error("{0}")]
    Http(#[from] hyper::Error),
    #[error("{0}")]
    Closed(#[from] io::Error),
}

pub(super) async fn serve(link: Rc<Link>, accepted: Accepted, is_new: bool) {
    let (sessions, address) = (Rc::<Sessions>::default(), link.peer.address);
    match run(&link, &sessions, accepted, is_new).await {
        Ok(()) => {}
        Err(end @ (End::Unwelcome(_) | End::NotReading)) => {
            tracing::warn!("closing the gRPC connection from {address}: {end}")
        }
        Err(end) => tracing::debug!("the gRPC connection from {address} ended: {end}"),
    }
    link.peer.closed.store(true, Relaxed);
    link.context().counters.connections.fetch_sub(1, Relaxed);
    sessions.end(&link, |_| true);
}

async fn run(
    link: &Rc<Link>,
    sessions: &Rc<Sessions>,
    accepted: Accepted,
    is_new: bool,
) -> Result<(), End> {
    let mut is_stopping = link.front_end.is_stopping.subscribe();
    let mut stop = pin!(is_stopping.wait_for(|&it| it).map(drop).fuse());
    let opening = timeout(
        PERIOD * MAX_IDLE_PERIODS as u32,
        open(link, accepted, is_new),
    );
    let stream = tokio::select! {
        opened = opening => opened.map_err(|_| End::Idle)??,
        () = &mut stop => return Ok(()),
    };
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
        .serve_connection(
            TokioIo::new(InTurns {
                stream,
                read_bytes: 0,
            }),
            service,
        );
    let (mut connection, mut period) = (pin!(connection), pin!(sleep(PERIOD)));
    loop {
        tokio::select! {
            biased;
            outcome = &mut connection => return Ok(outcome?),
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
        }
    }
}

async fn open(link: &Link, accepted: Accepted, is_new: bool) -> Result<AcceptedStream, End> {
    let accepted = match is_new {
        true => {
            (link.front_end.guards)
                .open(accepted.socket, accepted.address)
                .await?
        }
        false => accepted,
    };
    Ok(accepted.resume().await?)
}

#[derive(Clone, Copy)]
struct OnThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, call: F) {
        spawn_local(call);
    }
}

/// HTTP/2 reads for as long as there are bytes, and keeps them until their calls run.
struct InTurns {
    stream: AcceptedStream,
    read_bytes: usize,
}

impl AsyncRead for InTurns {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (read_bytes, before) = (std::mem::take(&mut self.read_bytes), buffer.filled().len());
        if read_bytes >= TURN_BYTES {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.read_bytes = read_bytes + buffer.filled().len() - before;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for InTurns {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
