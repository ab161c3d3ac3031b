//! What each remoting request needs of its sender. docs/security.md sums it up.

use ullage_protocol::request::*;

use crate::account::Kind;
use crate::account::rights::*;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Class {
    /// Nothing. RocketMQ's name server has no access control, so not every client signs this.
    Open,
    /// Any account.
    Signed,
    /// Any account, or nothing on a name server that has no way to know the users.
    Listing,
    /// What [`check_send`](crate::account::Caller::check_send) asks for.
    Send,
    /// As a send, but any account may use the cluster's reply topic.
    Reply,
    /// These rights on `topic`.
    Topic(Rights),
    /// These rights on the group in this field, and on `topic` if one is named.
    Group(&'static str, Rights),
    /// These rights on the group in this field, and on `topic`.
    Both(&'static str, Rights),
    /// What [`check_ack`](crate::account::Caller::check_ack) asks for.
    Ack,
    /// Rights on what its body, or the record that it points to, names.
    ByContent,
    /// `List` on every topic, or on every group.
    Every(Kind),
    Cluster(Rights),
    /// A super user, whom no policy and no white list can stand in for.
    Super,
}

const GROUP: &str = "consumerGroup";

/// A code that is missing here needs a super user.
pub(super) fn of(code: i32) -> Option<Class> {
    Some(match code {
        SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE => Class::Send,
        SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2 => Class::Reply,
        RECALL_MESSAGE => Class::Topic(PUB),
        QUERY_MESSAGE => Class::Topic(SUB_OR_GET),
        PULL_MESSAGE | LITE_PULL_MESSAGE | POP_MESSAGE | PEEK_MESSAGE | NOTIFICATION => {
            Class::Both(GROUP, SUB)
        }
        ACK_MESSAGE | CHANGE_MESSAGE_INVISIBLE_TIME => Class::Ack,
        POLLING_INFO => Class::Both(GROUP, GET),
        QUERY_CONSUMER_OFFSET => Class::Both(GROUP, SUB_OR_GET),
        UPDATE_CONSUMER_OFFSET => Class::Both(GROUP, SUB_OR_UPDATE),
        SEARCH_OFFSET_BY_TIMESTAMP | GET_MAX_OFFSET | GET_MIN_OFFSET => Class::Topic(GET_OFFSETS),
        GET_EARLIEST_MSG_STORETIME
        | GET_TOPIC_STATS_INFO
        | GET_TOPIC_CONFIG
        | QUERY_TOPIC_CONSUME_BY_WHO => Class::Topic(GET_TOPIC),
        GET_CONSUMER_LIST_BY_GROUP => Class::Group(GROUP, SUB_OR_GET),
        GET_CONSUMER_CONNECTION_LIST | GET_CONSUME_STATS => Class::Group(GROUP, GET),
        // The answer has the group's filter, if one is named.
        QUERY_CONSUME_QUEUE => Class::ByContent,
        GET_SUBSCRIPTIONGROUP_CONFIG => Class::Group("group", GET),
        HEART_BEAT
        | LOCK_BATCH_MQ
        | UNLOCK_BATCH_MQ
        | CONSUMER_SEND_MSG_BACK
        | END_TRANSACTION
        | VIEW_MESSAGE_BY_ID
        | QUERY_ASSIGNMENT
        | BATCH_ACK_MESSAGE
        | SET_MESSAGE_REQUEST_MODE
        | UPDATE_AND_CREATE_SUBSCRIPTIONGROUP
        | UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST
        | UPDATE_AND_CREATE_TOPIC_LIST
        | CONSUME_MESSAGE_DIRECTLY => Class::ByContent,
        // These touch nothing but the sender's own connection.
        UNREGISTER_CLIENT | CHECK_CLIENT_CONFIG => Class::Signed,
        GET_SYSTEM_TOPIC_LIST_FROM_BROKER => Class::Signed,

        UPDATE_AND_CREATE_TOPIC => Class::Topic(CREATE),
        DELETE_TOPIC_IN_BROKER | DELETE_TOPIC_IN_NAMESRV => Class::Topic(DELETE),
        DELETE_SUBSCRIPTIONGROUP => Class::Group("groupName", DELETE),
        INVOKE_BROKER_TO_RESET_OFFSET => Class::Both("group", UPDATE),
        GET_CONSUMER_RUNNING_INFO => Class::Group(GROUP, ADMIN_GET),
        GET_ALL_TOPIC_CONFIG => Class::Every(Kind::Topic),
        GET_ALL_SUBSCRIPTIONGROUP_CONFIG => Class::Every(Kind::Group),
        GET_PRODUCER_CONNECTION_LIST
        | GET_BROKER_CONFIG
        | GET_BROKER_RUNTIME_INFO
        | VIEW_BROKER_STATS_DATA
        | GET_BROKER_CONSUME_STATS
        | GET_ALL_PRODUCER_INFO
        | GET_ALL_MESSAGE_REQUEST_MODE
        | AUTH_GET_USER
        | AUTH_LIST_USER
        | AUTH_GET_ACL
        | AUTH_LIST_ACL => Class::Cluster(ADMIN_GET),
        UPDATE_BROKER_CONFIG
        | CLEAN_UNUSED_TOPIC
        | CLEAN_EXPIRED_CONSUMEQUEUE
        | DELETE_EXPIRED_COMMITLOG
        | AUTH_CREATE_USER
        | AUTH_UPDATE_USER
        | AUTH_DELETE_USER
        | AUTH_CREATE_ACL
        | AUTH_UPDATE_ACL
        | AUTH_DELETE_ACL => Class::Cluster(UPDATE),
        // Only brokers send these.
        CHECK_TRANSACTION_STATE
        | NOTIFY_CONSUMER_IDS_CHANGED
        | RESET_CONSUMER_CLIENT_OFFSET
        | PUSH_REPLY_MESSAGE_TO_CLIENT => Class::Super,

        GET_ROUTEINFO_BY_TOPIC => Class::Open,
        GET_BROKER_CLUSTER_INFO
        | GET_ALL_TOPIC_LIST_FROM_NAMESERVER
        | GET_TOPICS_BY_CLUSTER
        | GET_SYSTEM_TOPIC_LIST_FROM_NS
        | GET_KV_CONFIG
        | GET_KVLIST_BY_NAMESPACE => Class::Listing,
        WIPE_WRITE_PERM_OF_BROKER | ADD_WRITE_PERM_OF_BROKER | PUT_KV_CONFIG | DELETE_KV_CONFIG => {
            Class::Cluster(UPDATE)
        }
        GET_NAMESRV_CONFIG => Class::Cluster(ADMIN_GET),
        UPDATE_NAMESRV_CONFIG => Class::Cluster(UPDATE),
        // Whoever can change routes can have other accounts' messages sent to them.
        REGISTER_BROKER | UNREGISTER_BROKER | QUERY_DATA_VERSION | BROKER_HEARTBEAT => Class::Super,

        GET_BROKER_HA_STATUS
        | GET_BROKER_EPOCH_CACHE
        | CONTROLLER_GET_METADATA_INFO
        | CONTROLLER_GET_SYNC_STATE_DATA
        | GET_CONTROLLER_CONFIG
        | ULLAGE_REPORT
        | ULLAGE_DESCRIBE_VOTER
        | ULLAGE_LIST_CONTROLLERS => Class::Cluster(ADMIN_GET),
        CONTROLLER_ELECT_MASTER | CLEAN_BROKER_DATA => Class::Cluster(UPDATE),
        // A follower gets every message and every password.
        ULLAGE_REPLICATE | ULLAGE_FORWARD | ULLAGE_RAFT | ULLAGE_ASK_CONTROLLER => Class::Super,
        // Ullage only sends these, to a RocketMQ master.
        GET_ALL_CONSUMER_OFFSET | GET_ALL_DELAY_OFFSET | GET_TIMER_CHECK_POINT => Class::Super,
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
