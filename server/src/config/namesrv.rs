//! The keys of a name server that runs alone.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::host::Host;
use super::reader::Key::RocketMq;
use super::reader::Reader;
use super::security::Security;
use super::value::{self, boolean, integer, ip_address};

#[derive(Debug)]
pub(crate) struct NameServerSettings {
    pub(crate) address: SocketAddr,
    pub(crate) kv_file: PathBuf,
    /// Whether routes include the order of an ordered topic's queues.
    pub(crate) gives_order: bool,
    pub(crate) security: Security,
}

impl NameServerSettings {
    pub(super) fn read(file: &mut Reader, host: &Host) -> Self {
        for (key, lack) in [
            ("enableControllerInNamesrv", "Ullage has no controller"),
            (
                "supportActingMaster",
                "Ullage lets no slave act as a master",
            ),
            ("clusterTest", "Ullage asks no other name server for routes"),
        ] {
            if file.optional(RocketMq(key), boolean) == Some(true) {
                file.refuse(key, format!("{lack}; remove this line to run that way"));
            }
        }
        Self {
            // Whoever connects can change routes, so other machines get in only when asked for.
            address: SocketAddr::new(
                file.get(RocketMq("bindAddress"), "127.0.0.1", ip_address),
                file.get(RocketMq("listenPort"), "9876", integer(1..=u16::MAX)),
            ),
            kv_file: kv_file(file, host),
            gives_order: file.get(RocketMq("orderMessageEnable"), "false", boolean),
            security: Security::read_inbound(file, host),
        }
    }
}

fn kv_file(file: &mut Reader, host: &Host) -> PathBuf {
    const KEY: &str = "kvConfigPath";
    let under = |directory: &Path| directory.join("namesrv/kvConfig.json");
    match (file.optional(RocketMq(KEY), value::path), &host.home) {
        (Some(path), _) => path,
        (None, _) if !file.has_file() => under(Path::new(".")),
        (None, Some(home)) => under(home),
        (None, None) => {
            file.refuse(KEY, "this user has no home directory for ~/namesrv; set it");
            PathBuf::new()
        }
    }
}
