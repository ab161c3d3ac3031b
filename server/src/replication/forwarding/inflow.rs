//! Reads frames' headers, and passes their bodies on as they come, so that a long one costs no memory.

use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use ullage_protocol::request::HEART_BEAT;
use ullage_protocol::{Header, MAX_HEADER_BYTES, Prefix};

const READ_BYTES: usize = 32 << 10;
const ROOM_BYTES: usize = 64 << 20;

/// The memory that all forwarded connections share, beyond one read each.
#[derive(Clone)]
pub(crate) struct Room(Arc<Semaphore>);

/// What is known of a frame once its header has arrived.
pub(super) struct Head {
    pub(super) prefix: Prefix,
    pub(super) code: i32,
    pub(super) opaque: i32,
    pub(super) is_response: bool,
    pub(super) is_one_way: bool,
}

/// Any of its calls may be dropped, and made again.
pub(super) struct Inflow {
    pub(super) buffer: BytesMut,
    /// So much of the frame under way has yet to be passed on.
    pub(super) rest: usize,
    /// It was closed, or has sent something that cannot be taken.
    pub(super) has_ended: bool,
    room: Room,
    long_header: Option<OwnedSemaphorePermit>,
}

impl Default for Room {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(ROOM_BYTES)))
    }
}

impl Room {
    pub(super) fn take(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.0)
            .try_acquire_many_owned(bytes as u32)
            .ok()
    }
}

impl Head {
    pub(super) fn parse(bytes: &[u8]) -> anyhow::Result<Option<Self>> {
        let Some(prefix) = Prefix::parse(bytes)? else {
            return Ok(None);
        };
        let header = prefix
            .header(bytes)
            .map(|it| Header::parse(prefix.form, it));
        Ok(header.transpose()?.map(|header| Self {
            prefix,
            code: header.code,
            opaque: header.opaque,
            is_response: header.is_response(),
            is_one_way: header.is_one_way(),
        }))
    }
}

impl Inflow {
    pub(super) fn new(room: &Room) -> Self {
        Self {
            buffer: BytesMut::new(),
            rest: 0,
            has_ended: false,
            room: room.clone(),
            long_header: None,
        }
    }

    pub(super) async fn head(
        &mut self,
        from: &mut (impl AsyncRead + Unpin),
    ) -> anyhow::Result<Head> {
        let head = async {
            loop {
                // A heartbeat can be kept for the next leader only if all of it is at hand.
                if let Some(head) = Head::parse(&self.buffer)?
                    && (head.code != HEART_BEAT
                        || self.buffer.len() >= head.prefix.frame_bytes.min(READ_BYTES))
                {
                    return anyhow::Ok(head);
                }
                if self.buffer.len() >= READ_BYTES && self.long_header.is_none() {
                    let room = self.room.take(MAX_HEADER_BYTES);
                    self.long_header = Some(room.context("too many long headers are arriving")?);
                }
                self.fill(from).await?;
            }
        };
        head.await.inspect_err(|_| self.has_ended = true)
    }

    pub(super) async fn pass(
        &mut self,
        from: &mut (impl AsyncRead + Unpin),
        to: &mut (impl AsyncWrite + Unpin),
    ) -> anyhow::Result<()> {
        while self.rest > 0 {
            if self.buffer.is_empty() {
                self.fill(from)
                    .await
                    .inspect_err(|_| self.has_ended = true)?;
            }
            let written = to
                .write(&self.buffer[..self.rest.min(self.buffer.len())])
                .await?;
            ensure!(written > 0, "the connection was closed");
            self.buffer.advance(written);
            self.rest -= written;
        }
        if self.long_header.take().is_some() {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok(to.flush().await?)
    }

    async fn fill(&mut self, from: &mut (impl AsyncRead + Unpin)) -> anyhow::Result<()> {
        self.buffer.reserve(READ_BYTES);
        let read = from
            .take(READ_BYTES as u64)
            .read_buf(&mut self.buffer)
            .await?;
        ensure!(read > 0, "the connection was closed");
        Ok(())
    }
}
