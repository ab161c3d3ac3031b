//! A blocking socket, for tests that must decide each byte and its order, or leave answers unread.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use ullage_protocol::client::{Request, Response};
use ullage_protocol::{Form, Frame, Header};

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Wire(TcpStream);

impl Wire {
    pub(crate) fn connect(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        socket.set_write_timeout(Some(WAIT_TIMEOUT)).unwrap();
        Self(socket)
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    pub(crate) fn ask(&mut self, request: &Request, opaque: i32) -> io::Result<()> {
        self.write(&request.encode(Form::Json, opaque, false).unwrap())
    }

    /// The next frame, or `None` once the broker has hung up.
    pub(crate) fn next(&mut self) -> Option<Response> {
        let mut bytes = vec![0; 4];
        self.fill(&mut bytes)?;
        let length = u32::from_be_bytes(*bytes.first_chunk().unwrap());
        bytes.resize(4 + length as usize, 0);
        self.fill(&mut bytes[4..])?;
        let frame = Frame::parse(&bytes).unwrap().unwrap();
        let header = Header::parse(frame.form, frame.header).unwrap();
        Some(Response {
            header: header.into_owned(),
            body: frame.body.to_vec().into(),
        })
    }

    /// For when nothing else is outstanding.
    pub(crate) fn call(&mut self, request: &Request) -> Option<Response> {
        self.ask(request, 0).ok()?;
        self.next()
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Option<()> {
        let failure = self.0.read_exact(bytes).err().map(|error| error.kind());
        assert_ne!(failure, Some(ErrorKind::WouldBlock), "the broker is silent");
        failure.is_none().then_some(())
    }
}
