//! RocketMQ's classic replication. The slave sends the offset up to which it has the log, and the
//! master sends pieces of it, each behind its offset and its length.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use ullage_engine::LogOffset;
use ullage_engine::migration::Mirror;

use super::StockSlave;
use crate::resolve::connect;

const HEAD_BYTES: usize = 12;
const READ_BYTES: usize = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The master sends an empty piece every five seconds, and drops a slave that is silent this long.
const SILENCE_LIMIT: Duration = Duration::from_secs(20);
/// A report is repeated this often, and under `ASYNC_FLUSH` a sync is.
const TICK: Duration = Duration::from_millis(250);

impl StockSlave<'_> {
    pub(super) async fn stream(&self, address: &str) -> anyhow::Result<Infallible> {
        let socket = timeout(CONNECT_TIMEOUT, connect(address)).await;
        let mut socket = (socket.context("it does not answer; check haMasterAddress"))??;
        socket.set_nodelay(true)?;
        let (mut next, mut inbound) = (self.mirror.borrow().resume_from(), Vec::new());
        let [mut heard_at, mut idle_since, mut synced_at] = [Instant::now(); 3];
        self.note(|it| it.stream_trouble = None);
        loop {
            inbound.reserve(READ_BYTES);
            let exchange = async {
                // A `SYNC_MASTER` acknowledges to producers all that lies before this offset.
                let report = timeout(SILENCE_LIMIT, socket.write_u64(next.0)).await;
                // If the master is gone, what it has sent can still be read.
                drop(report.context("it does not read")?);
                anyhow::Ok(timeout(TICK, socket.read_buf(&mut inbound)).await.ok())
            };
            match exchange.await? {
                None => ensure!(heard_at.elapsed() < SILENCE_LIMIT, "it has gone silent"),
                Some(Ok(1..)) => heard_at = Instant::now(),
                Some(Ok(0) | Err(_)) => {
                    self.note(|it| it.stream_closed(idle_since, Instant::now()));
                    self.mirror.borrow_mut().sync()?;
                    bail!("it has closed the connection");
                }
            }
            let (before, began) = (next, Instant::now());
            let used = store_pieces(&mut self.mirror.borrow_mut(), &inbound, &mut next)?;
            inbound.drain(..used);
            if self.settings.sync_flush || synced_at.elapsed() >= TICK {
                self.mirror.borrow_mut().sync()?;
                synced_at = Instant::now();
            }
            if next > before {
                (self.reclaimer).note_write((next.0 - before.0) as u32, began.elapsed());
                self.note(|_| {});
            }
            if next > before || !inbound.is_empty() {
                idle_since = Instant::now();
            }
            // A long catch-up must not keep the polls or a signal waiting.
            tokio::task::yield_now().await;
        }
    }
}

/// Writes the pieces that have arrived whole, and returns how many bytes they were.
fn store_pieces(mirror: &mut Mirror, bytes: &[u8], next: &mut LogOffset) -> anyhow::Result<usize> {
    let mut used = 0;
    while let Some((head, rest)) = bytes[used..].split_first_chunk::<HEAD_BYTES>() {
        let [offset @ .., a, b, c, d] = *head;
        let len = u32::from_be_bytes([a, b, c, d]) as usize;
        ensure!(
            u64::from_be_bytes(offset) == next.0,
            "it sends something else than was asked for; check haMasterAddress"
        );
        ensure!(
            len <= Mirror::MAX_PIECE_BYTES,
            "it sends {len} bytes at once; lower its haTransferBatchSize"
        );
        let Some(piece) = rest.get(..len) else { break };
        mirror.write(*next, piece)?;
        (next.0, used) = (next.0 + len as u64, used + HEAD_BYTES + len);
    }
    Ok(used)
}
