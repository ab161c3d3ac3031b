//! Why a key has no effect.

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
        "brokerIP2 haListenPort haMasterAddress haSend* haHousekeeping* haTransfer* slave* dLeger* \
         controller* totalReplicas *InSyncReplicas allAckInSyncStateSet enableSlaveActingMaster",
        "Ullage does not replicate",
    ),
    (
        "fetchNamesrvAddr* fetchNameSrvAddr*",
        "list the name servers in namesrvAddr",
    ),
    (
        "registerNameServerPeriod registerBrokerTimeoutMills forceRegister compressedRegister",
        "the broker registers every 30 seconds, and whenever a route changes",
    ),
    (
        "tls.test.mode.enable",
        "the broker makes a certificate if tls.server.certPath names none",
    ),
    (
        "tls.server.authClient tls.client.authServer",
        "the other side is verified whenever a trustCertPath is in use",
    ),
    (
        "tls.server.keyPassword tls.client.keyPassword",
        "a key may have no password; take it off with `openssl pkey`",
    ),
    ("tls.config.file", "write the tls keys in this file"),
];

/// Explains a key that is not among the `known` ones.
pub(super) fn why(key: &str, known: &[&str]) -> String {
    if let Some(reason) = listed_reason(key) {
        return reason.into();
    }
    let listed = REASONS.iter().flat_map(|(keys, _)| keys.split_whitespace());
    let candidates = known
        .iter()
        .copied()
        .chain(listed.filter(|name| !name.contains('*')));
    let lower = key.to_ascii_lowercase();
    let nearest = candidates
        .filter(|name| name.len().abs_diff(key.len()) <= name.len() / 4)
        .map(|name| {
            (
                strsim::osa_distance(&lower, &name.to_ascii_lowercase()),
                name,
            )
        })
        .filter(|(distance, name)| *distance <= (name.len() / 4).min(3))
        .min();
    match nearest {
        Some((0, name)) => format!("keys are case-sensitive; did you mean {name}?"),
        Some((_, name)) => format!("there is no such key; did you mean {name}?"),
        None => "Ullage has no such setting".into(),
    }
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

/// The refusal for a known key that runs into its value, as with the `＝` of a CJK keyboard.
/// A warning would not do: the line was plainly meant, and it may ask for a safety.
pub(super) fn mistyped_separator(key: &str, known: &[&str]) -> Option<String> {
    let (name, rest) = key.split_at(key.find(|c: char| !c.is_ascii())?);
    let found = rest.chars().next()?.escape_debug();
    known
        .contains(&name)
        .then(|| format!("{name} is followed by {found}; write a plain ="))
}
