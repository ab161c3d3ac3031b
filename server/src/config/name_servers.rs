//! Which name servers know of the broker: its own, outside ones, or both.

use super::Origin;
use super::host::Host;
use super::reader::Reader;
use super::value::{Value, host_and_port, ip_literal, list};

const KEY: &str = "namesrvAddr";
const MAX_NAME_SERVERS: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct NameServers {
    pub(crate) runs_embedded: bool,
    /// Those to register with, as `host:port`.
    pub(crate) outside: Vec<String>,
    /// The entries that stand for the embedded one.
    own: Vec<String>,
}

/// What `namesrvAddr` lists, before it is known which of them is the broker's own.
pub(super) struct Listed {
    servers: Vec<(String, u16)>,
    /// Whether they come from `NAMESRV_ADDR`.
    is_inherited: bool,
}

impl Listed {
    pub(super) fn read(file: &mut Reader) -> Self {
        // The variable is also how every client on this host finds its name server, so it may not
        // have been meant for this broker. It adds name servers, and never stops a start.
        if file.written("brokerName").is_none() {
            file.ignore_variable(
                KEY,
                "the variable may be meant for clients; to join that cluster, set brokerName",
            );
        }
        let parsed = file.optional(KEY, |value: &mut Value| Ok(list(host_and_port)(value)));
        let is_inherited = matches!(file.origin(KEY), Origin::Environment(_));
        let mut servers = match parsed.unwrap_or(Ok(Vec::new())) {
            Ok(servers) if servers.len() <= MAX_NAME_SERVERS => servers,
            outcome => {
                let cure = outcome
                    .err()
                    .unwrap_or(format!("list at most {MAX_NAME_SERVERS}"));
                match is_inherited {
                    true => file.warn(KEY, format!("it is ignored; {cure}")),
                    false => file.refuse(KEY, cure),
                }
                Vec::new()
            }
        };
        servers.sort();
        servers.dedup();
        Self {
            servers,
            is_inherited,
        }
    }

    /// Whether the broker is meant to serve other machines. A name server on loopback says so only
    /// as part of a broker's own configuration, since RocketMQ's listens on every interface.
    pub(super) fn invites_others(&self, file: &Reader) -> bool {
        let is_configured = file.has_file() && !self.is_inherited;
        (self.servers.iter()).any(|(name, _)| is_configured || !is_loopback(name))
    }
}

impl NameServers {
    pub(super) fn read(
        file: &mut Reader,
        host: &Host,
        listed: Listed,
        advertised_host: &str,
        own_port: u16,
    ) -> Self {
        let Listed {
            mut servers,
            is_inherited,
        } = listed;
        // Names are compared and not resolved: starting must not wait on DNS.
        let is_this_host = |name: &str| {
            [&host.name, advertised_host]
                .iter()
                .any(|own| own.eq_ignore_ascii_case(name))
                || is_loopback(name)
                || ip_literal(name).is_some_and(|ip| host.addresses.iter().any(|own| own.ip == ip))
        };
        if is_loopback(advertised_host) && !servers.iter().all(|(name, _)| is_this_host(name)) {
            let problem = format!(
                "clients on other machines cannot reach brokerIP1, which is {advertised_host}"
            );
            if is_inherited {
                servers.retain(|(name, _)| is_this_host(name));
                file.warn(
                    KEY,
                    format!("name servers on other machines are ignored: {problem}"),
                );
            } else {
                file.warn(KEY, problem);
            }
        }
        let (own, outside): (Vec<_>, Vec<_>) = servers
            .iter()
            .partition(|(name, port)| own_port != 0 && *port == own_port && is_this_host(name));
        let spell = |servers: &[&(String, u16)]| {
            servers
                .iter()
                .map(|(name, port)| format!("{name}:{port}"))
                .collect()
        };
        Self {
            runs_embedded: own_port != 0 && (is_inherited || outside.is_empty() || !own.is_empty()),
            outside: spell(&outside),
            own: spell(&own),
        }
    }

    /// If another program has the embedded one's port, that is the name server which was meant.
    /// Says whether the broker has any left.
    pub(crate) fn forgo_embedded(&mut self) -> bool {
        self.runs_embedded = false;
        self.outside.append(&mut self.own);
        !self.outside.is_empty()
    }
}

fn is_loopback(name: &str) -> bool {
    name.eq_ignore_ascii_case("localhost")
        || ip_literal(name).is_some_and(|ip| ip.is_loopback() || ip.is_unspecified())
}
