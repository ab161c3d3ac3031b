//! Why a key has no effect.

use super::properties::Entry;

/// Passing over one of these could expose the broker, or cost messages.
pub(super) const VITAL: &str = "aclEnable aclFile adminToken authenticationEnabled authorizationEnabled \
     bindAddress brokerRole enableControllerMode enableDLegerCommitLog fileReservedTime \
     minInSyncReplicas retainUnconsumed storePathRootDir tls.config.file \
     tls.enable tls.server.mode tls.server.need.client.auth";

/// RocketMQ's keys that Ullage does without, and why. A `*` at either end stands for any text.
pub(super) const REASONS: &[(&str, &str)] = &[
    (
        "storePathIndex storePathConsumeQueue storeCheckpoint abortFile",
        "everything is under storePathRootDir, and RocketMQ ignores this key too",
    ),
    (
        "deleteCommitLogFilesInterval deleteConsumeQueueFilesInterval",
        "deletion paces itself by the latency of appends",
    ),
    (
        "flushDelayOffsetInterval timerFlush* timerProgressLog*",
        "the progress of delayed messages is saved every second",
    ),
    (
        "timerWheelEnable timerPrecisionMs timerRollWindowSlot timerCongestNumEachSlot",
        "timers are always on, exact to the millisecond, and have no wheel",
    ),
    (
        "revive* popRevive* popCk* enablePopBufferMerge enablePopBatchAck enablePopLog \
         enableSkipLongAwaitingAck popConsumerKVService* popConsumerFSServiceInit",
        "POP keeps leases, and has no checkpoints, revive log or RocksDB",
    ),
    (
        "enableRetryTopicV2 retrieveMessageFromPopRetryTopicV1 popFromRetryProbability \
         popResponseReturnActualRetryTopic",
        "POP reads a retry again from its own queue, in turn with new messages",
    ),
    (
        "popPolling* maxPopPollingSize popLongPolling* enableNotifyAfterPopOrderLockRelease \
         enableNotifyBeforePopCalculateLag",
        "a shard lets 20,000 pops wait, and wakes one as soon as there is a message for it",
    ),
    (
        "enablePopMessageThreshold popInflightMessageThreshold",
        "Ullage bounds the unacknowledged messages by the memory that their leases take",
    ),
    (
        "initPopOffsetByCheckMsgInMem",
        "a new POP group starts as any other; see accessMessageInMemoryMaxRatio",
    ),
    (
        "messageIndexEnable messageIndexSafe",
        "keys are always indexed",
    ),
    (
        "*ThreadPool* *PoolQueueCapacity *Threads *ThreadNum *SemaphoreValue useEpollNativeSelector \
         useReentrantLockWhenPutMessage",
        "Ullage runs one thread for each shard and has no pools; see shards",
    ),
    (
        "waitTimeMillsIn* brokerFastFailureEnable osPageCacheBusyTimeOutMills",
        "requests wait out a slow disk and are not failed after a set time",
    ),
    (
        "transientStorePool* warmMapedFileEnable transferMsgByHeap accessMessageInMemoryHotRatio \
         *LeastPages *ThoroughInterval flushInterval* commitIntervalCommitLog flushCommitLogTimed",
        "Ullage bypasses the page cache; see flushDiskType and memoryBudget",
    ),
    (
        "mappedFileSizeConsumeQueue* mapedFileSizeConsumeQueue maxHashSlotNum maxIndexNum",
        "each commitlog file has its own index, which sizes itself",
    ),
    (
        "destroyMapedFileIntervalForcibly redeleteHangedFileInterval",
        "Ullage maps no files",
    ),
    (
        "brokerIP2",
        "replicas reach each other where clients do, at brokerIP1",
    ),
    (
        "allAckInSyncStateSet totalReplicas",
        "every replica that is in sync acknowledges each message; see minInSyncReplicas",
    ),
    (
        "enableElectUncleanMaster",
        "a replica that is not in sync leads only after `ullage cluster switch --force`",
    ),
    (
        "haSend* haHousekeeping* haTransfer* haMax* slave* controllerHeartBeat* controllerType \
         enableSlaveActingMaster preferredLeaderId storePathEpochFile storePathBrokerIdentity",
        "Ullage's replication has a protocol, files and timing of its own",
    ),
    (
        "fetchNamesrvAddrInterval",
        "list the name servers in namesrvAddr",
    ),
    (
        "disableConsumeIfConsumerReadSlowly consumerFallbehindThreshold coldData* *ColdRead*",
        "a consumer that is far behind gives way to producers, and is never cut off",
    ),
    (
        "checkCRCOnRecover enabledAppendPropCRC forceVerifyPropCRC",
        "the whole of every record has a checksum, which is always checked",
    ),
    (
        "metrics* metricGrpc* metricLogging*",
        "Prometheus metrics are at /metrics of adminListenAddress",
    ),
    (
        "registerNameServerPeriod registerBrokerTimeoutMills forceRegister compressedRegister",
        "the broker registers every 30 seconds, and whenever a route changes",
    ),
    (
        "userCache* aclCache* statefulAuth*",
        "all users and policies are in memory, and a change counts at once",
    ),
    (
        "authConfigPath",
        "users and policies are in the store's config directory",
    ),
    (
        "tls.test.mode.enable",
        "the broker makes a certificate if tls.server.certPath names none",
    ),
    (
        "tls.server.authClient",
        "a client's certificate is verified whenever tls.server.need.client.auth asks for one",
    ),
    (
        "tls.server.keyPassword tls.client.keyPassword",
        "a key may have no password; take it off with `openssl pkey`",
    ),
];

/// Explains a key that is not among the `known` ones.
pub(super) fn why(key: &str, known: &[&str]) -> String {
    if let Some(reason) = listed_reason(key) {
        return reason.into();
    }
    match nearest(key, known) {
        Some((0, name)) => format!("keys are case-sensitive; did you mean {name}?"),
        Some((_, name)) => format!("there is no such key; did you mean {name}?"),
        None => "Ullage has no such setting".into(),
    }
}

/// The key that was probably meant, and how many letters differ.
fn nearest<'a>(key: &str, known: &[&'a str]) -> Option<(usize, &'a str)> {
    let listed = REASONS.iter().flat_map(|(keys, _)| keys.split_whitespace());
    let candidates = known
        .iter()
        .copied()
        .chain(listed.filter(|name| !name.contains('*')));
    let lower = key.to_ascii_lowercase();
    candidates
        .filter(|name| name.len().abs_diff(key.len()) <= name.len() / 4)
        .map(|name| {
            (
                strsim::osa_distance(&lower, &name.to_ascii_lowercase()),
                name,
            )
        })
        .filter(|(distance, name)| *distance <= max_typos(name))
        .min()
}

/// With more letters wrong than this, the key was hardly meant.
pub(super) fn max_typos(key: &str) -> usize {
    (key.len() / 4).min(3)
}

fn listed_reason(key: &str) -> Option<&'static str> {
    let matches = |pattern: &str| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(_), Some(_)) => key.contains(pattern.trim_matches('*')),
        (Some(end), None) => key.ends_with(end),
        (None, Some(start)) => key.starts_with(start),
        (None, None) => key == pattern,
    };
    let found = REASONS
        .iter()
        .find(|(patterns, _)| patterns.split_whitespace().any(matches));
    found.map(|&(_, reason)| reason)
}

/// The cure for a line that sets no known key, where a warning would not do: it was plainly meant,
/// and it may ask for a safety.
pub(super) fn plainly_meant(
    entry: &Entry,
    known: &[&str],
    is_set: impl Fn(&str) -> bool,
) -> Option<String> {
    let key = &*entry.key;
    // A known key runs into its value, as with the `＝` of a CJK keyboard.
    if let Some((at, found)) = key.char_indices().find(|(_, c)| !c.is_ascii())
        && known.contains(&&key[..at])
    {
        let found = found.escape_debug();
        return Some(format!("the key is followed by {found}; write a plain ="));
    }
    let unset = || VITAL.split_whitespace().filter(|vital| !is_set(vital));
    // As after `export`, among a JVM's flags, or below a line that ends in a backslash.
    let value = entry.value.as_deref().unwrap_or_default().replace(' ', "");
    if let Some(meant) = unset().find(|vital| value.contains(&format!("{vital}="))) {
        return Some(format!(
            "its value holds another key; write {meant} on a line of its own"
        ));
    }
    let meant = match key {
        _ if listed_reason(key).is_some() => return None,
        "enableAcl" | "enableACL" => "aclEnable",
        _ => nearest(key.strip_prefix("-D").unwrap_or(key), known)?.1,
    };
    (unset().any(|vital| vital == meant))
        .then(|| format!("there is no such key; write {meant}, or remove this line"))
}

pub(super) fn is_vital(key: &str) -> bool {
    VITAL.split_whitespace().any(|vital| vital == key)
}
