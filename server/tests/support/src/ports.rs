use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};

use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use crate::Host;

const BLOCK: u16 = 8;
const CANDIDATES: std::ops::Range<u16> = 20_000..65_000;

/// A block of ports that is this test's until dropped, also while nothing listens on them.
///
/// The kernel gives none of them to outgoing connections, since they are not ephemeral. Other
/// tests, in any process, are kept away by an abstract socket that dies with its holder.
pub(crate) struct Ports {
    first: u16,
    /// Without one they are on loopback.
    pub(crate) host: Option<Host>,
    _claim: UnixDatagram,
}

impl Ports {
    pub(crate) fn claim() -> Self {
        let (low, high) = ephemeral_range();
        CANDIDATES
            .step_by(BLOCK.into())
            .filter(|&first| first + BLOCK <= low || first > high)
            .find_map(|first| {
                let name = format!("ullage-test-ports-{first}");
                let name = net::SocketAddr::from_abstract_name(name).ok()?;
                let _claim = UnixDatagram::bind_addr(&name).ok()?;
                (first..first + BLOCK).all(is_free).then_some(Self {
                    first,
                    host: None,
                    _claim,
                })
            })
            .expect("no free ports outside net.ipv4.ip_local_port_range")
    }

    pub(crate) fn address(&self, index: u16) -> SocketAddr {
        assert!(index < BLOCK);
        let ip = self
            .host
            .as_ref()
            .map_or(Ipv4Addr::LOCALHOST, |host| host.ip);
        (ip, self.first + index).into()
    }

    /// Runs `work` in the network that the ports are in.
    pub(crate) fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.host {
            Some(host) => host.inside(work),
            None => work(),
        }
    }
}

fn ephemeral_range() -> (u16, u16) {
    let text = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut numbers = text.split_whitespace().flat_map(str::parse);
    numbers
        .next()
        .zip(numbers.next())
        .unwrap_or((32_768, 60_999))
}

/// Binds but does not listen: a child that another test is just spawning inherits the socket for
/// a moment, and a listening one would then stand in the broker's way.
fn is_free(port: u16) -> bool {
    let (family, kind) = (AddressFamily::INET, SocketType::STREAM);
    rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)
        .and_then(|socket| {
            sockopt::set_socket_reuseaddr(&socket, true)?;
            rustix::net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
        })
        .is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_not_given_out_while_claimed_or_in_use() {
        let (first, second) = (Ports::claim(), Ports::claim());
        assert!(first.first.abs_diff(second.first) >= BLOCK);

        let taken = first.address(3);
        let _listener = std::net::TcpListener::bind(taken).unwrap();
        drop(first);
        assert_ne!(Ports::claim().address(3), taken);
    }
}
