//! The JSON bodies of requests and responses, to be used with [`json`](crate::json).
//!
//! Unknown members are ignored and missing ones take RocketMQ's defaults.

mod assignment;
mod membership;
mod queue;
mod route;
mod running;
mod stats;

pub use assignment::{Assignment, AssignmentRequest, Assignments};
pub use membership::{
    CheckFilter, ConnectionInfo, ConsumerConnection, ConsumerData, ConsumerIdList, GroupList,
    Heartbeat, LockRequest, LockResponse, ProducerData, Subscription,
};
pub use queue::MessageQueue;
pub use route::{BrokerData, ClusterInfo, QueueData, RegisterBroker, TopicList, TopicRoute};
pub use running::{ConsumeStatus, QueueState, RunningInfo};
pub use stats::{ConsumeStats, QueueProgress, QueueStats, ResetOffsets, TopicStats};
pub use ullage_dialect::{
    ConsumeFromWhere, ConsumeType, DataVersion, GroupConfig, GroupTable, MASTER_ID, MessageModel,
    PERM_INHERIT, PERM_READ, PERM_WRITE, TopicConfig, TopicFilterType, TopicTable,
};
pub use ullage_dialect::{ModeConfig, ModeTable, RequestMode};
