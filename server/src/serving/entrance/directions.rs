//! The kinds of port, the protocols that clients speak, and the words that send a client to its port.

use std::fmt;

use ullage_protocol::request::*;

use crate::config::Settings;

/// So many of a connection's first bytes tell its protocol.
pub(super) type Start = [u8; 3];

/// Says which of a broker's addresses a client is given. The port at which it asks decides.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Side {
    Inside,
    Outside,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Port {
    /// The VIP port and the one for slaves are such ports too.
    Broker,
    NameServer(Side),
    Controller,
    Grpc(Side),
    Admin,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Protocol {
    Remoting,
    Http2,
    Http1,
    /// The port has none, so what is inside stays unknown.
    Tls,
}

/// Where each kind of client belongs. Strangers read this, so it names ports and no host.
pub(crate) struct Directions {
    name_server: String,
    broker: String,
    grpc: String,
    admin: String,
}

impl Port {
    pub(super) fn protocol(self) -> Protocol {
        match self {
            Self::Broker | Self::NameServer(_) | Self::Controller => Protocol::Remoting,
            Self::Grpc(_) => Protocol::Http2,
            Self::Admin => Protocol::Http1,
        }
    }

    pub(crate) fn side(self) -> Side {
        match self {
            Self::NameServer(side) | Self::Grpc(side) => side,
            _ => Side::Inside,
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Broker => "a broker's port",
            Self::NameServer(_) => "a name server's port",
            Self::Controller => "a controller's port",
            Self::Grpc(_) => "a broker's gRPC port",
            Self::Admin => "a broker's admin port",
        })
    }
}

impl Protocol {
    pub(super) fn of(start: &Start) -> Option<Self> {
        match start {
            // A frame begins with its length, which is below 16 MiB.
            [0, ..] => Some(Self::Remoting),
            b"PRI" => Some(Self::Http2),
            b"GET" | b"HEA" | b"POS" | b"PUT" | b"DEL" | b"OPT" | b"PAT" => Some(Self::Http1),
            _ => None,
        }
    }
}

impl Directions {
    pub(crate) fn of_broker(settings: &Settings) -> Self {
        let here = |port: u16, outside: Option<u16>| match outside {
            Some(outside) => format!("port {port} of this broker, or {outside} from outside"),
            None => format!("port {port} of this broker"),
        };
        let outside = &settings.outside;
        Self {
            name_server: match settings.name_servers.runs_embedded {
                true => here(settings.namesrv_port, outside.namesrv_port),
                false => "one in this broker's namesrvAddr, usually at port 9876".into(),
            },
            broker: here(settings.listen_port, None),
            grpc: match settings.grpc_port {
                0 => "a broker's grpcServerPort, which is off on this one".into(),
                port => here(port, outside.grpc_port),
            },
            admin: here(settings.admin_address.port(), None),
        }
    }

    pub(crate) fn of_name_server(port: u16) -> Self {
        Self {
            name_server: format!("port {port} of this host"),
            broker: "a broker's listenPort, usually 10911".into(),
            grpc: "a broker's grpcServerPort, usually 8081".into(),
            admin: "a broker's adminListenAddress, usually at port 10980".into(),
        }
    }

    pub(super) fn for_protocol(&self, spoken: Protocol, port: Port) -> String {
        let (name, cure, place) = match spoken {
            Protocol::Remoting => (
                "RocketMQ's remoting protocol",
                "give it a name server: ",
                &*self.name_server,
            ),
            Protocol::Http2 => ("gRPC or HTTP/2", "gRPC is served at ", &*self.grpc),
            Protocol::Http1 => (
                "HTTP",
                "the status page, the metrics and the admin API are at ",
                &*self.admin,
            ),
            Protocol::Tls if port == Port::Admin => ("TLS", "use http://, and not https://", ""),
            Protocol::Tls => (
                "TLS",
                "tls.server.mode is disabled, so turn TLS off in the client",
                "",
            ),
        };
        format!("this client spoke {name} to {port}; {cure}{place}")
    }

    /// The lists hold what a client, a tool or a peer is likely to ask first.
    pub(super) fn for_request(&self, code: i32, port: Port) -> Option<String> {
        let (server, place) = match code {
            GET_ROUTEINFO_BY_TOPIC
            | GET_BROKER_CLUSTER_INFO
            | GET_ALL_TOPIC_LIST_FROM_NAMESERVER
            | GET_KV_CONFIG
            | REGISTER_BROKER
            | ULLAGE_LIST_CONTROLLERS
                if !matches!(port, Port::NameServer(_)) =>
            {
                ("a name server", &*self.name_server)
            }
            SEND_MESSAGE
            | SEND_MESSAGE_V2
            | PULL_MESSAGE
            | HEART_BEAT
            | UPDATE_AND_CREATE_TOPIC
            | GET_BROKER_CONFIG
            | GET_BROKER_RUNTIME_INFO
            | ULLAGE_REPLICATE
                if port != Port::Broker =>
            {
                ("a broker", &*self.broker)
            }
            ULLAGE_ASK_CONTROLLER
            | ULLAGE_DESCRIBE_VOTER
            | ULLAGE_RAFT
            | CONTROLLER_GET_METADATA_INFO
                if port != Port::Controller =>
            {
                let place = "controllerAddr takes the ports in controllerDLegerPeers";
                ("a controller", place)
            }
            _ => return None,
        };
        Some(format!(
            "this is {port}, and request {code} is for {server}: {place}"
        ))
    }
}
