use crate::{MAX_FRAME_BYTES, MAX_HEADER_BYTES};

/// Bytes that do not follow the protocol.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum WireError {
    #[error(
        "a frame claims {bytes} bytes and the limit is {MAX_FRAME_BYTES}; the peer sent too \
         much at once, or does not speak RocketMQ's remoting protocol in the clear"
    )]
    FrameTooLarge { bytes: u64 },
    #[error("a header claims {bytes} bytes and the limit is {MAX_HEADER_BYTES}")]
    HeaderTooLarge { bytes: usize },
    #[error("a frame of {bytes} bytes is too short for its own header")]
    FrameTooShort { bytes: usize },
    #[error("header form {0} is neither JSON (0) nor binary (1)")]
    UnknownForm(u8),
    #[error("malformed {what} at byte {at}: {problem}")]
    Malformed {
        what: &'static str,
        at: usize,
        problem: &'static str,
    },
}
