//! A connection's TLS once the handshake is over. Like the socket under it, it never waits.

use std::cell::RefCell;
use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::mem::MaybeUninit;

use rustls::ServerConnection;
use tokio::io::Interest;
use tokio::net::TcpStream;

const READ_BYTES: usize = 64 << 10;

pub(crate) struct Session(RefCell<ServerConnection>);

impl Session {
    pub(super) fn new(connection: ServerConnection) -> Self {
        Self(connection.into())
    }

    /// Adds to `input` what has been decrypted. Some may have come with the handshake's last bytes.
    pub(crate) fn take_received(&self, input: &mut Vec<u8>) {
        let mut connection = self.0.borrow_mut();
        let mut reader = connection.reader();
        while let Ok(bytes @ [_, ..]) = reader.fill_buf() {
            input.extend_from_slice(bytes);
            let length = bytes.len();
            reader.consume(length);
        }
    }

    /// Reads the socket once. The end of the stream is an error only at the call after the one
    /// that brought its last bytes.
    pub(crate) fn receive(&self, socket: &TcpStream, input: &mut Vec<u8>) -> io::Result<()> {
        if matches!(self.0.borrow_mut().reader().fill_buf(), Ok([])) {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let buffer = &mut [MaybeUninit::uninit(); READ_BYTES];
        let mut rest: &[u8] = socket.try_io(Interest::READABLE, move || {
            Ok(rustix::io::read(socket, buffer)?.0)
        })?;
        if rest.is_empty() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        while !rest.is_empty() && self.0.borrow_mut().read_tls(&mut rest)? > 0 {
            self.0
                .borrow_mut()
                .process_new_packets()
                .map_err(io::Error::other)?;
            self.take_received(input);
        }
        Ok(())
    }

    /// Takes up to 64 KiB, and only once the socket has all that was taken before.
    pub(crate) fn write(&self, socket: &TcpStream, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.flush(socket)?;
        match self.0.borrow_mut().writer().write_vectored(slices)? {
            0 => Err(ErrorKind::WriteZero.into()),
            taken => Ok(taken),
        }
    }

    pub(crate) fn flush(&self, socket: &TcpStream) -> io::Result<()> {
        let mut connection = self.0.borrow_mut();
        while connection.wants_write() {
            connection.write_tls(&mut Unwaiting(socket))?;
        }
        Ok(())
    }

    /// Tells the peer that nothing was cut off, if the socket has room.
    pub(crate) fn close(&self, socket: &TcpStream) {
        self.0.borrow_mut().send_close_notify();
        let _ = self.flush(socket);
    }
}

struct Unwaiting<'a>(&'a TcpStream);

impl Write for Unwaiting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.try_write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
