//! An accepted connection that changes hands: from a shard to a follower's stream, or to another broker.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;

use super::tls::Session;

/// It belongs to no runtime, so any thread can take it.
pub(crate) struct Accepted {
    pub(crate) socket: std::net::TcpStream,
    pub(crate) address: SocketAddr,
    pub(crate) tls: Option<Box<Session>>,
    /// These bytes have been received and not handled.
    pub(crate) input: Vec<u8>,
    /// These must be sent before anything else.
    pub(crate) output: Vec<u8>,
}

/// It reads and writes plain bytes, whether or not the connection has TLS.
pub(crate) struct AcceptedStream {
    socket: TcpStream,
    tls: Option<Box<Session>>,
    input: Vec<u8>,
}

impl Accepted {
    pub(crate) fn new(socket: std::net::TcpStream, address: SocketAddr) -> Self {
        Self {
            socket,
            address,
            tls: None,
            input: Vec::new(),
            output: Vec::new(),
        }
    }

    /// Sends the output, and returns a stream that begins with the input.
    pub(crate) async fn resume(mut self) -> io::Result<AcceptedStream> {
        if let Some(session) = &self.tls {
            session.take_received(&mut self.input);
        }
        let socket = TcpStream::from_std(self.socket)?;
        let mut stream = AcceptedStream {
            socket,
            tls: self.tls,
            input: self.input,
        };
        stream.write_all(&self.output).await?;
        stream.flush().await?;
        Ok(stream)
    }
}

impl AcceptedStream {
    /// `input` was read from it, and is to be read again.
    pub(crate) fn suspend(self, address: SocketAddr, input: Vec<u8>) -> io::Result<Accepted> {
        Ok(Accepted {
            tls: self.tls,
            input: [input, self.input].concat(),
            ..Accepted::new(self.socket.into_std()?, address)
        })
    }

    fn poll_tls_write<T>(
        &self,
        context: &mut Context<'_>,
        write: impl Fn() -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            match write() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    ready!(self.socket.poll_write_ready(context))?
                }
                outcome => return Poll::Ready(outcome),
            }
        }
    }
}

impl AsyncRead for AcceptedStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { socket, tls, input } = self.get_mut();
        while input.is_empty() {
            let Some(session) = tls else {
                return Pin::new(socket).poll_read(context, buffer);
            };
            match session.receive(socket, input) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    ready!(socket.poll_read_ready(context))?
                }
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    return Poll::Ready(Ok(()));
                }
                outcome => outcome?,
            }
        }
        let len = input.len().min(buffer.remaining());
        buffer.put_slice(input.drain(..len).as_slice());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for AcceptedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match &self.tls {
            Some(session) => self.poll_tls_write(context, || {
                session.write(&self.socket, &[io::IoSlice::new(bytes)])
            }),
            None => Pin::new(&mut self.socket).poll_write(context, bytes),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &self.tls {
            Some(session) => self.poll_tls_write(context, || session.flush(&self.socket)),
            None => Poll::Ready(Ok(())),
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(session) = &self.tls {
            session.close(&self.socket);
        }
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
