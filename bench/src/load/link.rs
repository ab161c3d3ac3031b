//! One socket of a load, with its buffers.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use ullage_protocol::{Frame, Header};

use super::{Answer, Pending};

/// Requests are gathered up to this: enough to repay a system call, and still in the CPU's cache.
const WRITE_BYTES: usize = 128 << 10;
/// The input buffer starts at this, and doubles whenever one frame fills it.
const READ_BYTES: usize = 64 << 10;
/// Up to this it also doubles when several frames fill it, so that pulls take fewer reads.
const BULK_READ_BYTES: usize = 256 << 10;

/// One connection under load, with a fixed number of slots for requests in flight.
pub(crate) struct Link {
    address: String,
    stream: TcpStream,
    output: Vec<u8>,
    written: usize,
    /// The output was full at the last flush, so a workload may have more for it.
    was_full: bool,
    input: Vec<u8>,
    filled: usize,
    slots: Vec<Option<Pending>>,
    free_slots: Vec<usize>,
    /// When the broker last answered, or last owed nothing.
    quiet_since: Instant,
}

impl Link {
    /// A request's opaque is this plus its slot, which in JSON is always ten digits long.
    pub(crate) const FIRST_OPAQUE: i32 = 1_000_000_000;

    pub(crate) fn connect(address: &str, in_flight: usize) -> Result<Self> {
        let stream = TcpStream::connect(address)
            .with_context(|| format!("cannot connect to the broker at {address:?}"))?;
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        Ok(Self {
            address: address.into(),
            stream,
            output: Vec::new(),
            written: 0,
            was_full: false,
            input: vec![0; READ_BYTES],
            filled: 0,
            slots: vec![None; in_flight],
            free_slots: (0..in_flight).collect(),
            quiet_since: Instant::now(),
        })
    }

    pub(crate) fn has_room(&self) -> bool {
        !self.free_slots.is_empty() && self.output.len() < WRITE_BYTES
    }

    /// Takes a slot for a request, which the caller appends to the buffer under the opaque.
    ///
    /// # Panics
    ///
    /// If every slot is taken.
    pub(crate) fn begin(&mut self, pending: Pending) -> (i32, &mut Vec<u8>) {
        let slot = self.free_slots.pop().expect("a slot is free");
        self.slots[slot] = Some(pending);
        (Self::FIRST_OPAQUE + slot as i32, &mut self.output)
    }

    pub(super) fn address(&self) -> &str {
        &self.address
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.free_slots.len() == self.slots.len()
    }

    /// Says how long the broker has owed answers and given none. Ask at every turn of the loop.
    pub(super) fn silence(&mut self, now: Instant) -> Duration {
        if self.is_idle() {
            self.quiet_since = now;
        }
        now.saturating_duration_since(self.quiet_since)
    }

    pub(super) fn wants_to_write(&self) -> bool {
        self.was_full || !self.output.is_empty()
    }

    /// Writes as much as the socket takes.
    pub(super) fn flush(&mut self) -> Result<()> {
        self.was_full = self.output.len() >= WRITE_BYTES;
        if self.output.is_empty() {
            return Ok(());
        }
        match self.stream.write(&self.output[self.written..]) {
            Ok(count) => self.written += count,
            Err(error) => return self.unless_transient(error),
        }
        if self.written == self.output.len() {
            self.output.clear();
            self.written = 0;
        }
        Ok(())
    }

    /// Reads once, and hands over each answer that is now complete.
    pub(super) fn receive(
        &mut self,
        link: usize,
        mut take: impl FnMut(Answer<'_>) -> Result<()>,
    ) -> Result<()> {
        match self.stream.read(&mut self.input[self.filled..]) {
            Ok(0) => return Err(anyhow!("{:?} closed the connection", self.address)),
            Ok(count) => self.filled += count,
            Err(error) => return self.unless_transient(error),
        }
        let arrived = Instant::now();
        let garbled = || format!("cannot understand {:?}", self.address);
        let mut rest = &self.input[..self.filled];
        while let Some(frame) = Frame::parse(rest).with_context(garbled)? {
            rest = &rest[frame.wire_len()..];
            let header = Header::parse(frame.form, frame.header).with_context(garbled)?;
            if !header.is_response() {
                continue;
            }
            let slot = header.opaque.wrapping_sub(Self::FIRST_OPAQUE) as usize;
            let pending = self.slots.get_mut(slot).and_then(Option::take);
            let pending = pending
                .with_context(|| format!("{:?} answered a request never made", self.address))?;
            self.free_slots.push(slot);
            self.quiet_since = arrived;
            take(Answer {
                header: &header,
                body: frame.body,
                link,
                pending,
                arrived,
            })?;
        }
        let used = self.filled - rest.len();
        if self.filled == self.input.len() && (used == 0 || self.filled < BULK_READ_BYTES) {
            self.input.resize(self.filled * 2, 0);
        }
        if used > 0 {
            self.input.copy_within(used..self.filled, 0);
            self.filled -= used;
        }
        Ok(())
    }

    fn unless_transient(&self, error: io::Error) -> Result<()> {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::Interrupted => Ok(()),
            _ => Err(error).with_context(|| format!("lost the connection to {:?}", self.address)),
        }
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
