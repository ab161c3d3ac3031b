//! Every key that Ullage reads, with its default and its meaning.
//!
//! A new key is a row here, and a field that [`Reader::get`](super::reader::Reader::get) fills.
//! `make reference` then rewrites docs/reference/settings.md.

pub(super) struct Key {
    pub(super) name: &'static str,
    /// This is written as it would be in the file. Where there is none, the meaning says what holds.
    pub(super) default: Option<&'static str>,
    #[cfg_attr(not(test), expect(dead_code, reason = "a test writes the reference"))]
    pub(super) meaning: &'static str,
    /// RocketMQ has no such key, so it cannot read the value differently.
    pub(super) is_ullage_only: bool,
    /// `mqadmin` and SIGHUP may set it. No path, address or safety is such a key, and none that
    /// weakens an acknowledgement.
    pub(super) is_changeable: bool,
}

/// A heading of the reference, with its keys.
pub(super) type Section = (&'static str, &'static [Key]);

pub(super) const BROKER: &[Section] = &[
    ("Names and addresses", ADDRESSES),
    ("Store", STORE),
    ("Replication", REPLICATION),
    ("Retention", RETENTION),
    ("Topics and consumers", TOPICS),
    ("Kinds of message", MESSAGES),
    INBOUND_SECURITY,
    OUTBOUND_SECURITY,
    ("Administration", ADMINISTRATION),
];

pub(super) const NAME_SERVER: &[Section] = &[
    ("Name server", ROUTING),
    INBOUND_SECURITY,
    OUTBOUND_SECURITY,
];

#[rustfmt::skip]
const ADDRESSES: &[Key] = &[
    key("brokerClusterName", Some("DefaultCluster"), "The cluster's name in routes."),
    key("brokerName", Some("broker-a"), "The broker's name in routes. RocketMQ defaults to the host's."),
    key("brokerIP1", None,
        "The address or host name that routes give; never bound. Defaults to `bindAddress` if \
         specific, else an outward interface's address."),
    key("bindAddress", None,
        "Where broker and name server listen: `127.0.0.1`, or every interface once `brokerIP1`, an \
         outside address or a name server is given."),
    key("listenPort", Some("10911"), "The broker's port. The VIP port is 2 below."),
    key("grpcServerPort", Some("8081"),
        "The port for [gRPC clients](../grpc.md); `0` for none. Unset, it is given up if it is taken.").ullage_only(),
    key("namesrvListenPort", Some("9876"), "The embedded name server's port; `0` for none.").ullage_only(),
    key("outsideAddress", None,
        "Where [outside clients](../network.md) reach `listenPort`, as `host:port`; never bound.").ullage_only(),
    key("outsideNamesrvListenPort", None,
        "A second port of the embedded name server, whose routes give outside addresses: 9877 once \
         `outsideAddress` is set; `0` for none.").ullage_only(),
    key("outsideGrpcAddress", None,
        "Where outside clients reach `outsideGrpcListenPort`, as `host:port`; never bound.").ullage_only(),
    key("outsideGrpcListenPort", None,
        "A second gRPC port, whose routes give outside addresses: 8082 once `outsideGrpcAddress` is set; \
         `0` for none.").ullage_only(),
    key("namesrvAddr", None, "Name servers to register with: `host:port;host:port`."),
    key("brokerPermission", Some("6"),
        "`4` drains the broker by leaving producers' routes. `2` closes it to consumers.").changeable(),
];

#[rustfmt::skip]
const STORE: &[Key] = &[
    key("storePathRootDir", None, "The store: `~/store`, or `./store` with no file."),
    key("storePathCommitLog", None,
        "Another directory for the log, to which `commitlog` then links. Disk limits apply there. \
         The start fails if that log is another store's, or is not there, as on an unmounted disk."),
    key("mappedFileSizeCommitLog", Some("1GiB"),
        "A log file's length: a multiple of 4096, from 1 MiB to below 2 GiB."),
    key("flushDiskType", Some("SYNC_FLUSH"),
        "Acknowledged messages survive a power cut. With `ASYNC_FLUSH`, which is RocketMQ's default \
         and which tmpfs needs, they survive `kill -9`."),
    key("ioBackend", Some("auto"),
        "`uring` or `threads`. Where io_uring is ruled out, `auto` takes threads and `uring` \
         refuses to start.").ullage_only(),
    key("maxMessageSize", Some("4MiB"), "The largest body, up to 15 MiB."),
    key("shards", None,
        "Pinned threads, 1 to 256: one per physical core, within affinity and CPU quota. It may \
         change between runs.").ullage_only(),
    key("memoryBudget", None,
        "For backlogs, caches, indexes and buffers, shared evenly: half of the host's or cgroup's \
         memory. At least 8 MiB, and 4 per shard.").ullage_only(),
    key("scrubBytesPerSecond", Some("8MiB"),
        "How fast sealed files are checked for damage; `0` for never.").ullage_only(),
];

#[rustfmt::skip]
const REPLICATION: &[Key] = &[
    key("brokerRole", Some("ASYNC_MASTER"),
        "A fixed role. A `SYNC_MASTER` waits for its slaves, and an `ASYNC_MASTER` does not. A `SLAVE` \
         runs no name server."),
    key("brokerId", Some("0"), "0 for a master, and any higher number for a slave."),
    key("haMasterAddress", None, "A slave's master, as `host:port`. Unset: the name servers say."),
    key("haListenPort", None, "The port that slaves connect to. A `SYNC_MASTER` has `listenPort` + 1."),
    key("enableControllerMode", Some("false"),
        "Fail over automatically. `brokerRole` and `brokerId` are then ignored, and `namesrvAddr` is needed."),
    key("controllerAddr", None, "The addresses in the name servers' `controllerDLegerPeers`: `host:port;host:port`."),
    key("enableDLegerCommitLog", Some("false"),
        "Fail over automatically, with the brokers as their own controllers and two copies at least."),
    key("dLegerPeers", None, "Those brokers' voting ports: `n0-host:40911;n1-host:40911;n2-host:40911`."),
    key("dLegerSelfId", None, "Which of them this is."),
    key("dLegerGroup", None, "A name that they share. They refuse those with another."),
    key("minInSyncReplicas", None,
        "With fewer copies than this, sends are refused: 1, or 2 for a `SYNC_MASTER` and with DLedger's keys."),
    key("inSyncReplicas", None, "Likewise; the higher of the two counts."),
    key("enableAutoInSyncReplicas", Some("false"), "Only `minInSyncReplicas` counts, and it defaults to 1."),
    key("promotionHook", None,
        "A program that is run when this replica begins to lead, for instance to move an address.").ullage_only(),
];

#[rustfmt::skip]
const RETENTION: &[Key] = &[
    key("fileReservedTime", Some("72"), "Hours after its newest message at which a file expires.").changeable(),
    key("deleteWhen", Some("04"), "Local hours in which expired files are deleted: `04;16`.").changeable(),
    key("diskMaxUsedSpaceRatio", Some("75"),
        "Above this percentage used (10–95), they are deleted at any hour.").changeable(),
    key("diskSpaceCleanForciblyRatio", Some("85"), "Above this (30–85), files are deleted early.").changeable(),
    key("diskSpaceWarningLevelRatio", Some("90"), "Above this (35–90), sends are refused."),
    key("diskMinFreeBytes", None,
        "Replaces those three limits by 2.5, 1.5 and 1 times this much free space.").ullage_only(),
    key("cleanFileForciblyEnable", None,
        "Which files are deleted early. Unset: those that every group has read. `true`: the oldest. \
         `false`: none.").changeable(),
    key("deleteFileBatchMax", Some("10"), "The most unexpired files deleted in one round.").changeable(),
    key("cleanResourceInterval", Some("10000"), "Milliseconds between rounds; 500 while space is short."),
    key("retainUnconsumed", Some("false"),
        "Keep unread messages, and refuse sends if they fill the disk.").ullage_only().changeable(),
    key("retentionBytes", None, "Caps the log and its indexes; two files at least.").ullage_only().changeable(),
    key("pacedDeletion", Some("true"), "`false` unlinks files at once, as RocketMQ does.").ullage_only(),
];

#[rustfmt::skip]
const TOPICS: &[Key] = &[
    key("autoCreateTopicEnable", Some("true"), "A first send creates its topic.").changeable(),
    key("defaultTopicQueueNums", Some("8"),
        "The most queues of such a topic, 1 to 1024. Clients usually ask for 4.").changeable(),
    key("autoCreateSubscriptionGroup", Some("true"), "First use creates a consumer group.").changeable(),
    key("defaultMessageRequestMode", Some("PULL"),
        "`POP` has consumers pop if they leave rebalancing to the broker. `mqadmin setConsumeMode` \
         sets it for one group and topic.").changeable(),
    key("defaultPopShareQueueNum", Some("-1"),
        "A popping member has its own queues and those of so many others. With 0 or less it has all.").changeable(),
    key("clusterTopicEnable", Some("true"), "The topic named after the cluster is usable."),
    key("brokerTopicEnable", Some("true"), "The topic named after the broker is usable."),
    key("flushConsumerOffsetInterval", Some("5000"), "Milliseconds between saves of offsets, up to an hour."),
    key("accessMessageInMemoryMaxRatio", Some("40"),
        "Messages within this percentage of the host's memory of the log's end are *recent*. A new \
         group starts at a queue's first message only if that is recent."),
    key("maxTransferCountOnMessageInMemory", None, "Caps the client's count of recent messages in one pull."),
    key("maxTransferCountOnMessageInDisk", None, "Likewise for older messages."),
    key("maxTransferBytesOnMessageInMemory", None,
        "Caps the bytes of recent messages in one pull; one message always fits."),
    key("maxTransferBytesOnMessageInDisk", None, "Likewise for older messages."),
    key("enablePropertyFilter", Some("true"), "Allow SQL92 filters. RocketMQ defaults to `false`."),
    key("litePullMessageEnable", Some("true"), "Serve Java 5's lite pull consumers."),
];

#[rustfmt::skip]
const MESSAGES: &[Key] = &[
    key("messageDelayLevel", Some("1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h"),
        "Each level's delay from level 1, in `s`, `m`, `h` or `d`. Retries start at level 3."),
    key("timerMaxDelaySec", Some("259200"), "The furthest timer, up to ten years."),
    key("recallMessageEnable", Some("true"), "Producers may recall timers. RocketMQ defaults to `false`."),
    key("transactionTimeOut", Some("6000"),
        "Milliseconds before a half message's first check, unless it names its own."),
    key("transactionCheckInterval", Some("30000"), "Milliseconds between checks."),
    key("transactionCheckMax", Some("15"), "Checks before it is abandoned."),
    key("rejectTransactionMessage", Some("false"), "Refuse half messages."),
    key("traceOn", Some("true"), "Clients may trace."),
    key("msgTraceTopicName", Some("RMQ_SYS_TRACE_TOPIC"), "The topic for traces, which never delay deletion."),
    key("traceTopicEnable", Some("false"), "Create that topic at start, with one queue."),
    key("storeReplyMessageEnable", Some("true"), "Store replies as well as forwarding them."),
];

#[rustfmt::skip]
const INBOUND_SECURITY: Section = ("Access control and TLS", &[
    key("authenticationEnabled", Some("false"), "Requests need a user's signature."),
    key("authorizationEnabled", Some("false"), "They also need a policy that allows them."),
    key("initAuthenticationUser", None,
        r#"A super user, made at a start if it is absent: `{"username":"…","password":"…"}`."#),
    key("authenticationWhitelist", None,
        "Requests that need no signature: `34,apache.rocketmq.v2.HeartbeatRequest`."),
    key("authorizationWhitelist", None, "Requests that need no policy, written likewise."),
    key("migrateAuthFromV1Enabled", Some("false"), "Make a user of each account in `aclFile`, once."),
    key("authenticationProvider", None, "Not needed. A class that is not RocketMQ's own is refused."),
    key("authenticationMetadataProvider", None, "Likewise."),
    key("authenticationStrategy", None, "Likewise."),
    key("authorizationProvider", None, "Likewise."),
    key("authorizationMetadataProvider", None, "Likewise."),
    key("authorizationStrategy", None, "Likewise."),
    key("aclEnable", Some("false"), "Requests need an account of `aclFile`, in place of a user."),
    key("aclFile", None,
        "The accounts: `plain_acl.yml`, beside the settings or in `$ROCKETMQ_HOME/conf`.").ullage_only(),
    key("proxyProtocolFrom", None,
        "The [balancers](../network.md#behind-a-balancer) whose PROXY headers are believed: `192.0.2.7;10.1.0.0/24`.").ullage_only(),
    key("tls.config.file", None, "More `tls.` keys: `tls.properties`, in those places or `/etc/rocketmq`."),
    key("tls.server.mode", Some("permissive"), "Clients may use TLS, must (`enforcing`) or cannot (`disabled`)."),
    key("tls.server.certPath", None, "The certificate and its chain, as PEM. Unset: self-signed."),
    key("tls.server.keyPath", None, "Its private key, with no password."),
    key("tls.server.need.client.auth", Some("none"),
        "`optional` checks a client's certificate if it has one. `require` demands one."),
    key("tls.server.trustCertPath", None, "The authorities that sign clients' certificates."),
]);

#[rustfmt::skip]
const OUTBOUND_SECURITY: Section = ("Reaching name servers and peers", &[
    key("innerClientAuthenticationCredentials", None,
        r#"The super user or admin on name servers, controllers and replicas: `{"accessKey":"…","secretKey":"…"}`."#),
    key("tls.enable", Some("false"), "Reach them over TLS."),
    key("tls.client.trustCertPath", None, "The authorities that sign their certificates."),
    key("tls.client.authServer", None, "Verify them: on if there are such authorities."),
    key("tls.client.certPath", None, "The certificate shown to them."),
    key("tls.client.keyPath", None, "Its private key."),
]);

#[rustfmt::skip]
const ADMINISTRATION: &[Key] = &[
    key("adminListenAddress", Some("127.0.0.1:10980"),
        "The admin API. Beyond loopback it needs `adminToken`.").ullage_only(),
    key("adminToken", None, "16 or more characters that every admin request must bring.").ullage_only(),
    key("configBlackList", None, "Keys that `updateBrokerConfig` may not change: `a;b`."),
];

#[rustfmt::skip]
const ROUTING: &[Key] = &[
    // Whoever connects can change routes, so other machines get in only when that is asked for.
    key("bindAddress", Some("127.0.0.1"), "Where it listens."),
    key("listenPort", Some("9876"), "Its port."),
    key("outsideListenPort", None, "A second port, whose routes give each broker's `outsideAddress`.").ullage_only(),
    key("kvConfigPath", None, "Its saved keys and values: `~/namesrv/kvConfig.json`, or under `./` with no file."),
    key("orderMessageEnable", Some("false"), "Routes include an ordered topic's queue order.").changeable(),
    key("enableControllerInNamesrv", Some("false"), "It is also one of the controller's voters."),
    key("controllerDLegerPeers", None,
        "The voters, alike in every file: `n0-host:9878;n1-host:9878;n2-host:9878`. All must run for the \
         first start. After it, `ullage cluster add-voter` and `remove-voter` change who votes."),
    key("controllerDLegerSelfId", None, "Which of them this is. It listens on that port."),
    key("controllerDLegerGroup", None, "A name that the voters share. They refuse those with another."),
    key("controllerStorePath", None, "The voter's directory: `controller`, beside `kvConfigPath`."),
];

pub(super) const fn key(
    name: &'static str,
    default: Option<&'static str>,
    meaning: &'static str,
) -> Key {
    Key {
        name,
        default,
        meaning,
        is_ullage_only: false,
        is_changeable: false,
    }
}

impl Key {
    const fn ullage_only(mut self) -> Self {
        self.is_ullage_only = true;
        self
    }

    const fn changeable(mut self) -> Self {
        self.is_changeable = true;
        self
    }
}

pub(super) fn all(sections: &[Section]) -> impl Iterator<Item = &'static Key> {
    sections.iter().flat_map(|(_, keys)| *keys)
}
