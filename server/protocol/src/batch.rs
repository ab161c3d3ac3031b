//! The body of a batch send: several messages for one queue.

use crate::WireError;
use crate::reader::Reader;

/// The size, two unused words, the flag, and the two counts.
const ENTRY_OVERHEAD_BYTES: usize = 4 + 8 + 4 + 4 + 2;

/// One message of a batch.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct BatchEntry<'a> {
    pub flag: i32,
    pub body: &'a [u8],
    /// Up to 65,535 bytes, which is more than a broker accepts.
    pub properties: &'a [u8],
}

/// The messages in `body`. Nothing follows an error.
pub fn entries(body: &[u8]) -> impl Iterator<Item = Result<BatchEntry<'_>, WireError>> {
    Reader::new("batch", body).items(|reader| {
        // RocketMQ goes by the two counts and ignores the size, so clients may get it wrong.
        let _size_magic_and_crc: [u8; 12] = reader.array()?;
        Ok(BatchEntry {
            flag: reader.i32()?,
            body: reader.long_bytes()?,
            properties: reader.short_bytes()?,
        })
    })
}

/// Appends one message to a batch's body, unless its properties are too long to encode.
pub fn push(out: &mut Vec<u8>, entry: BatchEntry<'_>) -> Result<(), WireError> {
    let properties_bytes =
        u16::try_from(entry.properties.len()).map_err(|_| WireError::Malformed {
            what: "batch",
            at: out.len(),
            problem: "a message has more than 65,535 bytes of properties",
        })?;
    let size = ENTRY_OVERHEAD_BYTES + entry.body.len() + entry.properties.len();
    out.extend_from_slice(&(size as u32).to_be_bytes());
    out.extend_from_slice(&[0; 8]);
    out.extend_from_slice(&entry.flag.to_be_bytes());
    out.extend_from_slice(&(entry.body.len() as u32).to_be_bytes());
    out.extend_from_slice(entry.body);
    out.extend_from_slice(&properties_bytes.to_be_bytes());
    out.extend_from_slice(entry.properties);
    Ok(())
}
