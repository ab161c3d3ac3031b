//! Who a request to the broker came from, as the audit trail names them.

use std::net::SocketAddr;

use ullage_protocol::Header;

use super::node::Node;
use super::peer::Peer;
pub(super) use crate::serving::audit::Requester;

impl Requester {
    pub(super) fn of(node: &Node, peer: &Peer, header: &Header<'_>, body: &[u8]) -> Self {
        Self::of_request(&node.guards, peer.address, "the broker port", header, body)
    }

    pub(super) fn of_admin_api(node: &Node, address: SocketAddr) -> Self {
        let who = match node.settings.admin_token {
            Some(_) => "a holder of adminToken",
            None => "an anonymous client",
        };
        Self::new(who, address, "the admin port")
    }
}
