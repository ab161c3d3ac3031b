//! What each request needs of its sender. docs/security.md sums it up.

use ullage_protocol::request::*;

use crate::account::{PUB, Rights, SUB};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Class {
    /// Nothing. RocketMQ's name server has no access control, so not every client signs this.
    Open,
    /// Any account.
    Signed,
    /// What [`check_send`](crate::account::Account::check_send) asks for.
    Send,
    /// As a send, but any account may use the cluster's reply topic.
    Reply,
    /// One of these rights on `topic`.
    Topic(Rights),
    /// `SUB` on `consumerGroup`, and on `topic` if one is named.
    Group,
    /// `SUB` on both.
    Consume,
    /// Rights on what its body, or the record that it points to, names.
    ByContent,
    Admin,
}

/// A code that is missing here needs an admin.
pub(super) fn of(code: i32) -> Option<Class> {
    Some(match code {
        SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE => Class::Send,
        SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2 => Class::Reply,
        RECALL_MESSAGE => Class::Topic(PUB),
        QUERY_MESSAGE => Class::Topic(SUB),
        PULL_MESSAGE | LITE_PULL_MESSAGE | QUERY_CONSUMER_OFFSET | UPDATE_CONSUMER_OFFSET => {
            Class::Consume
        }
        SEARCH_OFFSET_BY_TIMESTAMP
        | GET_MAX_OFFSET
        | GET_MIN_OFFSET
        | GET_EARLIEST_MSG_STORETIME
        | GET_TOPIC_STATS_INFO
        | GET_TOPIC_CONFIG
        | QUERY_TOPIC_CONSUME_BY_WHO => Class::Topic(PUB | SUB),
        GET_CONSUMER_LIST_BY_GROUP | GET_CONSUMER_CONNECTION_LIST | GET_CONSUME_STATS => {
            Class::Group
        }
        HEART_BEAT
        | LOCK_BATCH_MQ
        | UNLOCK_BATCH_MQ
        | CONSUMER_SEND_MSG_BACK
        | END_TRANSACTION
        | VIEW_MESSAGE_BY_ID => Class::ByContent,
        // These touch nothing but the sender's own connection.
        UNREGISTER_CLIENT | CHECK_CLIENT_CONFIG => Class::Signed,

        UPDATE_AND_CREATE_TOPIC
        | DELETE_TOPIC_IN_BROKER
        | GET_ALL_TOPIC_CONFIG
        | UPDATE_AND_CREATE_SUBSCRIPTIONGROUP
        | DELETE_SUBSCRIPTIONGROUP
        | GET_ALL_SUBSCRIPTIONGROUP_CONFIG
        | INVOKE_BROKER_TO_RESET_OFFSET
        | GET_PRODUCER_CONNECTION_LIST
        | UPDATE_BROKER_CONFIG
        | GET_BROKER_CONFIG
        | GET_BROKER_RUNTIME_INFO
        | VIEW_BROKER_STATS_DATA
        | GET_ALL_PRODUCER_INFO
        | CLEAN_UNUSED_TOPIC
        | CLEAN_EXPIRED_CONSUMEQUEUE
        | DELETE_EXPIRED_COMMITLOG
        | GET_CONSUMER_RUNNING_INFO
        | CONSUME_MESSAGE_DIRECTLY => Class::Admin,
        // Only brokers send these.
        CHECK_TRANSACTION_STATE
        | NOTIFY_CONSUMER_IDS_CHANGED
        | RESET_CONSUMER_CLIENT_OFFSET
        | PUSH_REPLY_MESSAGE_TO_CLIENT => Class::Admin,

        GET_ROUTEINFO_BY_TOPIC => Class::Open,
        GET_BROKER_CLUSTER_INFO
        | GET_ALL_TOPIC_LIST_FROM_NAMESERVER
        | GET_TOPICS_BY_CLUSTER
        | GET_SYSTEM_TOPIC_LIST_FROM_NS
        | GET_KV_CONFIG
        | GET_KVLIST_BY_NAMESPACE => Class::Signed,
        // Whoever can change routes can have other accounts' messages sent to them.
        REGISTER_BROKER
        | UNREGISTER_BROKER
        | QUERY_DATA_VERSION
        | BROKER_HEARTBEAT
        | WIPE_WRITE_PERM_OF_BROKER
        | ADD_WRITE_PERM_OF_BROKER
        | DELETE_TOPIC_IN_NAMESRV
        | PUT_KV_CONFIG
        | DELETE_KV_CONFIG => Class::Admin,

        GET_BROKER_HA_STATUS | GET_BROKER_EPOCH_CACHE | ULLAGE_REPLICATE | ULLAGE_FORWARD => {
            Class::Admin
        }
        // Ullage only sends these, to a RocketMQ master.
        GET_ALL_CONSUMER_OFFSET | GET_ALL_DELAY_OFFSET | GET_TIMER_CHECK_POINT => Class::Admin,
        CONTROLLER_ELECT_MASTER
        | CONTROLLER_GET_METADATA_INFO
        | CONTROLLER_GET_SYNC_STATE_DATA
        | ULLAGE_RAFT
        | ULLAGE_DESCRIBE_VOTER
        | ULLAGE_ASK_CONTROLLER
        | ULLAGE_LIST_CONTROLLERS => Class::Admin,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_request_code_has_a_class() {
        let source = include_str!("../../../protocol/src/request.rs");
        let constants = Vec::from_iter(
            source
                .lines()
                .filter_map(|line| line.strip_prefix("pub const ")),
        );
        assert!(constants.len() > 50, "the list of codes has moved");
        let unclassed = constants.iter().filter(|constant| {
            let (_, code) = constant.trim_end_matches(';').split_once(" = ").unwrap();
            super::of(code.parse().unwrap()).is_none()
        });
        assert_eq!(
            Vec::from_iter(unclassed),
            [&""; 0],
            "add these to classes.rs and docs/security.md"
        );
    }
}
