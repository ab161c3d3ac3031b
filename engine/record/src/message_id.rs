use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use arrayvec::ArrayVec;

/// An IPv6 address, a port and an offset.
const MAX_BYTES: usize = 16 + 4 + 8;

/// The id that a broker gives a message: where it is stored, in upper-case hexadecimal.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct MessageId {
    pub host: SocketAddr,
    pub log_offset: u64,
}

impl MessageId {
    /// Appends the id's text.
    pub fn write_to(&self, out: &mut String) {
        let mut digits = [[0; 2]; MAX_BYTES];
        let mut count = 0;
        let mut push = |bytes: &[u8]| {
            for (pair, &byte) in digits[count..].iter_mut().zip(bytes) {
                *pair = hex_pair(byte);
            }
            count += bytes.len();
        };
        match self.host.ip() {
            IpAddr::V4(ip) => push(&ip.octets()),
            IpAddr::V6(ip) => push(&ip.octets()),
        }
        push(&u32::from(self.host.port()).to_be_bytes());
        push(&self.log_offset.to_be_bytes());
        out.push_str(str::from_utf8(digits[..count].as_flattened()).expect("digits are ASCII"));
    }
}

#[inline]
fn hex_pair(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|digit| b"0123456789ABCDEF"[usize::from(digit)])
}

impl fmt::Display for MessageId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::with_capacity(2 * MAX_BYTES);
        self.write_to(&mut text);
        formatter.pad(&text)
    }
}

impl FromStr for MessageId {
    type Err = MessageIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        decode(text).ok_or(MessageIdError)
    }
}

fn decode(text: &str) -> Option<MessageId> {
    let (pairs, []) = text.as_bytes().as_chunks() else {
        return None;
    };
    let digit = |byte| char::from(byte).to_digit(16).map(|digit| digit as u8);
    let mut bytes = ArrayVec::<u8, MAX_BYTES>::new();
    for &[high, low] in pairs {
        bytes.try_push(digit(high)? << 4 | digit(low)?).ok()?;
    }
    let (host, log_offset) = bytes.split_last_chunk()?;
    let (ip, port) = host.split_last_chunk()?;
    let ip = <[u8; 4]>::try_from(ip)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(ip).map(IpAddr::from));
    Some(MessageId {
        host: SocketAddr::new(ip.ok()?, u32::from_be_bytes(*port).try_into().ok()?),
        log_offset: u64::from_be_bytes(*log_offset),
    })
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
#[error("a broker's message id is 32 or 56 hexadecimal digits: an address, a port and an offset")]
pub struct MessageIdError;
