//! What the defaults need to know about this machine. Finding out sends nothing.

use std::env;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

pub(super) struct Host {
    pub(super) name: String,
    pub(super) home: Option<PathBuf>,
    pub(super) rocketmq_home: Option<PathBuf>,
    /// Where RocketMQ looks for tls.properties by default.
    pub(super) rocketmq_etc: PathBuf,
    /// The flags that RocketMQ's start scripts would give its JVM.
    pub(super) java_options: String,
    /// These are in the kernel's order, without loopback.
    pub(super) addresses: Vec<InterfaceAddress>,
}

pub(super) struct InterfaceAddress {
    pub(super) ip: IpAddr,
    /// Whether it is up and faces other machines, unlike a container bridge or a tunnel.
    pub(super) outward: bool,
}

impl Host {
    pub(super) fn detect() -> Self {
        // A sandbox may forbid netlink. Settings that need an address then warn of having none.
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        let addresses = interfaces
            .iter()
            .filter(|i| !i.is_loopback())
            .map(|interface| {
                let bridge = Path::new("/sys/class/net")
                    .join(&interface.name)
                    .join("bridge");
                InterfaceAddress {
                    ip: interface.ip(),
                    outward: interface.is_oper_up()
                        && !interface.is_p2p()
                        && !interface.is_link_local()
                        && !bridge.exists(),
                }
            });
        Self {
            name: rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned(),
            home: env::home_dir(),
            rocketmq_home: env::var_os("ROCKETMQ_HOME")
                .filter(|home| !home.is_empty())
                .map(PathBuf::from),
            rocketmq_etc: "/etc/rocketmq".into(),
            java_options: ["JAVA_OPT", "JAVA_OPT_EXT"]
                .map(|name| env::var(name).unwrap_or_default())
                .join(" "),
            addresses: addresses.collect(),
        }
    }
}
