//! What a producer asks for, and how that is checked and drafted. The shards run it.

mod draft_pool;
mod request;
mod validator;

pub(crate) use draft_pool::DraftPool;
pub(crate) use request::{Batch, BatchEntry, SendRequest};
pub(crate) use validator::{MessageValidator, TRANSACTION_BITS};
