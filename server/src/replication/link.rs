//! A connection between two replicas.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use ullage_engine::replication::{Packet, PacketError, ReplicaId};
use ullage_protocol::client::Request;
use ullage_protocol::request::ULLAGE_REPLICATE;
use ullage_protocol::{Fields, Form, Frame, Header, response};

use crate::dial::{Dialer, Duplex};
use crate::error::{RequestError, quote};
use crate::resolve::connect;

/// A leader that is alive answers within a few round trips, TLS included.
const DIAL_TIMEOUT: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 2 << 20;
/// Shorter packets are gathered into one write.
const GATHER_BYTES: usize = 64 << 10;
const MAX_ADDRESS_BYTES: usize = 300;

/// What a follower says of itself when it asks for the stream.
pub(crate) struct Hello {
    pub(crate) broker_name: String,
    pub(crate) id: ReplicaId,
    pub(crate) address: String,
    pub(crate) outside_address: Option<String>,
    /// It takes the broker that it calls to lead this epoch.
    pub(crate) epoch: u64,
}

impl Hello {
    pub(super) fn request(&self) -> Request {
        Request::new(ULLAGE_REPLICATE)
            .field("brokerName", &self.broker_name)
            .field("replicaId", self.id.0)
            .field("address", &self.address)
            .field(
                "outsideAddress",
                self.outside_address.as_deref().unwrap_or_default(),
            )
            .field("epoch", self.epoch)
    }

    pub(crate) fn parse(fields: &Fields<'_>) -> Result<Self, RequestError> {
        let address = fields.text("address")?;
        let outside_address = fields.get("outsideAddress").unwrap_or_default();
        for (address, key) in [(address, "brokerIP1"), (outside_address, "outsideAddress")] {
            if address.len() > MAX_ADDRESS_BYTES || address.contains(char::is_control) {
                return Err(RequestError::invalid(format!(
                    "{} is no address; check {key}",
                    quote(address)
                )));
            }
        }
        Ok(Self {
            broker_name: fields.text("brokerName")?.to_owned(),
            id: ReplicaId(fields.parse("replicaId")?),
            address: address.to_owned(),
            outside_address: Some(outside_address.to_owned()).filter(|it| !it.is_empty()),
            epoch: fields.parse("epoch")?,
        })
    }
}

/// Sends a request, and returns the connection just after its answer.
pub(super) async fn dial(
    dialer: &Dialer,
    address: &str,
    request: Request,
) -> anyhow::Result<Box<dyn Duplex>> {
    let exchange = async {
        let mut stream = dialer.open(address).await?;
        stream
            .write_all(&dialer.sign(request).encode(Form::Json, 0, false)?)
            .await?;
        stream.flush().await?;
        let length = stream
            .read_u32()
            .await
            .context("it closed the connection")?;
        ensure!(length as usize <= GATHER_BYTES, "it is no broker");
        let mut bytes = [&length.to_be_bytes()[..], &vec![0; length as usize]].concat();
        stream.read_exact(&mut bytes[4..]).await?;
        let frame = Frame::parse(&bytes)?.context("it is no broker")?;
        let header = Header::parse(frame.form, frame.header)?;
        match header.code {
            response::SUCCESS => Ok(stream),
            response::REQUEST_CODE_NOT_SUPPORTED => bail!(
                "it is no Ullage that can be followed; bring its store in with `ullage store import`, or check the port: {:?}",
                header.remark.as_deref().unwrap_or_default()
            ),
            _ => bail!(
                "it refuses: {:?}",
                header.remark.as_deref().unwrap_or_default()
            ),
        }
    };
    timeout(DIAL_TIMEOUT, exchange)
        .await
        .context("it does not answer")?
}

/// RocketMQ's port for slaves takes any eight bytes for an offset that is stored, so a request there
/// would have its master acknowledge falsely. Zeros claim nothing, and only Ullage hangs up on them.
pub(crate) async fn check_not_stock(address: &str) -> anyhow::Result<()> {
    let probe = async {
        let mut socket = connect(address).await?;
        socket.write_all(&[0; 8]).await?;
        std::io::Result::Ok(socket.read_u8().await.is_err())
    };
    let has_hung_up = timeout(DIAL_TIMEOUT, probe).await.unwrap_or(Ok(false));
    ensure!(
        has_hung_up.with_context(|| format!("cannot reach haMasterAddress {address:?}"))?,
        "no Ullage answers at haMasterAddress {address:?}; to follow RocketMQ, set namesrvAddr and start with an empty store"
    );
    Ok(())
}

pub(super) async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    packets: &[Arc<Packet>],
) -> std::io::Result<()> {
    let mut gathered = Vec::new();
    for packet in packets {
        gathered.extend(packet.head());
        if gathered.len() + packet.payload.len() <= GATHER_BYTES {
            gathered.extend_from_slice(&packet.payload);
        } else {
            stream.write_all(&gathered).await?;
            stream.write_all(&packet.payload).await?;
            gathered.clear();
        }
    }
    stream.write_all(&gathered).await?;
    stream.flush().await
}

/// Holds what has arrived of a packet.
pub(super) struct Inbound {
    bytes: Vec<u8>,
    max_packet_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("it has been silent for {0:?}")]
pub(super) struct Silence(Duration);

impl Inbound {
    pub(super) fn new(max_packet_bytes: usize) -> Self {
        Self {
            bytes: Vec::new(),
            max_packet_bytes,
        }
    }

    /// Returns all packets that have arrived, and one at least.
    pub(super) async fn receive(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
        patience: Duration,
    ) -> anyhow::Result<Vec<Packet>> {
        loop {
            self.bytes.reserve(READ_BYTES);
            let read = timeout(patience, stream.read_buf(&mut self.bytes)).await;
            ensure!(
                read.map_err(|_| Silence(patience))?? > 0,
                "it closed the connection"
            );
            // TLS gives one record at a time, and each batch costs a write to the disk.
            while self.bytes.len() < READ_BYTES
                && matches!(
                    stream.read_buf(&mut self.bytes).now_or_never(),
                    Some(Ok(1..))
                )
            {}
            let (mut packets, mut used) = (Vec::new(), 0);
            while let Some((packet, len)) = Packet::decode(&self.bytes[used..])? {
                packets.push(packet);
                used += len;
            }
            if !packets.is_empty() {
                self.bytes.drain(..used);
                self.bytes.shrink_to(self.bytes.len() + 2 * READ_BYTES);
                return Ok(packets);
            }
            ensure!(
                self.bytes.len() <= self.max_packet_bytes,
                PacketError::TooLong
            );
        }
    }
}
