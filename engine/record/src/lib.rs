//! RocketMQ's commitlog record, with RocketMQ 5's whole-record checksum as its last property.
//!
//! This is the only decoder: the store, the client and the load generator all read through it.

mod draft;
mod message_id;
mod place;
pub mod properties;

use std::net::{IpAddr, SocketAddr};

pub use draft::{Draft, Illegal, Message};
pub use message_id::{MessageId, MessageIdError};
pub use place::{LogOffset, QueueOffset, Timestamp};

pub const MAX_TOPIC_BYTES: usize = 127;
pub const MAX_PROPERTIES_BYTES: usize = i16::MAX as usize;
/// No record is longer, whatever the settings: a client could not receive it.
pub const MAX_RECORD_BYTES: usize = 16 << 20;

/// The shortest record has an empty body, a topic of one letter and no properties.
pub const MIN_RECORD_BYTES: u32 = 92;

const MAGIC: [u8; 4] = 0xDAA3_20A7_u32.to_be_bytes();
/// RocketMQ 5 gives this to a record whose topic's length takes two bytes. Ullage stores none.
const LONG_TOPIC_MAGIC: [u8; 4] = 0xDAA3_20AB_u32.to_be_bytes();
const MARKER_MAGIC: u32 = 0xCBD4_3194;
/// A blank marker says "the rest of this file is unused". Every file keeps room for one.
pub const MARKER_BYTES: u32 = 8;
/// The fields before the body, with two IPv6 hosts.
pub const MAX_HEADER_BYTES: usize = 112;

const BORN_HOST_V6: i32 = 0x10;
const STORE_HOST_V6: i32 = 0x20;
const CHECKSUM_BYTES: usize = 20;
/// The bits of `sysFlag` that say what a record is to a transaction.
const TRANSACTION_BITS: i32 = 0xC;
const COMMITTED: i32 = 8;
const ROLLED_BACK: i32 = 0xC;

/// What vouches for a record. That goes by its file and never by the record itself, so no damage
/// can get it a weaker check.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Checksum {
    Whole,
    /// The file is imported, and RocketMQ covers no more.
    Body,
}

/// Where the fixed fields are. Those after the born host move with the hosts' lengths.
mod at {
    pub(super) const MAGIC: usize = 4;
    pub(super) const BODY_CRC: usize = 8;
    pub(super) const QUEUE_ID: usize = 12;
    pub(super) const FLAG: usize = 16;
    pub(super) const QUEUE_OFFSET: usize = 20;
    pub(super) const LOG_OFFSET: usize = 28;
    pub(super) const SYS_FLAG: usize = 36;
    pub(super) const BORN_TIME: usize = 40;
    pub(super) const BORN_HOST: usize = 48;
}

/// A view of one record whose lengths agree. Only [`Record::is_intact`] vouches for its content.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    bytes: &'a [u8],
    header: Header,
    topic: &'a str,
    properties: &'a [u8],
}

/// What a record's first bytes say of its layout.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub size: usize,
    pub log_offset: LogOffset,
    store_time_at: usize,
    body_at: usize,
    /// The position of the topic's length, which follows the body.
    pub body_end: usize,
}

fn array<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// Raises the count of retries in the copy of a record that goes to a consumer.
pub fn add_reconsume_times(bytes: &mut [u8], retries: u32) {
    let Some(record) = Record::parse(bytes) else {
        return;
    };
    let (at, was_intact) = (record.header.body_at - 16, record.is_intact());
    let (times, size) = (
        record.int(at).saturating_add_unsigned(retries),
        record.header.size,
    );
    bytes[at..at + 4].copy_from_slice(&times.to_be_bytes());
    if was_intact {
        let (covered, checksum) = bytes[..size].split_at_mut(size - CHECKSUM_BYTES);
        checksum.copy_from_slice(&checksum_property(covered));
    }
}

impl Header {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Self::parse_as(bytes, MAGIC, MAX_TOPIC_BYTES)
    }

    fn parse_as(bytes: &[u8], magic: [u8; 4], max_topic_bytes: usize) -> Option<Self> {
        if array(bytes, at::MAGIC)? != magic {
            return None;
        }
        let size = u32::from_be_bytes(array(bytes, 0)?) as usize;
        let sys_flag = i32::from_be_bytes(array(bytes, at::SYS_FLAG)?);
        let host_bytes = |v6: i32| if sys_flag & v6 == 0 { 8 } else { 20 };
        let store_time_at = at::BORN_HOST + host_bytes(BORN_HOST_V6);
        let body_at = store_time_at + 8 + host_bytes(STORE_HOST_V6) + 16;
        let body_end = body_at + u32::from_be_bytes(array(bytes, body_at - 4)?) as usize;
        let after_body = size.checked_sub(body_end)?;
        let plausible = size <= MAX_RECORD_BYTES
            && (4..=3 + max_topic_bytes + MAX_PROPERTIES_BYTES).contains(&after_body);
        let log_offset = LogOffset(u64::from_be_bytes(array(bytes, at::LOG_OFFSET)?));
        plausible.then_some(Self {
            size,
            log_offset,
            store_time_at,
            body_at,
            body_end,
        })
    }
}

impl<'a> Record<'a> {
    /// Reads the record at the front of `bytes`.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        Self::behind::<1>(Header::parse(bytes)?, bytes)
    }

    /// Reads the record at the front of a broker's answer, which may have a long topic.
    pub fn parse_served(bytes: &'a [u8]) -> Option<Self> {
        Self::parse(bytes).or_else(|| {
            let header = Header::parse_as(bytes, LONG_TOPIC_MAGIC, u16::MAX.into())?;
            Self::behind::<2>(header, bytes)
        })
    }

    /// Reads what follows the body. The topic's length takes `N` bytes.
    fn behind<const N: usize>(header: Header, bytes: &'a [u8]) -> Option<Self> {
        let bytes = bytes.get(..header.size)?;
        let (digits, rest) = bytes[header.body_end..].split_first_chunk::<N>()?;
        let topic_bytes = digits.iter().fold(0, |sum, &it| sum << 8 | usize::from(it));
        let (topic, rest) = rest.split_at_checked(topic_bytes)?;
        let (&length, properties) = rest.split_first_chunk()?;
        let topic = str::from_utf8(topic).ok()?;
        (usize::from(u16::from_be_bytes(length)) == properties.len()).then_some(Self {
            bytes,
            header,
            topic,
            properties,
        })
    }

    /// Reads the record at the front of `bytes` if it is whole and was written at `offset`.
    pub fn verified(bytes: &'a [u8], offset: LogOffset, by: Checksum) -> Option<Self> {
        Self::parse(bytes).filter(|record| record.log_offset() == offset && record.passes(by))
    }

    /// Walks records that lie end to end, as a read returns them.
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let record = Self::parse(bytes)?;
            bytes = &bytes[record.bytes.len()..];
            Some(record)
        })
    }

    pub fn is_intact(&self) -> bool {
        self.bytes
            .split_last_chunk()
            .is_some_and(|(covered, checksum)| *checksum == checksum_property(covered))
    }

    pub fn passes(&self, checksum: Checksum) -> bool {
        match checksum {
            Checksum::Whole => self.is_intact(),
            Checksum::Body => self.int(at::BODY_CRC) as u32 == masked_crc(self.body()),
        }
    }

    pub fn is_committed(&self) -> bool {
        self.int(at::SYS_FLAG) & TRANSACTION_BITS == COMMITTED
    }

    /// RocketMQ puts a record that is marked as prepared or rolled back into no queue.
    pub fn is_for_a_queue(&self) -> bool {
        self.int(at::SYS_FLAG) & TRANSACTION_BITS == 0 || self.is_committed()
    }

    /// Reports the bytes that change, each with its position, if it gets another queue offset.
    pub fn renumber(&self, offset: QueueOffset, mut patch: impl FnMut(u32, &[u8])) {
        patch(at::QUEUE_OFFSET as u32, &offset.0.to_be_bytes());
        if self.is_intact() {
            let mut covered = self.bytes[..self.bytes.len() - CHECKSUM_BYTES].to_vec();
            covered[at::QUEUE_OFFSET..at::LOG_OFFSET].copy_from_slice(&offset.0.to_be_bytes());
            patch(covered.len() as u32, &checksum_property(&covered));
        }
    }

    /// Makes a copy for another place, grown towards `size` by separators after its properties,
    /// which every reader passes over. Only the body's checksum still holds.
    pub fn padded(&self, offset: LogOffset, size: usize) -> Vec<u8> {
        let others = self.bytes.len() - self.properties.len();
        let limit = (others + MAX_PROPERTIES_BYTES).min(MAX_RECORD_BYTES);
        let (size, mut bytes) = (size.min(limit).max(self.bytes.len()), self.bytes.to_vec());
        bytes.resize(size, properties::SEPARATOR);
        bytes[..at::MAGIC].copy_from_slice(&(size as u32).to_be_bytes());
        bytes[at::LOG_OFFSET..at::SYS_FLAG].copy_from_slice(&offset.0.to_be_bytes());
        bytes[others - 2..others].copy_from_slice(&((size - others) as u16).to_be_bytes());
        bytes
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn topic(&self) -> &'a str {
        self.topic
    }

    pub fn queue_id(&self) -> u32 {
        self.int(at::QUEUE_ID) as u32
    }

    pub fn queue_offset(&self) -> QueueOffset {
        QueueOffset(self.long(at::QUEUE_OFFSET) as u64)
    }

    pub fn log_offset(&self) -> LogOffset {
        self.header.log_offset
    }

    pub fn stored_at(&self) -> Timestamp {
        Timestamp(self.long(self.header.store_time_at))
    }

    pub fn body(&self) -> &'a [u8] {
        &self.bytes[self.header.body_at..self.header.body_end]
    }

    pub fn properties(&self) -> &'a [u8] {
        self.properties
    }

    pub fn property(&self, name: &str) -> Option<&'a str> {
        properties::get(self.properties(), name)
    }

    /// The message as it was given, from which to make a copy.
    pub fn message(&self) -> Message<'a> {
        let sys_flag = self.int(at::SYS_FLAG);
        Message {
            topic: self.topic,
            queue_id: self.queue_id(),
            flag: self.int(at::FLAG),
            sys_flag,
            born_at: Timestamp(self.long(at::BORN_TIME)),
            born_host: self.host(at::BORN_HOST, sys_flag & BORN_HOST_V6 != 0),
            store_host: self.host(self.header.store_time_at + 8, sys_flag & STORE_HOST_V6 != 0),
            reconsume_times: self.int(self.header.body_at - 16),
            prepared_offset: LogOffset(self.long(self.header.body_at - 12) as u64),
            body: self.body(),
        }
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        array(self.bytes, at).expect("parse saw the whole header")
    }

    fn int(&self, at: usize) -> i32 {
        i32::from_be_bytes(self.field(at))
    }

    fn long(&self, at: usize) -> i64 {
        i64::from_be_bytes(self.field(at))
    }

    fn host(&self, at: usize, v6: bool) -> SocketAddr {
        let (ip, port_at) = match v6 {
            true => (IpAddr::from(self.field::<16>(at)), at + 16),
            false => (IpAddr::from(self.field::<4>(at)), at + 4),
        };
        SocketAddr::new(ip, self.int(port_at) as u16)
    }
}

/// RocketMQ keeps 31 bits of a CRC-32, so that it is a positive Java `int`.
fn masked_crc(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes) & 0x7FFF_FFFF
}

fn checksum_property(covered: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut property = *b"__CRC32#\x010000000000\x02";
    let mut crc = masked_crc(covered);
    // RocketMQ writes the least significant digit first.
    for digit in &mut property[9..19] {
        *digit += (crc % 10) as u8;
        crc /= 10;
    }
    property
}

/// The byte and the mask of the one flipped bit that would explain a record's wrong checksum.
pub fn find_flip(record: &[u8]) -> Option<(usize, u8)> {
    const POLYNOMIAL: u32 = 0xEDB8_8320;
    let (covered, stored) = record.split_last_chunk::<CHECKSUM_BYTES>()?;
    let pairs = checksum_property(covered).into_iter().zip(stored);
    let mut wrong = (covered.len()..)
        .zip(pairs.map(|(one, other)| one ^ other))
        .filter(|&(_, mask)| mask != 0);
    if let (Some(flip), None) = (wrong.next(), wrong.next())
        && flip.1.is_power_of_two()
    {
        return Some(flip);
    }
    let digits = stored[9..19].iter().rev();
    let crc = digits.fold(0, |crc, digit| crc * 10 + u64::from(digit & 0xF));
    // A CRC is linear: what a flip does to it depends only on its distance from the end.
    let shift = |change: &u32| Some((change >> 1) ^ ((change & 1) * POLYNOMIAL));
    let difference = masked_crc(covered) ^ crc as u32;
    let distance = std::iter::successors(Some(POLYNOMIAL), shift)
        .take(covered.len() * 8)
        .position(|change| change & 0x7FFF_FFFF == difference)?;
    Some((covered.len() - 1 - distance / 8, 0x80 >> (distance % 8)))
}

/// A record that only takes up room. It is marked as rolled back, so it goes into no queue.
pub fn filler(offset: LogOffset, size: u32, stored_at: Timestamp) -> Vec<u8> {
    const STORE_TIME: usize = at::BORN_HOST + 8;
    const BODY: usize = STORE_TIME + 32;
    let mut bytes = vec![0; size as usize];
    let body_bytes = size - MIN_RECORD_BYTES;
    let body_end = BODY + body_bytes as usize;
    let fields: [(usize, &[u8]); 8] = [
        (0, &size.to_be_bytes()),
        (at::MAGIC, &MAGIC),
        (
            at::BODY_CRC,
            &masked_crc(&bytes[BODY..body_end]).to_be_bytes(),
        ),
        (at::LOG_OFFSET, &offset.0.to_be_bytes()),
        (at::SYS_FLAG, &ROLLED_BACK.to_be_bytes()),
        (STORE_TIME, &stored_at.0.to_be_bytes()),
        (BODY - 4, &body_bytes.to_be_bytes()),
        (body_end, b"\x01_"),
    ];
    for (at, field) in fields {
        bytes[at..at + field.len()].copy_from_slice(field);
    }
    bytes
}

pub fn blank_marker(bytes_left: u32) -> [u8; MARKER_BYTES as usize] {
    (u64::from(bytes_left) << 32 | u64::from(MARKER_MAGIC)).to_be_bytes()
}

/// The first position in `bytes` where a record or a blank marker may begin.
pub fn find_start(bytes: &[u8]) -> Option<usize> {
    let rest = bytes.get(at::MAGIC..)?;
    [MAGIC, MARKER_MAGIC.to_be_bytes()]
        .iter()
        .filter_map(|magic| memchr::memmem::find(rest, magic))
        .min()
}
