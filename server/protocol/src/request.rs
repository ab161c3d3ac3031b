//! Request codes, under RocketMQ's names.

// Sending
pub const SEND_MESSAGE: i32 = 10;
pub const SEND_MESSAGE_V2: i32 = 310;
pub const SEND_BATCH_MESSAGE: i32 = 320;
pub const SEND_REPLY_MESSAGE: i32 = 324;
pub const SEND_REPLY_MESSAGE_V2: i32 = 325;
pub const CONSUMER_SEND_MSG_BACK: i32 = 36;
pub const END_TRANSACTION: i32 = 37;
pub const RECALL_MESSAGE: i32 = 370;

// Reading
pub const PULL_MESSAGE: i32 = 11;
pub const LITE_PULL_MESSAGE: i32 = 361;
pub const QUERY_MESSAGE: i32 = 12;
pub const VIEW_MESSAGE_BY_ID: i32 = 33;

// POP
pub const POP_MESSAGE: i32 = 200050;
pub const ACK_MESSAGE: i32 = 200051;
pub const BATCH_ACK_MESSAGE: i32 = 200151;
pub const PEEK_MESSAGE: i32 = 200052;
pub const CHANGE_MESSAGE_INVISIBLE_TIME: i32 = 200053;
pub const NOTIFICATION: i32 = 200054;
pub const POLLING_INFO: i32 = 200055;
pub const QUERY_ASSIGNMENT: i32 = 400;
pub const SET_MESSAGE_REQUEST_MODE: i32 = 401;
pub const GET_ALL_MESSAGE_REQUEST_MODE: i32 = 402;

// Offsets
pub const QUERY_CONSUMER_OFFSET: i32 = 14;
pub const UPDATE_CONSUMER_OFFSET: i32 = 15;
pub const SEARCH_OFFSET_BY_TIMESTAMP: i32 = 29;
pub const GET_MAX_OFFSET: i32 = 30;
pub const GET_MIN_OFFSET: i32 = 31;
pub const GET_EARLIEST_MSG_STORETIME: i32 = 32;
pub const INVOKE_BROKER_TO_RESET_OFFSET: i32 = 222;

// Membership
pub const HEART_BEAT: i32 = 34;
pub const UNREGISTER_CLIENT: i32 = 35;
pub const GET_CONSUMER_LIST_BY_GROUP: i32 = 38;
pub const LOCK_BATCH_MQ: i32 = 41;
pub const UNLOCK_BATCH_MQ: i32 = 42;
pub const CHECK_CLIENT_CONFIG: i32 = 46;

// From a broker to a client
pub const CHECK_TRANSACTION_STATE: i32 = 39;
pub const NOTIFY_CONSUMER_IDS_CHANGED: i32 = 40;
pub const RESET_CONSUMER_CLIENT_OFFSET: i32 = 220;
pub const GET_CONSUMER_RUNNING_INFO: i32 = 307;
pub const CONSUME_MESSAGE_DIRECTLY: i32 = 309;
pub const PUSH_REPLY_MESSAGE_TO_CLIENT: i32 = 326;

// Administration
pub const UPDATE_AND_CREATE_TOPIC: i32 = 17;
pub const UPDATE_AND_CREATE_TOPIC_LIST: i32 = 18;
pub const GET_ALL_TOPIC_CONFIG: i32 = 21;
pub const UPDATE_BROKER_CONFIG: i32 = 25;
pub const GET_BROKER_CONFIG: i32 = 26;
pub const GET_BROKER_RUNTIME_INFO: i32 = 28;
pub const UPDATE_AND_CREATE_SUBSCRIPTIONGROUP: i32 = 200;
pub const GET_ALL_SUBSCRIPTIONGROUP_CONFIG: i32 = 201;
pub const GET_TOPIC_STATS_INFO: i32 = 202;
pub const GET_CONSUMER_CONNECTION_LIST: i32 = 203;
pub const GET_PRODUCER_CONNECTION_LIST: i32 = 204;
pub const DELETE_SUBSCRIPTIONGROUP: i32 = 207;
pub const GET_CONSUME_STATS: i32 = 208;
pub const DELETE_TOPIC_IN_BROKER: i32 = 215;
pub const UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST: i32 = 225;
pub const QUERY_TOPIC_CONSUME_BY_WHO: i32 = 300;
pub const GET_SYSTEM_TOPIC_LIST_FROM_BROKER: i32 = 305;
pub const CLEAN_EXPIRED_CONSUMEQUEUE: i32 = 306;
pub const VIEW_BROKER_STATS_DATA: i32 = 315;
pub const CLEAN_UNUSED_TOPIC: i32 = 316;
pub const GET_BROKER_CONSUME_STATS: i32 = 317;
pub const QUERY_CONSUME_QUEUE: i32 = 321;
pub const GET_ALL_PRODUCER_INFO: i32 = 328;
pub const DELETE_EXPIRED_COMMITLOG: i32 = 329;
pub const GET_TOPIC_CONFIG: i32 = 351;
pub const GET_SUBSCRIPTIONGROUP_CONFIG: i32 = 352;
/// Asks for one of the admin API's reports, whose route is the field `path`.
pub const ULLAGE_REPORT: i32 = 9120;

// Users and policies
pub const AUTH_CREATE_USER: i32 = 3001;
pub const AUTH_UPDATE_USER: i32 = 3002;
pub const AUTH_DELETE_USER: i32 = 3003;
pub const AUTH_GET_USER: i32 = 3004;
pub const AUTH_LIST_USER: i32 = 3005;
pub const AUTH_CREATE_ACL: i32 = 3006;
pub const AUTH_UPDATE_ACL: i32 = 3007;
pub const AUTH_DELETE_ACL: i32 = 3008;
pub const AUTH_GET_ACL: i32 = 3009;
pub const AUTH_LIST_ACL: i32 = 3010;

// Name server
pub const PUT_KV_CONFIG: i32 = 100;
pub const GET_KV_CONFIG: i32 = 101;
pub const DELETE_KV_CONFIG: i32 = 102;
pub const GET_KVLIST_BY_NAMESPACE: i32 = 219;
pub const GET_ROUTEINFO_BY_TOPIC: i32 = 105;
pub const GET_BROKER_CLUSTER_INFO: i32 = 106;
pub const GET_ALL_TOPIC_LIST_FROM_NAMESERVER: i32 = 206;
pub const DELETE_TOPIC_IN_NAMESRV: i32 = 216;
pub const GET_TOPICS_BY_CLUSTER: i32 = 224;
pub const GET_SYSTEM_TOPIC_LIST_FROM_NS: i32 = 304;
pub const WIPE_WRITE_PERM_OF_BROKER: i32 = 205;
pub const ADD_WRITE_PERM_OF_BROKER: i32 = 327;
pub const UPDATE_NAMESRV_CONFIG: i32 = 318;
pub const GET_NAMESRV_CONFIG: i32 = 319;

// From a broker to a name server
pub const REGISTER_BROKER: i32 = 103;
pub const UNREGISTER_BROKER: i32 = 104;
pub const QUERY_DATA_VERSION: i32 = 322;
pub const BROKER_HEARTBEAT: i32 = 904;

// Between replicas, and about them. RocketMQ has no codes from 9100 on.
pub const GET_ALL_CONSUMER_OFFSET: i32 = 43;
pub const GET_ALL_DELAY_OFFSET: i32 = 45;
pub const GET_TIMER_CHECK_POINT: i32 = 60;
pub const GET_BROKER_HA_STATUS: i32 = 907;
pub const GET_BROKER_EPOCH_CACHE: i32 = 1007;
pub const ULLAGE_REPLICATE: i32 = 9100;
pub const ULLAGE_FORWARD: i32 = 9101;

// Controller
pub const CONTROLLER_ELECT_MASTER: i32 = 1002;
pub const CONTROLLER_GET_METADATA_INFO: i32 = 1005;
pub const CONTROLLER_GET_SYNC_STATE_DATA: i32 = 1006;
pub const GET_CONTROLLER_CONFIG: i32 = 1010;
pub const CLEAN_BROKER_DATA: i32 = 1011;
pub const ULLAGE_RAFT: i32 = 9110;
pub const ULLAGE_DESCRIBE_VOTER: i32 = 9111;
pub const ULLAGE_ASK_CONTROLLER: i32 = 9112;
pub const ULLAGE_LIST_CONTROLLERS: i32 = 9113;
