//! The keys for clients that reach the broker by another address than its peers do.

use super::reader::Reader;
use super::value::{Value, host_and_port, integer, ip_literal};

pub(super) const ADDRESS_KEY: &str = "outsideAddress";
pub(super) const GRPC_ADDRESS_KEY: &str = "outsideGrpcAddress";
pub(super) const NAMESRV_PORT_KEY: &str = "outsideNamesrvListenPort";
pub(super) const GRPC_PORT_KEY: &str = "outsideGrpcListenPort";

/// The addresses are `host:port`, and are never bound.
#[derive(Clone, Debug)]
pub(crate) struct Outside {
    pub(crate) address: Option<String>,
    pub(crate) grpc_address: Option<String>,
    /// Whoever asks at one of these two ports is given the outside addresses.
    pub(crate) namesrv_port: Option<u16>,
    pub(crate) grpc_port: Option<u16>,
}

impl Outside {
    pub(super) fn read(file: &mut Reader, has_name_server: bool) -> Self {
        let [address, grpc_address] =
            [ADDRESS_KEY, GRPC_ADDRESS_KEY].map(|key| file.optional(key, reachable));
        let mut namesrv_port = file.optional(NAMESRV_PORT_KEY, integer(0..=u16::MAX));
        if !has_name_server && namesrv_port.take().is_some_and(|it| it != 0) {
            let cure = "set outsideListenPort on the name servers";
            let text = format!("this broker runs no name server; {cure}");
            file.warn(NAMESRV_PORT_KEY, text);
        }
        let grpc_port = file.optional(GRPC_PORT_KEY, integer(0..=u16::MAX));
        let mut settle = |key, port: Option<u16>| {
            port.inspect(|port| file.settle(key, port))
                .filter(|&it| it != 0)
        };
        let usual_namesrv_port = (has_name_server && address.is_some()).then_some(9877);
        let usual_grpc_port = grpc_address.is_some().then_some(8082);
        Self {
            namesrv_port: settle(NAMESRV_PORT_KEY, namesrv_port.or(usual_namesrv_port)),
            grpc_port: settle(GRPC_PORT_KEY, grpc_port.or(usual_grpc_port)),
            address,
            grpc_address,
        }
    }
}

fn reachable(value: &mut Value) -> Result<String, String> {
    match host_and_port(value) {
        Ok((host, port @ 1..)) if !ip_literal(&host).is_some_and(|ip| ip.is_unspecified()) => {
            Ok(format!("{host}:{port}"))
        }
        _ => Err("write the one host:port that outside clients connect to".into()),
    }
}
