//! The keys that say where the broker listens and how clients find it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::host::Host;
use super::name_servers::Listed;
use super::outside::{ADDRESS_KEY, GRPC_ADDRESS_KEY};
use super::reader::Reader;
use super::value::{self, ip_address, ip_literal};

/// Each of these is the other's default.
pub(super) struct Addresses {
    pub(super) advertised_host: String,
    pub(super) bind_address: IpAddr,
}

impl Addresses {
    pub(super) fn read(file: &mut Reader, host: &Host, name_servers: &Listed) -> Self {
        let loopback = IpAddr::from(Ipv4Addr::LOCALHOST);
        let bind = file.optional("bindAddress", ip_address);
        let advertised_host = file.optional("brokerIP1", value::host);
        // Administration is open to whoever connects, so it takes a sign that others are expected.
        let has_outside = [ADDRESS_KEY, GRPC_ADDRESS_KEY]
            .iter()
            .any(|key| file.written(key).is_some());
        let is_local =
            advertised_host.is_none() && !has_outside && !name_servers.invites_others(file);
        let bind = bind.or(is_local.then_some(loopback));
        let advertised_host = advertised_host.unwrap_or_else(|| {
            let specific = bind.filter(|ip| !ip.is_unspecified());
            let found = specific.or_else(|| outward_address(host, bind));
            if found.is_none() {
                let cure = "set it if clients run on other machines";
                file.warn(
                    "brokerIP1",
                    format!("no outside address found, using {loopback}; {cure}"),
                );
            }
            found.unwrap_or(loopback).to_string()
        });

        let advertised = ip_literal(&advertised_host);
        let bind_address = bind.unwrap_or(match advertised {
            Some(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        });
        if advertised.is_some_and(|ip| ip.is_unspecified()) {
            file.warn(
                "brokerIP1",
                "clients connect to this address, so those on other machines will fail; write \
                 one that they can reach (bindAddress chooses where to listen)",
            );
        }
        Self {
            advertised_host,
            bind_address,
        }
    }
}

/// RocketMQ's order of preference: IPv4 before IPv6, then public before private.
fn outward_address(host: &Host, bind: Option<IpAddr>) -> Option<IpAddr> {
    let outward = host
        .addresses
        .iter()
        .filter(|address| address.outward)
        .map(|address| address.ip);
    let served = outward.filter(|ip| ip.is_ipv4() || bind.is_none_or(|bind| bind.is_ipv6()));
    served.min_by_key(|ip| match ip {
        IpAddr::V4(ip) => (0, ip.is_private()),
        IpAddr::V6(ip) => (1, ip.is_unique_local()),
    })
}
