//! The keys that make a name server, or a broker, one of the controller's voters.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::host::Host;
use super::reader::Reader;
use super::value::{Value, host_and_port, ip_literal, list, name};

/// More would only make each change slower.
pub(crate) const MAX_VOTERS: usize = 9;

#[derive(Clone, Debug, Eq, PartialEq)]
pub(crate) struct VoterSettings {
    /// Voters of different groups refuse each other.
    pub(crate) group: String,
    /// This is one of `peers`.
    pub(crate) own: Peer,
    /// They are in the order of their names. Once they have met, their log says who votes.
    pub(crate) peers: Vec<Peer>,
    pub(crate) listen_address: SocketAddr,
    pub(crate) directory: PathBuf,
    pub(crate) keys: &'static VoterKeys,
}

#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) struct Peer {
    pub(crate) name: String,
    /// It is written as `host:port`.
    pub(crate) address: String,
}

/// A name server and a broker have different keys for the same things.
#[derive(Debug, Eq, PartialEq)]
pub(crate) struct VoterKeys {
    pub(crate) switch: &'static str,
    pub(crate) group: &'static str,
    pub(crate) peers: &'static str,
    pub(crate) own: &'static str,
    pub(crate) directory: &'static str,
}

pub(super) const IN_NAME_SERVER: VoterKeys = VoterKeys {
    switch: "enableControllerInNamesrv",
    group: "controllerDLegerGroup",
    peers: "controllerDLegerPeers",
    own: "controllerDLegerSelfId",
    directory: "controllerStorePath",
};

pub(super) const IN_BROKER: VoterKeys = VoterKeys {
    switch: "enableDLegerCommitLog",
    group: "dLegerGroup",
    peers: "dLegerPeers",
    own: "dLegerSelfId",
    directory: "storePathRootDir",
};

impl VoterSettings {
    /// Reads the keys whether or not they are switched on. `bind` is where the process listens.
    pub(super) fn read(
        file: &mut Reader,
        host: &Host,
        keys: &'static VoterKeys,
        is_on: bool,
        bind: IpAddr,
        directory: PathBuf,
    ) -> Option<Self> {
        let group = file.optional(keys.group, name);
        let peers = file.optional(keys.peers, peers);
        let own = file.optional(keys.own, name);
        if !is_on {
            for key in [keys.group, keys.peers, keys.own] {
                if file.written(key).is_some() {
                    file.warn(
                        key,
                        format!("it has no effect without {}=true", keys.switch),
                    );
                }
            }
            return None;
        }
        for (key, example) in [
            (keys.peers, "n0-mq0:9878;n1-mq1:9878;n2-mq2:9878"),
            (keys.own, "n0"),
        ] {
            if file.written(key).is_none() {
                file.refuse(
                    keys.switch,
                    format!("set {key} too, such as {key}={example}"),
                );
            }
        }
        let (peers, own) = (peers?, own?);
        let Some(own) = peers.iter().find(|peer| peer.name == own).cloned() else {
            file.refuse(keys.own, format!("write one of the ids in {}", keys.peers));
            return None;
        };
        if peers.len() == 2 {
            file.warn(
                keys.peers,
                "two voters need each other, so no failure is outlived; list three",
            );
        }
        let (name, port) = host_and_port(&mut Value::new(&own.address)).ok()?;
        let literal = match name.eq_ignore_ascii_case("localhost") {
            true => Some(Ipv4Addr::LOCALHOST.into()),
            false => ip_literal(&name),
        };
        // A name is not resolved here, and an address may be one that a router translates.
        let is_local =
            |ip: &IpAddr| ip.is_loopback() || host.addresses.iter().any(|it| it.ip == *ip);
        let local = literal.filter(is_local);
        if local.is_none() && bind.is_loopback() {
            let cure = "set bindAddress=0.0.0.0, or list an address of this host";
            file.refuse(
                keys.peers,
                format!(
                    "the others could not reach {}, since this process listens on {bind}; {cure}",
                    own.address
                ),
            );
        }
        Some(Self {
            group: group.unwrap_or_else(|| "default".into()),
            own,
            peers,
            listen_address: SocketAddr::new(local.unwrap_or(bind), port),
            directory,
            keys,
        })
    }
}

impl Peer {
    /// Reads `n0-host:port`, as DLedger writes a peer.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let peer = text.split_once('-').and_then(|(id, address)| {
            let (_, port) = host_and_port(&mut Value::new(address)).ok()?;
            let id = name(&mut Value::new(id)).ok()?;
            (port != 0 && !id.is_empty()).then(|| Self {
                name: id,
                address: address.trim().into(),
            })
        });
        peer.ok_or_else(|| "write each voter as id-host:port, such as n0-10.0.0.5:9878".into())
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.name, self.address)
    }
}

fn peers(value: &mut Value) -> Result<Vec<Peer>, String> {
    let mut peers = list(|value: &mut Value| Peer::parse(value.text))(value)?;
    if !(1..=MAX_VOTERS).contains(&peers.len()) {
        return Err(format!(
            "list 1 to {MAX_VOTERS} voters, with ; between them"
        ));
    }
    peers.sort();
    let is_repeated = |(at, peer): (usize, &Peer)| {
        (peers[..at].iter()).any(|other| other.name == peer.name || other.address == peer.address)
    };
    if peers.iter().enumerate().any(is_repeated) {
        return Err("give each voter an id and an address of its own".into());
    }
    Ok(peers)
}
