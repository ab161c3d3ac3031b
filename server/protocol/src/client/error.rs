use std::io;
use std::time::Duration;

use crate::json::JsonError;
use crate::{FieldError, WireError};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    #[error("cannot connect to {address:?}: {cause}; check the address and that the server runs")]
    Connect { address: String, cause: io::Error },
    #[error("the connection to {address} has ended: {reason}")]
    Closed { address: String, reason: String },
    #[error("{address} did not answer within {timeout:?}")]
    Timeout { address: String, timeout: Duration },
    /// The server answered with one of the codes in [`response`](crate::response).
    #[error("refused with code {code}: {}", printable(remark))]
    Refused { code: i32, remark: String },
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error(transparent)]
    Field(#[from] FieldError),
    #[error(transparent)]
    Json(#[from] JsonError),
}

impl ClientError {
    /// The response code, if this is a refusal.
    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }
}

fn printable(remark: &str) -> String {
    let mut text = String::with_capacity(remark.len());
    for character in remark.chars() {
        match character.is_control() {
            true => text.extend(character.escape_default()),
            false => text.push(character),
        }
    }
    text
}
