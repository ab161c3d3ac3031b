//! Records before they have a place in the log.

use std::net::{IpAddr, SocketAddr};

use super::{
    BORN_HOST_V6, CHECKSUM_BYTES, Header, MAGIC, MAX_PROPERTIES_BYTES, MAX_RECORD_BYTES,
    MAX_TOPIC_BYTES, Record, STORE_HOST_V6, at, checksum_property, masked_crc, properties,
};
use crate::{LogOffset, QueueOffset, Timestamp};

/// One or more records for one queue, complete but for their offsets, store time and checksum.
/// They are stored together, with consecutive offsets, or not at all.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Message<'a> {
    pub topic: &'a str,
    pub queue_id: u32,
    pub flag: i32,
    /// The two bits that describe the hosts are set from the hosts, whatever is given here.
    pub sys_flag: i32,
    pub born_at: Timestamp,
    pub born_host: SocketAddr,
    pub store_host: SocketAddr,
    pub reconsume_times: i32,
    pub prepared_offset: LogOffset,
    pub body: &'a [u8],
}

/// Why a message has no form as a record.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum Illegal {
    #[error("the topic's name is {0} bytes long; use 1 to {MAX_TOPIC_BYTES}")]
    Topic(usize),
    #[error(
        "the properties come to {0} bytes, over the limit of {MAX_PROPERTIES_BYTES}; \
         move large values into the body"
    )]
    Properties(usize),
    #[error("the message comes to {0} bytes, over the limit of {MAX_RECORD_BYTES}; split it")]
    Size(usize),
}

impl Draft {
    pub fn of(message: &Message<'_>, properties: &[&[u8]]) -> Result<Self, Illegal> {
        let mut draft = Self::default();
        draft.push(message, properties)?;
        Ok(draft)
    }

    /// Adds a record whose properties are the given lists, one after another.
    pub fn push(&mut self, message: &Message<'_>, properties: &[&[u8]]) -> Result<(), Illegal> {
        let start = self.bytes.len();
        self.encode(message, properties)
            .inspect_err(|_| self.bytes.truncate(start))
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        Record::all(&self.bytes)
    }

    fn encode(&mut self, message: &Message<'_>, lists: &[&[u8]]) -> Result<(), Illegal> {
        if !(1..=MAX_TOPIC_BYTES).contains(&message.topic.len()) {
            return Err(Illegal::Topic(message.topic.len()));
        }
        let v6 = |host: SocketAddr, bit: i32| if host.is_ipv6() { bit } else { 0 };
        let sys_flag = message.sys_flag & !(BORN_HOST_V6 | STORE_HOST_V6)
            | v6(message.born_host, BORN_HOST_V6)
            | v6(message.store_host, STORE_HOST_V6);

        let out = &mut self.bytes;
        let start = out.len();
        let listed: usize = lists.iter().map(|list| list.len() + 1).sum();
        out.reserve(message.body.len() + message.topic.len() + listed + 140);

        let mut fixed = [0; at::BORN_HOST];
        put(&mut fixed, at::MAGIC, MAGIC);
        put(
            &mut fixed,
            at::BODY_CRC,
            masked_crc(message.body).to_be_bytes(),
        );
        put(&mut fixed, at::QUEUE_ID, message.queue_id.to_be_bytes());
        put(&mut fixed, at::FLAG, message.flag.to_be_bytes());
        put(&mut fixed, at::SYS_FLAG, sys_flag.to_be_bytes());
        put(&mut fixed, at::BORN_TIME, message.born_at.0.to_be_bytes());
        out.extend_from_slice(&fixed);
        push_host(out, message.born_host);
        out.extend_from_slice(&[0; 8]);
        push_host(out, message.store_host);
        out.extend_from_slice(&message.reconsume_times.to_be_bytes());
        out.extend_from_slice(&message.prepared_offset.0.to_be_bytes());
        out.extend_from_slice(&(message.body.len() as u32).to_be_bytes());
        out.extend_from_slice(message.body);
        out.push(message.topic.len() as u8);
        out.extend_from_slice(message.topic.as_bytes());

        let length_at = out.len();
        out.extend_from_slice(&[0; 2]);
        lists.iter().for_each(|list| push_properties(out, list));
        out.extend_from_slice(&[0; CHECKSUM_BYTES]);

        let (size, properties_bytes) = (out.len() - start, out.len() - length_at - 2);
        if properties_bytes > MAX_PROPERTIES_BYTES {
            return Err(Illegal::Properties(properties_bytes));
        }
        if size > MAX_RECORD_BYTES {
            return Err(Illegal::Size(size));
        }
        put(out, length_at, (properties_bytes as u16).to_be_bytes());
        put(out, start, (size as u32).to_be_bytes());
        Ok(())
    }

    /// Gives the records their place, and returns them as they are to be stored.
    pub fn stamp(&mut self, offset: LogOffset, first: QueueOffset, time: Timestamp) -> &[u8] {
        let (mut start, mut queue_offset) = (0, first);
        while let Some(header) = Header::parse(&self.bytes[start..]) {
            let record = &mut self.bytes[start..start + header.size];
            put(record, at::QUEUE_OFFSET, queue_offset.0.to_be_bytes());
            put(
                record,
                at::LOG_OFFSET,
                (offset.0 + start as u64).to_be_bytes(),
            );
            put(record, header.store_time_at, time.0.to_be_bytes());
            let covered = header.size - CHECKSUM_BYTES;
            put(record, covered, checksum_property(&record[..covered]));
            start += header.size;
            queue_offset = queue_offset + 1;
        }
        &self.bytes
    }
}

fn put<const N: usize>(bytes: &mut [u8], at: usize, value: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&value);
}

fn push_host(out: &mut Vec<u8>, host: SocketAddr) {
    match host.ip() {
        IpAddr::V4(ip) => out.extend_from_slice(&ip.octets()),
        IpAddr::V6(ip) => out.extend_from_slice(&ip.octets()),
    }
    out.extend_from_slice(&u32::from(host.port()).to_be_bytes());
}

/// A message that was pulled and sent again brings its old checksum, which is left out.
fn push_properties(out: &mut Vec<u8>, list: &[u8]) {
    if memchr::memchr(b'#', list).is_some() {
        out.extend_from_slice(&properties::without(list, &[properties::CHECKSUM]));
    } else if let Some(&last) = list.last() {
        out.extend_from_slice(list);
        if last != properties::SEPARATOR {
            out.push(properties::SEPARATOR);
        }
    }
}
