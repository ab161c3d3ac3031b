//! RocketMQ's JSON, as its files and its requests both hold it: the dialect that fastjson reads and
//! writes, and the settings of topics and groups. This crate knows no frame and no socket.

pub mod coerce;
pub mod json;
pub mod scan;

mod config;
mod constants;
mod modes;

pub use config::{
    CustomizedRetryPolicy, DataVersion, ExponentialRetryPolicy, GroupConfig, GroupRetryPolicy,
    GroupTable, TopicConfig, TopicTable,
};
pub use constants::{
    ConsumeFromWhere, ConsumeType, MessageModel, RetryPolicyType, TopicFilterType,
};
pub use modes::{ModeConfig, ModeTable, RequestMode};

/// The bits of a topic's `perm`.
pub const PERM_READ: u32 = 4;
pub const PERM_WRITE: u32 = 2;
/// New topics may be created from this one.
pub const PERM_INHERIT: u32 = 1;

/// The broker id of a master, under which a route holds its address.
pub const MASTER_ID: u64 = 0;
