use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::exchange::{DEFAULT_TIMEOUT, within_limits};
use super::{BrokerRequest, ClientError, Request, Response};
use crate::signature::Credentials;
use crate::{Form, Frame, FrameWriter, Header, WireError};

/// Further calls wait their turn, within their timeouts.
const MAX_CALLS: usize = 16_384;
/// Further frames wait, as above.
const MAX_UNWRITTEN_FRAMES: usize = 256;
/// Further requests are dropped, so that a client that never asks for them still gets answers.
const MAX_BROKER_REQUESTS: usize = 64;
const READ_BYTES: usize = 64 << 10;

/// One TCP connection, on which any number of calls may be in flight.
///
/// Requests are written in the order in which their futures are first polled. Share it in an
/// `Arc`; dropping it closes the socket.
#[derive(Debug)]
pub struct Connection {
    address: String,
    form: Form,
    credentials: Option<Credentials>,
    next_opaque: AtomicI32,
    turns: Semaphore,
    calls: Arc<Calls>,
    frames: mpsc::Sender<Outgoing>,
    broker_requests: tokio::sync::Mutex<mpsc::Receiver<BrokerRequest>>,
    driver: JoinHandle<()>,
}

impl Connection {
    /// Connects to `host:port`, given as text or as a socket address. Headers are JSON.
    pub async fn connect(address: impl ToString) -> Result<Self, ClientError> {
        let address = address.to_string();
        let connecting = async {
            let socket = TcpStream::connect(address.as_str()).await?;
            socket.set_nodelay(true).map(|()| socket)
        };
        Self::connect_through(address.clone(), connecting).await
    }

    /// The same, over the stream that `connecting` opens, which may have a layer such as TLS.
    pub async fn connect_through<S: AsyncRead + AsyncWrite + Send + 'static>(
        address: String,
        connecting: impl Future<Output = io::Result<S>>,
    ) -> Result<Self, ClientError> {
        let connected = timeout(DEFAULT_TIMEOUT, connecting)
            .await
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        let (input, output) = match connected {
            Ok(stream) => tokio::io::split(stream),
            Err(cause) => return Err(ClientError::Connect { address, cause }),
        };

        let calls = Arc::new(Calls::default());
        let (frames, mut unwritten) = mpsc::channel(MAX_UNWRITTEN_FRAMES);
        let (inbox, broker_requests) = mpsc::channel(MAX_BROKER_REQUESTS);
        let driver = tokio::spawn({
            let calls = Arc::clone(&calls);
            async move {
                let outcome = tokio::select! {
                    outcome = read_frames(input, &calls, &inbox) => outcome,
                    outcome = write_frames(output, &mut unwritten) => outcome,
                };
                calls.close(outcome.map_or_else(
                    |error| error.to_string(),
                    |()| "the server closed it".into(),
                ));
            }
        });
        Ok(Self {
            address,
            form: Form::Json,
            credentials: None,
            next_opaque: AtomicI32::new(0),
            turns: Semaphore::new(MAX_CALLS),
            calls,
            frames,
            broker_requests: broker_requests.into(),
            driver,
        })
    }

    /// Writes headers in `form` from now on.
    #[must_use]
    pub fn with_form(mut self, form: Form) -> Self {
        self.form = form;
        self
    }

    /// Signs every request from now on, or none.
    #[must_use]
    pub fn with_credentials(mut self, credentials: Option<Credentials>) -> Self {
        self.credentials = credentials;
        self
    }

    /// Sends a request and waits for its response. A refusal is a response too: see
    /// [`Response::success`].
    pub async fn call(&self, request: Request) -> Result<Response, ClientError> {
        let opaque = self.next_opaque.fetch_add(1, Ordering::Relaxed);
        let (limit, frame) = (request.timeout, self.encode(request, opaque, false)?);
        self.within(limit, async {
            let _turn = self.turns.acquire().await.ok()?;
            let (answer, answered) = oneshot::channel();
            let _waiting = self.calls.wait_for(opaque, answer);
            self.write(frame).await?;
            answered.await.ok()
        })
        .await
    }

    /// Sends a request that asks for no response, and waits until the kernel has it.
    pub async fn call_one_way(&self, request: Request) -> Result<(), ClientError> {
        let opaque = self.next_opaque.fetch_add(1, Ordering::Relaxed);
        let (limit, frame) = (request.timeout, self.encode(request, opaque, true)?);
        self.within(limit, self.write(frame)).await
    }

    /// The next request from the broker, or `None` once the connection has ended.
    ///
    /// Up to 64 are kept until they are asked for; later ones are dropped.
    pub async fn next_request(&self) -> Option<BrokerRequest> {
        self.broker_requests.lock().await.recv().await
    }

    /// Answers a request from [`next_request`](Self::next_request).
    pub async fn respond(
        &self,
        request: &BrokerRequest,
        code: i32,
        body: &[u8],
    ) -> Result<(), ClientError> {
        let mut frame = Vec::new();
        FrameWriter::response(&mut frame, self.form, code, request.header.opaque, None)
            .finish(body);
        let frame = within_limits(frame)?;
        self.within(DEFAULT_TIMEOUT, self.write(frame)).await
    }

    fn encode(
        &self,
        mut request: Request,
        opaque: i32,
        one_way: bool,
    ) -> Result<Vec<u8>, WireError> {
        if let Some(credentials) = &self.credentials {
            request = request.signed(credentials);
        }
        request.encode(self.form, opaque, one_way)
    }

    async fn write(&self, frame: Vec<u8>) -> Option<()> {
        let (written, done) = oneshot::channel();
        self.frames.send(Outgoing { frame, written }).await.ok()?;
        done.await.ok()
    }

    /// Runs `step`, whose `None` means that the connection has ended.
    async fn within<T>(
        &self,
        limit: Duration,
        step: impl Future<Output = Option<T>>,
    ) -> Result<T, ClientError> {
        match timeout(limit, step).await {
            Ok(Some(value)) => Ok(value),
            Ok(None) => {
                // The driver records its reason before it lets go of this channel.
                self.frames.closed().await;
                Err(ClientError::Closed {
                    address: self.address.clone(),
                    reason: self.calls.lock().end_reason.clone(),
                })
            }
            Err(_) => Err(ClientError::Timeout {
                address: self.address.clone(),
                timeout: limit,
            }),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// A frame for the driver to write. A caller that wrote it itself could be cancelled half way.
struct Outgoing {
    frame: Vec<u8>,
    written: oneshot::Sender<()>,
}

/// The calls that await a response.
#[derive(Debug, Default)]
struct Calls(Mutex<CallTable>);

#[derive(Debug, Default)]
struct CallTable {
    by_opaque: HashMap<i32, oneshot::Sender<Response>>,
    end_reason: String,
}

impl Calls {
    fn lock(&self) -> MutexGuard<'_, CallTable> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_for(&self, opaque: i32, answer: oneshot::Sender<Response>) -> Waiting<'_> {
        self.lock().by_opaque.insert(opaque, answer);
        Waiting {
            calls: self,
            opaque,
        }
    }

    fn answer(&self, response: Response) {
        // A call that has timed out is no longer here.
        if let Some(answer) = self.lock().by_opaque.remove(&response.header.opaque) {
            let _ = answer.send(response);
        }
    }

    fn close(&self, reason: String) {
        let mut table = self.lock();
        table.end_reason = reason;
        table.by_opaque.clear();
    }
}

/// Takes a call out of the table however it ends.
struct Waiting<'a> {
    calls: &'a Calls,
    opaque: i32,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.calls.lock().by_opaque.remove(&self.opaque);
    }
}

async fn read_frames(
    mut input: impl AsyncRead + Unpin,
    calls: &Calls,
    inbox: &mpsc::Sender<BrokerRequest>,
) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    loop {
        while let Some(frame) = Frame::parse(&buffer).map_err(io::Error::other)? {
            let header = Header::parse(frame.form, frame.header).map_err(io::Error::other)?;
            let header = header.into_owned();
            let (end, body_bytes) = (frame.wire_len(), frame.body.len());
            let body = buffer.split_to(end).freeze().slice(end - body_bytes..);
            if header.is_response() {
                calls.answer(Response { header, body });
            } else {
                let _ = inbox.try_send(BrokerRequest { header, body });
            }
        }
        if buffer.capacity() - buffer.len() < READ_BYTES / 8 {
            buffer.reserve(READ_BYTES);
        }
        if input.read_buf(&mut buffer).await? == 0 {
            return Ok(());
        }
    }
}

async fn write_frames(
    mut output: impl AsyncWrite + Unpin,
    unwritten: &mut mpsc::Receiver<Outgoing>,
) -> io::Result<()> {
    while let Some(Outgoing { frame, written }) = unwritten.recv().await {
        output.write_all(&frame).await?;
        output.flush().await?;
        let _ = written.send(());
    }
    Ok(())
}
