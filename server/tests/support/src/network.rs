//! Network namespaces. All of this needs root.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::{panic, thread};

use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

/// A network namespace with one address, on the bridge of a [`lan`].
#[derive(Clone)]
pub struct Host {
    pub ip: Ipv4Addr,
    namespace: Arc<File>,
}

/// Runs `work` on a thread whose network has loopback alone, as have the processes that it starts.
#[allow(unsafe_code)]
pub fn in_new_network<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    on_own_thread(|| {
        // SAFETY: Only unsharing the table of descriptors is unsound, and this does not.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }
            .expect("cannot make a network");
        execute("ip link set lo up");
        work()
    })
}

/// Runs `work` in a new network, from which it reaches so many hosts and nothing else.
pub fn lan<T: Send>(hosts: u8, work: impl FnOnce(Vec<Host>) -> T + Send) -> T {
    in_new_network(|| {
        execute("ip link add name lan up type bridge");
        execute("ip address add 10.0.0.254/24 dev lan");
        work(Vec::from_iter((1..=hosts).map(Host::plug_in)))
    })
}

/// Runs `work` on a thread that takes `hosts`, `resolv.conf` and `nsswitch.conf` from `directory`, as do
/// the processes that it starts. To change one, write into it.
#[allow(unsafe_code)]
pub fn with_own_names<T: Send>(directory: &Path, work: impl FnOnce() -> T + Send) -> T {
    on_own_thread(|| {
        // SAFETY: Only unsharing the table of descriptors is unsound, and this does not.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }
            .expect("cannot make a mount namespace");
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        mount_change("/", private).expect("cannot make the mounts private");
        for name in ["hosts", "resolv.conf", "nsswitch.conf"] {
            mount_bind(directory.join(name), Path::new("/etc").join(name)).expect(name);
        }
        work()
    })
}

pub(crate) fn inside<T: Send>(namespace: &File, work: impl FnOnce() -> T + Send) -> T {
    on_own_thread(|| {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
            .expect("cannot enter the network namespace");
        work()
    })
}

impl Host {
    fn plug_in(number: u8) -> Self {
        let namespace = in_new_network(|| File::open("/proc/thread-self/ns/net").unwrap());
        let path = format!("/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd());
        execute(&format!(
            "ip link add name host{number} master lan up type veth peer name eth0 netns {path}"
        ));
        let host = Self {
            ip: Ipv4Addr::new(10, 0, 0, number),
            namespace: Arc::new(namespace),
        };
        host.inside(|| {
            execute(&format!("ip address add {}/24 dev eth0", host.ip));
            execute("ip link set eth0 up");
            execute("nft add table ip cut");
            execute("nft add chain ip cut input { type filter hook input priority 0 ; }");
        });
        host
    }

    /// From now on it drops all that `other` sends it. What it sends still arrives there.
    pub fn ignore(&self, other: &Self) {
        self.inside(|| {
            execute(&format!(
                "nft add rule ip cut input ip saddr {} drop",
                other.ip
            ))
        });
    }

    pub fn heal(&self) {
        self.inside(|| execute("nft flush chain ip cut input"));
    }

    /// Runs `work` on this host, as are the processes that it starts.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        inside(&self.namespace, work)
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|failure| panic::resume_unwind(failure))
}

#[track_caller]
fn execute(line: &str) {
    let mut words = line.split(' ');
    crate::run(Command::new(words.next().unwrap()).args(words)).exits(0);
}
