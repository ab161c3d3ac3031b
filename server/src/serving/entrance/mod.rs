//! What every new connection goes through before a front end gets it: a balancer's PROXY header, the
//! TLS handshake, and a look at which protocol it speaks.

mod directions;
mod proxy;
mod refusals;
mod wrong_port;

pub(crate) use directions::{Directions, Port, Side};
pub(crate) use refusals::log_closing;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::accepted::Accepted;
use super::tls::{self, Tls};
use crate::account::Pattern;
use crate::config::Security;
use crate::error::{self, RequestError};
use directions::{Protocol, Start};

/// This is RocketMQ's limit for a silent connection.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);

/// Clones share their directions.
#[derive(Clone)]
pub(crate) struct Entrance {
    balancers: Arc<[Pattern]>,
    tls: Option<Tls>,
    directions: Arc<ArcSwap<Directions>>,
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(
        "it sent a PROXY header, and is not in proxyProtocolFrom; list it there if it is your balancer"
    )]
    Unlisted,
    #[error("its PROXY header is malformed; check that the balancer sends version 1 or 2, for TCP")]
    BadHeader,
    #[error(
        "it sent a PROXY header behind another, or inside TLS; have the last balancer alone send one, as its first bytes"
    )]
    LateHeader,
    #[error("{0}")]
    Tls(#[from] tls::Unwelcome),
    #[error("{0}")]
    Closed(#[from] io::Error),
}

impl Entrance {
    pub(crate) fn new(security: &Security, directions: Directions, tls: Option<Tls>) -> Self {
        Self {
            balancers: Arc::clone(&security.balancers),
            tls,
            directions: Arc::new(ArcSwap::from_pointee(directions)),
        }
    }

    /// A port that was taken may have been given up since the settings were read.
    pub(crate) fn set_directions(&self, directions: Directions) {
        self.directions.store(Arc::new(directions));
    }

    /// Returns the connection with its real client's address. One that is not for this port is
    /// told so, logged and closed.
    pub(crate) async fn open(&self, new: Accepted, port: Port) -> Option<Accepted> {
        let mut from = new.address;
        // Without the box, each connection's task would keep this much memory for its life.
        let reading = Box::pin(self.read_start(new.socket, &mut from));
        let (accepted, protocol) = match timeout(SILENCE_LIMIT, reading).await {
            Ok(Ok(read)) => read,
            Ok(Err(Refusal::Closed(_))) | Err(_) => {
                tracing::debug!("the connection from {from} ended before its first request");
                return None;
            }
            Ok(Err(refusal)) => {
                log_closing(from, refusal);
                return None;
            }
        };
        let lacks_tls = accepted.tls.is_none() && self.tls.as_ref().is_some_and(Tls::is_enforced);
        let advice = match protocol.filter(|&it| it != port.protocol()) {
            Some(other) => self.directions.load().for_protocol(other, port),
            None if lacks_tls => format!(
                "this client does not use TLS, and on {port} tls.server.mode is enforcing; turn TLS on in the client"
            ),
            None => return Some(accepted),
        };
        log_closing(from, &advice);
        Box::pin(wrong_port::tell(accepted, protocol?, advice)).await;
        None
    }

    /// Refuses a remoting request that another kind of server answers, and says which.
    pub(crate) fn check_request(
        &self,
        (from, port): (SocketAddr, Port),
        code: i32,
    ) -> Result<(), RequestError> {
        let Some(advice) = self.directions.load().for_request(code, port) else {
            return Ok(());
        };
        refusals::log(format_args!("refusing a request from {from}: {advice}"));
        Err(RequestError::new(error::ErrorKind::Unsupported, advice))
    }

    /// Bytes that begin no known protocol are left to the port's own parser.
    async fn read_start(
        &self,
        socket: std::net::TcpStream,
        from: &mut SocketAddr,
    ) -> Result<(Accepted, Option<Protocol>), Refusal> {
        let mut socket = TcpStream::from_std(socket)?;
        let mut start = read_unless_tls(&mut socket).await?;
        if let Some(start_of_header) = start.filter(proxy::begins) {
            if !self.balancers.iter().any(|it| it.matches(from.ip())) {
                return Err(Refusal::Unlisted);
            }
            match proxy::read(start_of_header, &mut socket).await {
                Ok(client) => *from = client.unwrap_or(*from),
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    return Err(Refusal::BadHeader);
                }
                Err(error) => return Err(error.into()),
            }
            start = read_unless_tls(&mut socket).await?;
        }
        let mut accepted = Accepted::new(socket.into_std()?, *from);
        let start = match (start, &self.tls) {
            (None, None) => return Ok((accepted, Some(Protocol::Tls))),
            (None, Some(tls)) => {
                let (socket, session) = tls.accept(accepted.socket).await?;
                (accepted.socket, accepted.tls) = (socket, Some(session));
                let (mut stream, mut start) = (accepted.resume().await?, Start::default());
                stream.read_exact(&mut start).await?;
                accepted = stream.suspend(*from, start.into())?;
                start
            }
            (Some(start), _) => {
                accepted.input = start.into();
                start
            }
        };
        match proxy::begins(&start) {
            true => Err(Refusal::LateHeader),
            false => Ok((accepted, Protocol::of(&start))),
        }
    }
}

/// A handshake has to find its first bytes in the socket.
async fn read_unless_tls(socket: &mut TcpStream) -> io::Result<Option<Start>> {
    let mut start = Start::default();
    if socket.peek(&mut start).await? > 0 && start[0] == tls::HANDSHAKE_BYTE {
        return Ok(None);
    }
    socket.read_exact(&mut start).await?;
    Ok(Some(start))
}
