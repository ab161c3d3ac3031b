use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;

use crate::reader::Reader;
use crate::{MessageId, WireError};

const MAGIC: u32 = 0xDAA3_20A7;
/// RocketMQ 5's record for topics of more than 127 bytes.
const LONG_TOPIC_MAGIC: u32 = 0xDAA3_20AB;

const COMPRESSED_FLAG: i32 = 0x1;
const BORN_HOST_V6_FLAG: i32 = 0x10;
const STORE_HOST_V6_FLAG: i32 = 0x20;

/// A stored message, as a broker serves it. Times are milliseconds since the Unix epoch.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Message {
    pub topic: String,
    pub queue_id: i32,
    pub queue_offset: u64,
    pub log_offset: u64,
    pub flag: i32,
    pub sys_flag: i32,
    pub born_timestamp: i64,
    pub born_host: SocketAddr,
    pub store_timestamp: i64,
    pub store_host: SocketAddr,
    pub reconsume_times: i32,
    pub prepared_transaction_offset: i64,
    /// As stored: see [`is_compressed`](Self::is_compressed).
    pub body: Bytes,
    /// `key 0x01 value` pairs, joined by `0x02`.
    raw_properties: String,
}

impl Message {
    /// Decodes records laid end to end, as in the answer to a pull or a look-up.
    pub fn decode_all(records: &Bytes) -> Result<Vec<Self>, WireError> {
        Reader::new("message", records)
            .items(|reader| Self::decode(reader, records))
            .collect()
    }

    pub fn id(&self) -> MessageId {
        MessageId {
            host: self.store_host,
            log_offset: self.log_offset,
        }
    }

    /// Whether the producer compressed the body.
    pub fn is_compressed(&self) -> bool {
        self.sys_flag & COMPRESSED_FLAG != 0
    }

    /// Names and values, in stored order.
    pub fn properties(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        let pairs = self.raw_properties.split('\u{2}');
        pairs.filter_map(|pair| pair.split_once('\u{1}'))
    }

    /// Of two properties with one name the later counts, as in Java and Go clients.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties()
            .rfind(|(candidate, _)| *candidate == name)
            .map(|(_, value)| value)
    }

    pub fn tag(&self) -> Option<&str> {
        self.property("TAGS")
    }

    fn decode(reader: &mut Reader<'_>, records: &Bytes) -> Result<Self, WireError> {
        let start = reader.position();
        let size = u32::from_be_bytes(reader.array()?);
        let magic = u32::from_be_bytes(reader.array()?);
        if magic != MAGIC && magic != LONG_TOPIC_MAGIC {
            return Err(reader.malformed("unknown magic number"));
        }
        let _body_crc = reader.i32()?;
        let queue_id = reader.i32()?;
        let flag = reader.i32()?;
        let queue_offset = u64::from_be_bytes(reader.array()?);
        let log_offset = u64::from_be_bytes(reader.array()?);
        let sys_flag = reader.i32()?;
        let message = Self {
            queue_id,
            flag,
            queue_offset,
            log_offset,
            sys_flag,
            born_timestamp: i64::from_be_bytes(reader.array()?),
            born_host: host(reader, sys_flag & BORN_HOST_V6_FLAG != 0)?,
            store_timestamp: i64::from_be_bytes(reader.array()?),
            store_host: host(reader, sys_flag & STORE_HOST_V6_FLAG != 0)?,
            reconsume_times: reader.i32()?,
            prepared_transaction_offset: i64::from_be_bytes(reader.array()?),
            body: records.slice_ref(reader.long_bytes()?),
            topic: text(if magic == MAGIC {
                let [count] = reader.array()?;
                reader.bytes(count.into())?
            } else {
                reader.short_bytes()?
            }),
            raw_properties: text(reader.short_bytes()?),
        };
        if reader.position() - start != size as usize {
            return Err(reader.malformed("the record's size is not that of its parts"));
        }
        Ok(message)
    }
}

fn host(reader: &mut Reader<'_>, is_v6: bool) -> Result<SocketAddr, WireError> {
    let ip = match is_v6 {
        true => IpAddr::from(reader.array::<16>()?),
        false => IpAddr::from(reader.array::<4>()?),
    };
    let port = reader.i32()?.try_into();
    let port = port.map_err(|_| reader.malformed("a port is out of range"))?;
    Ok(SocketAddr::new(ip, port))
}

fn text(bytes: &[u8]) -> String {
    // The lossy conversion is several times slower on text that needs none.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into(), str::to_owned)
}
