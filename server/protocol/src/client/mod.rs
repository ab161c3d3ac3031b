//! A small client for brokers and name servers, Ullage's or RocketMQ's.
//!
//! It has no policy: it does not retry, cache routes or share queues between consumers.
//!
//! ```no_run
//! use ullage_protocol::client::{ClientError, Connection, NewMessage, Pull};
//!
//! # async fn example() -> Result<(), ClientError> {
//! let broker = Connection::connect("127.0.0.1:10911").await?;
//! broker.create_topic("orders", 4).await?;
//! let sent = broker.send("orders", 0, &NewMessage::new("hello").tag("new")).await?;
//! let pulled = broker.pull(&Pull::new("billing", "orders", 0, sent.queue_offset)).await?;
//! assert_eq!(pulled.messages[0].body, "hello");
//! # Ok(())
//! # }
//! ```

mod admin;
mod connection;
mod consume;
mod error;
mod exchange;
mod message;
mod pop;
mod produce;

pub use connection::Connection;
pub use consume::{Pull, PullStatus, Pulled};
pub use error::ClientError;
pub use exchange::{BrokerRequest, Request, Response};
pub use message::Message;
pub use pop::{Leased, Pop};
pub use produce::{NewMessage, Sent};
