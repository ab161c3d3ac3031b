//! Protections and features that a file can ask for and Ullage lacks. It refuses such a file, so that
//! it never runs without them silently.

use super::keys::key;
use super::reader::Reader;
use super::value::{Value, boolean, integer};

/// The values of a key that ask for what is missing.
#[derive(Clone, Copy)]
pub(super) enum When {
    True,
    False,
    Above(i64),
    Set,
}

use When::{Above, False, Set, True};

/// The keys with spaces between them, when they are refused, and why.
pub(super) type Unsupported = (&'static str, When, &'static str);

#[rustfmt::skip]
pub(super) const BROKER: &[Unsupported] = &[
    ("duplicationEnable", True, "Ullage replicates by brokerRole or enableControllerMode alone"),
    ("fetchNamesrvAddrByAddressServer fetchNameSrvAddrByDnsLookup", True,
        "Ullage registers only with the name servers that namesrvAddr lists"),
    ("messageStorePlugIn", Set, "Ullage has no plug-ins, so no tiered storage keeps what expires"),
    ("enableLmq enableMultiDispatch", True, "Ullage has no light message queues"),
    ("serverLoadBalancerEnable", False, "Ullage gives a pulled queue to only one member of a group"),
    ("filterServerNums", Above(0), "Ullage has no class filters"),
    ("useStaticSubscription", True, "Ullage takes subscriptions from consumers alone"),
    ("rejectPullConsumerEnable", True, "Ullage cannot tell every pull consumer from a push consumer"),
    ("startAcceptSendRequestTimeStamp", Above(0), "Ullage takes sends whenever brokerPermission allows"),
    ("timerStopEnqueue timerStopDequeue", True, "Ullage cannot pause timers"),
];

#[rustfmt::skip]
pub(super) const NAME_SERVER: &[Unsupported] = &[
    ("supportActingMaster", True, "Ullage lets no slave act as a master"),
    ("clusterTest", True, "Ullage asks no other name server for routes"),
];

pub(super) fn refuse(file: &mut Reader, unsupported: &[Unsupported]) {
    for &(names, when, why) in unsupported {
        let is_asking = |value: &mut Value| match when {
            True => boolean(value),
            False => Ok(!boolean(value)?),
            Above(most) => Ok(integer(0..=i64::MAX)(value)? > most),
            Set => Ok(true),
        };
        for name in names.split(' ') {
            if file.read(&key(name, None, why), &is_asking) == Some(true) {
                file.refuse(name, format!("{why}; remove this line to run that way"));
            }
        }
    }
}
