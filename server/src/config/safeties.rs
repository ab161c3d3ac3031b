//! Protections that a file can ask for and Ullage does not give. It never runs without them silently.

use super::reader::Key::RocketMq;
use super::reader::Reader;
use super::value::{Parser, boolean, choice, integer};

const REPLICATION: &str = "Ullage does not replicate";
const ACCESS_CONTROL: &str =
    "Ullage lacks RocketMQ 5's users and policies, and has aclEnable in their place";

const ROLES: &[(&str, bool)] = &[
    ("ASYNC_MASTER", false),
    ("SYNC_MASTER", true),
    ("SLAVE", true),
];

#[rustfmt::skip]
pub(super) fn refuse_missing(file: &mut Reader) {
    let number = || integer(0..=i32::MAX);
    refuse(file, "brokerRole", choice(ROLES), |replicated| replicated, REPLICATION);
    refuse(file, "brokerId", integer(-1..=i32::MAX), |id| id != 0, REPLICATION);
    refuse(file, "enableDLegerCommitLog", boolean, |on| on, REPLICATION);
    refuse(file, "enableControllerMode", boolean, |on| on, REPLICATION);
    refuse(file, "inSyncReplicas", number(), |copies| copies > 1, REPLICATION);
    refuse(file, "minInSyncReplicas", number(), |copies| copies > 1, REPLICATION);
    refuse(file, "authenticationEnabled", boolean, |on| on, ACCESS_CONTROL);
    refuse(file, "authorizationEnabled", boolean, |on| on, ACCESS_CONTROL);
}

fn refuse<T>(
    file: &mut Reader,
    key: &'static str,
    parse: impl Parser<T>,
    asks_for_it: fn(T) -> bool,
    lack: &str,
) {
    if file.optional(RocketMq(key), parse).is_some_and(asks_for_it) {
        file.refuse(key, format!("{lack}; remove this line to run without that"));
    }
}
