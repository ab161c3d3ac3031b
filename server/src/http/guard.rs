//! Who may use the admin API, and how many at once.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, Sleep};

use super::failure;
use crate::config::Settings;
use crate::serving::accepted::{Accepted, AcceptedStream};
use crate::serving::entrance::{Directions, Entrance, Port};

const MAX_CONNECTIONS: usize = 64;
/// A connection that is sent nothing for this long gives up its place.
const IDLE_LIMIT: Duration = Duration::from_secs(120);

/// With no token the API is on loopback, where the danger is a web page in the operator's browser:
/// it can send requests here, also under a name of its own that it points at 127.0.0.1.
pub(super) async fn admit(
    State(settings): State<Arc<Settings>>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let text = |name| {
        headers
            .get(name)
            .map(|value| value.to_str().unwrap_or_default())
    };
    let host = text(header::HOST).unwrap_or("localhost");
    if text(header::ORIGIN)
        .is_some_and(|origin| origin.split_once("://").map(|(_, rest)| rest) != Some(host))
    {
        return failure(
            StatusCode::FORBIDDEN,
            "pages of another origin may not use the admin API",
        );
    }
    match &settings.admin_token {
        Some(token) => {
            let given =
                text(header::AUTHORIZATION).and_then(|value| token_in(value, request.method()));
            if !bool::from(given.unwrap_or_default().ct_eq(token.reveal().as_bytes())) {
                let cure = "the token is missing or wrong; send adminToken as `Authorization: Bearer …`, or in a browser as the password";
                let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="Ullage""#)];
                return (challenge, failure(StatusCode::UNAUTHORIZED, cure)).into_response();
            }
        }
        None if !is_local_name(host) => {
            return failure(
                StatusCode::FORBIDDEN,
                "address the admin API as localhost or by IP address, or set adminToken",
            );
        }
        // Whoever is kept from the broker's port must not delete its messages from here.
        None if !request.method().is_safe() && settings.security.keeps_strangers_out() => {
            return failure(
                StatusCode::FORBIDDEN,
                "this broker checks its clients, so a change needs a token too; set adminToken",
            );
        }
        None => {}
    }
    next.run(request).await
}

/// A browser sends its password with every request, whoever caused it, so that can only read.
fn token_in(authorization: &str, method: &Method) -> Option<Vec<u8>> {
    match authorization.split_once(' ')? {
        ("Bearer", token) => Some(token.into()),
        _ if method.is_safe() => Some(basic_login(authorization)?.1.into()),
        _ => None,
    }
}

/// Returns the name and the password.
pub(super) fn basic_login(authorization: &str) -> Option<(String, String)> {
    let pair = BASE64_STANDARD
        .decode(authorization.strip_prefix("Basic ")?)
        .ok()?;
    let pair = String::from_utf8_lossy(&pair);
    let (name, password) = pair.split_once(':')?;
    Some((name.to_owned(), password.to_owned()))
}

fn is_local_name(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}

/// When the last place is taken, the oldest connection is closed, so that silent ones cannot keep
/// a health check out. Further connections wait in the kernel's queue meanwhile.
pub(super) struct Bounded {
    listener: TcpListener,
    places: Arc<Semaphore>,
    entrance: Entrance,
    /// A connection ends when its sender is dropped. The oldest comes first.
    open: VecDeque<oneshot::Sender<()>>,
    /// Each of these holds a place while it waits for its first bytes.
    opening: JoinSet<Option<(Admitted, SocketAddr)>>,
}

pub(super) struct Admitted {
    socket: AcceptedStream,
    idle: Pin<Box<Sleep>>,
    evicted: Option<oneshot::Receiver<()>>,
    _place: OwnedSemaphorePermit,
}

impl Bounded {
    pub(super) fn new(listener: TcpListener, settings: &Settings) -> Self {
        Self {
            listener,
            places: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            entrance: Entrance::new(&settings.security, Directions::of_broker(settings), None),
            open: VecDeque::new(),
            opening: JoinSet::new(),
        }
    }
}

impl Listener for Bounded {
    type Io = Admitted;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Admitted, SocketAddr) {
        loop {
            let arrival = async {
                let place = Arc::clone(&self.places).acquire_owned().await;
                let place = place.expect("it is never closed");
                (Listener::accept(&mut self.listener).await, place)
            };
            let ((socket, from), _place) = tokio::select! {
                arrival = arrival => arrival,
                Some(opened) = self.opening.join_next() => match opened {
                    Ok(Some(admitted)) => return admitted,
                    _ => continue,
                },
            };
            self.open.retain(|it| !it.is_closed());
            if self.open.len() + 1 == MAX_CONNECTIONS {
                self.open.pop_front();
            }
            let (entrance, (sender, mut evicted)) = (self.entrance.clone(), oneshot::channel());
            self.open.push_back(sender);
            self.opening.spawn(async move {
                let from = SocketAddr::new(from.ip().to_canonical(), from.port());
                let new = Accepted::new(socket.into_std().ok()?, from);
                let open = async {
                    let accepted = entrance.open(new, Port::Admin).await?;
                    Some((accepted.address, accepted.resume().await.ok()?))
                };
                let (from, socket) = tokio::select! {
                    opened = open => opened?,
                    _ = &mut evicted => return None,
                };
                let admitted = Admitted {
                    socket,
                    idle: Box::pin(tokio::time::sleep(IDLE_LIMIT)),
                    evicted: Some(evicted),
                    _place,
                };
                Some((admitted, from))
            });
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

impl Admitted {
    fn unless_idle<T>(
        &mut self,
        context: &mut Context<'_>,
        poll: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        self.evicted
            .take_if(|it| Pin::new(it).poll(context).is_ready());
        match poll {
            _ if self.evicted.is_none() => {
                Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()))
            }
            Poll::Pending => self
                .idle
                .as_mut()
                .poll(context)
                .map(|()| Err(io::ErrorKind::TimedOut.into())),
            ready => ready,
        }
    }
}

impl AsyncRead for Admitted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.socket).poll_read(context, buffer);
        self.unless_idle(context, poll)
    }
}

impl AsyncWrite for Admitted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.socket).poll_write(context, bytes);
        if poll.is_ready() {
            self.idle.as_mut().reset(Instant::now() + IDLE_LIMIT);
        }
        self.unless_idle(context, poll)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
