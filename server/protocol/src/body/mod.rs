//! The JSON bodies of requests and responses, to be used with [`json`](crate::json).
//!
//! Unknown members are ignored and missing ones take RocketMQ's defaults.

mod config;
mod constants;
mod membership;
mod queue;
mod route;
mod running;
mod stats;

pub use config::{DataVersion, GroupConfig, GroupTable, TopicConfig, TopicTable};
pub use constants::{ConsumeFromWhere, ConsumeType, MessageModel, TopicFilterType};
pub use membership::{
    CheckFilter, ConnectionInfo, ConsumerConnection, ConsumerData, ConsumerIdList, GroupList,
    Heartbeat, LockRequest, LockResponse, ProducerData, Subscription,
};
pub use queue::MessageQueue;
pub use route::{BrokerData, ClusterInfo, QueueData, RegisterBroker, TopicList, TopicRoute};
pub use running::{ConsumeStatus, QueueState, RunningInfo};
pub use stats::{ConsumeStats, QueueProgress, QueueStats, ResetOffsets, TopicStats};

/// The bits of a topic's `perm`.
pub const PERM_READ: u32 = 4;
pub const PERM_WRITE: u32 = 2;
/// New topics may be created from this one.
pub const PERM_INHERIT: u32 = 1;

/// The broker id of a master, under which [`BrokerData`] holds its address.
pub const MASTER_ID: u64 = 0;
