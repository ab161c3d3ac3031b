//! Makes the frames of sends cheaply.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::Result;
use ullage_protocol::client::NewMessage;
use ullage_protocol::{Form, WireError};

use crate::cluster::Broker;
use crate::load::Link;

/// Makes sends like those of RocketMQ's Java client, by copying one that was encoded beforehand
/// and overwriting the few bytes that differ.
pub(super) struct SendFrames {
    form: Form,
    /// One for each queue of the broker. Neighbours are of different topics, if there are several.
    heads: Vec<Head>,
    body: Vec<u8>,
    serial: u64,
    born_digits: [u8; 13],
}

/// A frame up to its body, and where its changing parts begin.
struct Head {
    bytes: Vec<u8>,
    opaque_at: usize,
    born_at: usize,
    serial_at: usize,
}

/// The parts of a send that change. Each has the same width in every send.
#[derive(Clone, Copy)]
struct Parts {
    opaque: i32,
    born_millis: u64,
    serial: u64,
}

const BLANK: Parts = Parts {
    opaque: Link::FIRST_OPAQUE,
    born_millis: 1_000_000_000_000,
    serial: 0,
};

impl SendFrames {
    pub(super) fn new(
        form: Form,
        broker: &Broker,
        topics: &[String],
        body: Vec<u8>,
        properties: &[(String, String)],
    ) -> Result<Self> {
        let message = properties
            .iter()
            .fold(NewMessage::new(""), |message, (name, value)| {
                message.property(name, value)
            });

        // With the serial number this makes a key that no other run or broker is given.
        let key_prefix = RandomState::new().hash_one("key");
        let head = |index: usize| {
            let (topic, queue) = (&topics[index % topics.len()], index / topics.len());
            let encode = |parts: Parts| {
                message
                    .clone()
                    .property(
                        "UNIQ_KEY",
                        &format!("{key_prefix:016X}{:016X}", parts.serial),
                    )
                    .property("WAIT", "true")
                    .tag("bench")
                    .request(topic, queue as i32)
                    .field("a", "ullage-bench")
                    .field("g", parts.born_millis)
                    .field("n", &broker.name)
                    .encode(form, parts.opaque, false)
            };
            Head::new(encode, body.len() as u32)
        };

        Ok(Self {
            form,
            heads: (0..broker.queues as usize * topics.len())
                .map(head)
                .collect::<Result<_>>()?,
            body,
            serial: 0,
            born_digits: [b'0'; 13],
        })
    }

    pub(super) fn queue_count(&self) -> usize {
        self.heads.len()
    }

    /// Sets the born time of the sends that follow.
    pub(super) fn set_time(&mut self, since_epoch: Duration) {
        set_digits::<10>(&mut self.born_digits, since_epoch.as_millis() as u64);
    }

    pub(super) fn push(&mut self, out: &mut Vec<u8>, queue: usize, opaque: i32) {
        let head = &self.heads[queue];
        let start = out.len();
        out.extend_from_slice(&head.bytes);
        let frame = &mut out[start..];
        match self.form {
            Form::Json => set_digits::<10>(&mut frame[head.opaque_at..][..10], opaque as u64),
            Form::Binary => frame[head.opaque_at..][..4].copy_from_slice(&opaque.to_be_bytes()),
        }
        frame[head.born_at..][..13].copy_from_slice(&self.born_digits);
        set_digits::<16>(&mut frame[head.serial_at..][..16], self.serial);
        out.extend_from_slice(&self.body);
        self.serial += 1;
    }
}

impl Head {
    fn new(encode: impl Fn(Parts) -> Result<Vec<u8>, WireError>, body_bytes: u32) -> Result<Self> {
        let mut bytes = encode(BLANK)?;
        // A part is found by changing its first byte, which no topic's name can imitate.
        let locate = |change: fn(&mut Parts)| -> Result<usize> {
            let mut parts = BLANK;
            change(&mut parts);
            let pairs = bytes.iter().zip(encode(parts)?);
            Ok(pairs.take_while(|(old, new)| *old == new).count())
        };
        let opaque_at = locate(|parts| parts.opaque *= 2)?;
        let born_at = locate(|parts| parts.born_millis *= 2)?;
        let serial_at = locate(|parts| parts.serial = u64::MAX)?;
        let length = bytes.len() as u32 - 4 + body_bytes;
        bytes[..4].copy_from_slice(&length.to_be_bytes());
        Ok(Self {
            bytes,
            opaque_at,
            born_at,
            serial_at,
        })
    }
}

/// Random bytes, so that no layer below the broker can compress them.
pub(super) fn noise(bytes: u32) -> Vec<u8> {
    let random = RandomState::new();
    let noise = (0u32..).flat_map(|index| random.hash_one(index).to_le_bytes());
    noise.take(bytes as usize).collect()
}

fn set_digits<const BASE: u64>(digits: &mut [u8], mut value: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = b"0123456789ABCDEF"[(value % BASE) as usize];
        value /= BASE;
    }
}
