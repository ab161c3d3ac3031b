//! What a leader and a follower say to each other, and how that is framed.
//!
//! A frame is the lengths of its two parts and their checksum, each as four little-endian bytes,
//! then the [`Message`] in JSON, and then the payload.

use serde::{Deserialize, Serialize};

use super::Place;
use crate::FileStart;
use crate::index::Summary;

const PREFIX_BYTES: usize = 12;
/// The longest messages list every log file.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// The longest payloads are whole saved files.
const MAX_PAYLOAD_BYTES: usize = 1 << 30;

#[derive(Debug, Eq, PartialEq)]
pub struct Packet {
    pub message: Message,
    pub payload: Vec<u8>,
}

#[derive(Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Message {
    /// The leader begins with this. The payload is its `import.json`, if it has one.
    Manifest(Manifest),
    /// The follower answers with what it has of those files. The payload has the first block of each
    /// that is not whole, which tells it from another leader's file of the same name.
    Inventory(Vec<Held>),
    /// It is to keep so many bytes of each file that is not whole, and to delete all others.
    Keep(Vec<(FileStart, u32)>),
    /// The payload goes into a log file.
    Log {
        file: FileStart,
        position: u32,
        is_durable: bool,
    },
    Seal(SealedFile),
    Retire(FileStart),
    /// Of the leader's files, `config/` is to hold only these. Their contents follow.
    Configs(Vec<String>),
    /// The payload replaces a saved file.
    Save {
        name: String,
        with_backup: bool,
    },
    ResetJournal(String),
    AppendJournal(String),
    /// The follower is to answer with this number once it has stored all that came before.
    Mark(u64),
    Ack(u64),
    /// Either side has found damage here, and asks for the other's bytes.
    Fetch(Place),
    /// The payload answers that, and is empty if they cannot be had.
    Excerpt(Place),
}

#[derive(Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub(super) log_id: u64,
    pub(super) epoch: u64,
    pub(super) file_bytes: u32,
    /// A sealed file comes with its summary and the number of its records. A power cut can take
    /// records from a file's middle, and leave its summary as it was.
    pub(super) files: Vec<(FileStart, Option<(Summary, u32)>)>,
}

#[derive(Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Held {
    Whole(FileStart),
    Part { file: FileStart, intact_bytes: u32 },
}

#[derive(Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct SealedFile {
    pub(super) file: FileStart,
    pub(super) summary: Summary,
    pub(super) records: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum PacketError {
    #[error("a packet is too long, so the peer is no replica of Ullage; check its address")]
    TooLong,
    #[error("a packet was damaged on its way; check the network and both hosts' memory")]
    Damaged,
    #[error("a packet is of an unknown kind ({0}); upgrade this replica")]
    Unknown(#[from] serde_json::Error),
}

impl From<Message> for Packet {
    fn from(message: Message) -> Self {
        let payload = Vec::new();
        Self { message, payload }
    }
}

impl Packet {
    /// Returns the frame up to the payload, which follows it as it is.
    pub fn head(&self) -> Vec<u8> {
        let json = serde_json::to_vec(&self.message).expect("it has no maps");
        let numbers = [
            json.len() as u32,
            self.payload.len() as u32,
            checksum(&json, &self.payload),
        ];
        [numbers.map(u32::to_le_bytes).as_flattened(), &json].concat()
    }

    /// Returns the first packet and its frame's length, or `None` if more bytes are needed.
    pub fn decode(bytes: &[u8]) -> Result<Option<(Self, usize)>, PacketError> {
        let Some((prefix, rest)) = bytes.split_first_chunk::<PREFIX_BYTES>() else {
            return Ok(None);
        };
        let number = |at: usize| u32::from_le_bytes(prefix.as_chunks().0[at]);
        let (json_bytes, payload_bytes) = (number(0) as usize, number(1) as usize);
        if json_bytes > MAX_MESSAGE_BYTES || payload_bytes > MAX_PAYLOAD_BYTES {
            return Err(PacketError::TooLong);
        }
        let Some(parts) = rest.get(..json_bytes + payload_bytes) else {
            return Ok(None);
        };
        let (json, payload) = parts.split_at(json_bytes);
        if checksum(json, payload) != number(2) {
            return Err(PacketError::Damaged);
        }
        let (message, payload) = (serde_json::from_slice(json)?, payload.to_vec());
        Ok(Some((
            Self { message, payload },
            PREFIX_BYTES + parts.len(),
        )))
    }
}

fn checksum(json: &[u8], payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(json);
    hasher.update(payload);
    hasher.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_read_only_when_it_is_whole_and_undamaged() {
        let packet = Packet {
            message: Message::AppendJournal("metadata.journal".into()),
            payload: b"records".to_vec(),
        };
        let frame = [packet.head(), packet.payload.clone()].concat();
        for at in 0..frame.len() {
            assert!(matches!(Packet::decode(&frame[..at]), Ok(None)));
            let mut damaged = frame.clone();
            damaged[at] ^= 1;
            assert!(!matches!(Packet::decode(&damaged), Ok(Some(_))), "{at}");
        }
        assert_eq!(Packet::decode(&frame).unwrap(), Some((packet, frame.len())));
    }
}
