//! Protections and features that a file can ask for and Ullage does not give. It never runs without
//! them silently.

use super::reader::Key::RocketMq;
use super::reader::Reader;
use super::value::{Parser, Value, boolean, choice, integer};

const REPLICATION: &str = "Ullage does not replicate";
const ACCESS_CONTROL: &str =
    "Ullage lacks RocketMQ 5's users and policies, and has aclEnable in their place";
const DISCOVERY: &str = "Ullage registers only with the name servers that namesrvAddr lists";
const LIGHT_QUEUES: &str = "Ullage has no light message queues";
const TIMERS: &str = "Ullage cannot pause timers";

/// Each key with the value that asks for what is missing.
#[rustfmt::skip]
const SWITCHES: &[(&str, bool, &str)] = &[
    ("enableDLegerCommitLog", true, REPLICATION),
    ("enableControllerMode", true, REPLICATION),
    ("duplicationEnable", true, REPLICATION),
    ("authenticationEnabled", true, ACCESS_CONTROL),
    ("authorizationEnabled", true, ACCESS_CONTROL),
    ("fetchNamesrvAddrByAddressServer", true, DISCOVERY),
    ("fetchNameSrvAddrByDnsLookup", true, DISCOVERY),
    ("enableLmq", true, LIGHT_QUEUES),
    ("enableMultiDispatch", true, LIGHT_QUEUES),
    ("rejectPullConsumerEnable", true, "Ullage cannot tell every pull consumer from a push consumer"),
    ("useStaticSubscription", true, "Ullage takes subscriptions from consumers alone"),
    ("timerStopEnqueue", true, TIMERS),
    ("timerStopDequeue", true, TIMERS),
];

const ROLES: &[(&str, bool)] = &[
    ("ASYNC_MASTER", false),
    ("SYNC_MASTER", true),
    ("SLAVE", true),
];
const REQUEST_MODES: &[(&str, bool)] = &[("PULL", false), ("POP", true)];

#[rustfmt::skip]
pub(super) fn refuse_missing(file: &mut Reader) {
    for &(key, asking, lack) in SWITCHES {
        refuse(file, key, boolean, |value| value == asking, lack);
    }
    let number = || integer(0..=i64::MAX);
    let text = |value: &mut Value| Ok(value.text.to_owned());
    refuse(file, "brokerRole", choice(ROLES), |replicated| replicated, REPLICATION);
    refuse(file, "brokerId", integer(-1..=i32::MAX), |id| id != 0, REPLICATION);
    refuse(file, "inSyncReplicas", number(), |copies| copies > 1, REPLICATION);
    refuse(file, "minInSyncReplicas", number(), |copies| copies > 1, REPLICATION);
    refuse(file, "defaultMessageRequestMode", choice(REQUEST_MODES), |pop| pop, "Ullage has no POP");
    refuse(file, "filterServerNums", number(), |servers| servers > 0, "Ullage has no class filters");
    refuse(file, "messageStorePlugIn", text, |_| true, "Ullage has no plug-ins, so no tiered storage keeps what expires");
    refuse(file, "startAcceptSendRequestTimeStamp", number(), |time| time > 0, "Ullage takes sends whenever brokerPermission allows");
}

fn refuse<T>(
    file: &mut Reader,
    key: &'static str,
    parse: impl Parser<T>,
    asks_for_it: impl FnOnce(T) -> bool,
    lack: &str,
) {
    if file.optional(RocketMq(key), parse).is_some_and(asks_for_it) {
        file.refuse(key, format!("{lack}; remove this line to run that way"));
    }
}
