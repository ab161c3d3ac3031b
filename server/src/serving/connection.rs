//! One connection to a name server or a voter. It reads a request, answers it, and only then reads
//! the next, so it holds one of each at most.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};
use ullage_protocol::{Frame, Header, WireError};

use super::accepted::Accepted;
use super::answer::Answer;
use super::entrance::{Port, log_closing};
use super::service::{Request, Service};
use super::tls::Session;
use crate::account::log_refusal;
use crate::error::RequestError;

/// This is RocketMQ's limit. Clients ask for their routes every 30 seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// A connection may hold a frame up to this length without counting against [`FrameRoom`].
const SHORT_FRAME_BYTES: usize = 16 << 10;
/// All connections share this much for longer requests, and as much again for longer answers.
const LONG_FRAMES_BYTES: usize = 32 << 20;
/// A frame that is half way holds memory. Whoever waits for it has long given up by this time.
const FRAME_TIMEOUT: Duration = Duration::from_secs(60);
/// Once the room for requests is used up, they finish one at a time, and others wait for each.
const TURN_TIMEOUT: Duration = Duration::from_secs(5);
/// A turn ends sooner if its sender has stalled, so that it costs the others little.
const TURN_SILENCE: Duration = Duration::from_secs(1);

/// The memory for long frames, in bytes.
pub(super) struct FrameRoom {
    requests: Semaphore,
    turn: Mutex<()>,
    answers: Semaphore,
}

impl Default for FrameRoom {
    fn default() -> Self {
        Self {
            requests: Semaphore::new(LONG_FRAMES_BYTES),
            turn: Mutex::new(()),
            answers: Semaphore::new(LONG_FRAMES_BYTES),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum End {
    #[error("{0}")]
    Malformed(#[from] WireError),
    #[error("it was silent for {IDLE_TIMEOUT:?}")]
    Silent,
    #[error("it took too long to send a request or to read an answer")]
    Slow,
    #[error("{0}")]
    Closed(#[from] io::Error),
}

struct Connection<'a, S> {
    server: &'a S,
    room: &'a FrameRoom,
    id: u64,
    from: SocketAddr,
    port: Port,
    stream: Stream,
    /// This has been received and not yet handled.
    input: Vec<u8>,
    was_refused: AtomicBool,
}

struct Stream {
    socket: TcpStream,
    tls: Option<Box<Session>>,
}

pub(super) async fn serve(
    server: &impl Service,
    room: &FrameRoom,
    id: u64,
    (new, port): (Accepted, Port),
) {
    let Some(accepted) = server.guards().entrance.open(new, port).await else {
        return;
    };
    let from = accepted.address;
    let Err(end) = async {
        let mut connection = Connection {
            server,
            room,
            id,
            from,
            port,
            stream: Stream {
                socket: TcpStream::from_std(accepted.socket)?,
                tls: accepted.tls,
            },
            input: accepted.input,
            was_refused: AtomicBool::new(false),
        };
        connection.run().await
    }
    .await;
    match end {
        End::Silent | End::Closed(_) => tracing::debug!("the connection from {from} ended: {end}"),
        _ => log_closing(from, end),
    }
    server.disconnect(id);
}

impl<'a, S: Service> Connection<'a, S> {
    async fn run(&mut self) -> Result<Infallible, End> {
        if let Some(session) = &self.stream.tls {
            session.take_received(&mut self.input);
        }
        loop {
            let held = self.receive_frame().await?;
            let frame = Frame::parse(&self.input)?.expect("it has arrived whole");
            let (answer, length) = (self.answer(frame).await?, frame.wire_len());
            self.input = self.input.split_off(length);
            drop(held);
            if let Some((answer, _held)) = answer {
                let sent = timeout(FRAME_TIMEOUT, self.stream.send(&answer)).await;
                sent.map_err(|_| End::Slow)??;
            }
            // A long run of requests must not keep the other connections waiting.
            tokio::task::yield_now().await;
        }
    }

    /// Returns the room that the frame holds. Only what has really arrived is counted, never the
    /// length that a frame declares.
    async fn receive_frame(&mut self) -> Result<impl Sized + use<'a, S>, End> {
        let room = self.room;
        let mut deadline = Instant::now() + IDLE_TIMEOUT;
        let mut held = room
            .requests
            .try_acquire_many(0)
            .expect("it is never closed");
        let mut turn = None;
        while Frame::parse(&self.input)?.is_none() {
            let is_long = self.input.len() > SHORT_FRAME_BYTES;
            if is_long && turn.is_none() {
                deadline = deadline.min(Instant::now() + FRAME_TIMEOUT);
                let added = (self.input.len() - held.num_permits()) as u32;
                match room.requests.try_acquire_many(added) {
                    Ok(more) => held.merge(more),
                    Err(_) => {
                        let waited = timeout_at(deadline, room.turn.lock()).await;
                        turn = Some(waited.map_err(|_| End::Slow)?);
                        deadline = Instant::now() + TURN_TIMEOUT;
                    }
                }
            }
            let silence = turn.as_ref().map(|_| Instant::now() + TURN_SILENCE);
            let end = silence.map_or(deadline, |silence| silence.min(deadline));
            let received = timeout_at(end, self.stream.receive(&mut self.input)).await;
            received.map_err(|_| if is_long { End::Slow } else { End::Silent })??;
        }
        Ok((held, turn))
    }

    /// Returns the encoded answer, if the frame is to get one, with the room that it holds.
    async fn answer(
        &self,
        frame: Frame<'_>,
    ) -> Result<Option<(Vec<u8>, impl Sized + use<'a, S>)>, WireError> {
        let (header, body) = (&Header::parse(frame.form, frame.header)?, frame.body);
        if header.is_response() {
            return Ok(None);
        }
        let outcome = async {
            let (connection, from) = (self.id, self.from);
            let guards = self.server.guards();
            if let Some(acl) = &guards.acl {
                acl.admit(from, &self.was_refused, header, body)?;
            }
            (guards.entrance).check_request((from, self.port), header.code)?;
            self.server
                .handle(&Request {
                    connection,
                    from,
                    side: self.port.side(),
                    header,
                    body,
                })
                .await
        };
        let outcome = outcome.await;
        if header.is_one_way() {
            if let Err(error) = outcome {
                log_refusal(self.from, &self.was_refused, header.code, &error);
            }
            return Ok(None);
        }
        let encode = |answer: Answer| {
            let mut bytes = Vec::new();
            answer.encode(frame.form, header.opaque, &mut bytes);
            bytes
        };
        let bytes = encode(outcome.unwrap_or_else(Answer::from));
        let counted = bytes.len().saturating_sub(SHORT_FRAME_BYTES) as u32;
        Ok(Some(match self.room.answers.try_acquire_many(counted) {
            Ok(held) => (bytes, Some(held)),
            Err(_) => {
                let remark = "other clients have yet to read their long answers; try again";
                (
                    encode(RequestError::new(crate::error::ErrorKind::Busy, remark).into()),
                    None,
                )
            }
        }))
    }
}

impl Stream {
    /// Reads the socket once, which may add nothing.
    async fn receive(&self, input: &mut Vec<u8>) -> io::Result<()> {
        self.socket.readable().await?;
        let outcome = match &self.tls {
            Some(session) => session.receive(&self.socket, input),
            None => {
                let mut buffer = [0; SHORT_FRAME_BYTES];
                match self.socket.try_read(&mut buffer) {
                    Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
                    read => read.map(|length| input.extend_from_slice(&buffer[..length])),
                }
            }
        };
        match outcome {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
            outcome => outcome,
        }
    }

    async fn send(&self, mut bytes: &[u8]) -> io::Result<()> {
        loop {
            self.socket.writable().await?;
            let written = match &self.tls {
                Some(session) if bytes.is_empty() => session.flush(&self.socket).map(|()| 0),
                Some(session) => session.write(&self.socket, &[io::IoSlice::new(bytes)]),
                None => self.socket.try_write(bytes),
            };
            match written {
                Ok(length) if length == bytes.len() && (self.tls.is_none() || length == 0) => {
                    return Ok(());
                }
                Ok(length) => bytes = &bytes[length..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(session) = &self.tls {
            session.close(&self.socket);
        }
    }
}
