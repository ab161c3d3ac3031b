//! RocketMQ's remoting protocol. This crate knows no store.
//!
//! Bytes become a [`Frame`], its header a [`Header`], and its body one of the types in [`body`]
//! or [`batch`]. A [`FrameWriter`] goes the other way. [`client`] puts them on a socket.

pub mod batch;
pub mod body;
pub mod client;
pub mod request;
pub mod response;
pub mod signature;

mod error;
mod fields;
mod frame;
mod header;
mod language;
mod reader;
mod send;
mod writer;

pub use error::WireError;
pub use fields::{FieldError, Fields, FromField};
pub use frame::{Form, Frame, MAX_FRAME_BYTES, MAX_HEADER_BYTES, Prefix};
pub use header::Header;
pub use language::Language;
pub use send::SendFields;
pub use ullage_dialect::json;
pub use ullage_record::{MessageId, MessageIdError};
pub use writer::{FieldValue, FrameWriter, VERSION};
