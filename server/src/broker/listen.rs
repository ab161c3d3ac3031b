//! Binds the ports, and deals new connections out to the shards in turn.

use std::cell::Cell;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use ullage_engine::Volume;

use super::name_server;
use super::node::Node;
use super::peer::Peer;
use super::shard::Mail;
use crate::config::Settings;
use crate::namesrv::Embedded;
use crate::serving::listener::{Capacity, Listener, bind};

pub(super) struct Listeners {
    remoting: [TcpSocket; 2],
    admin: TcpSocket,
    name_server: Option<TcpSocket>,
}

impl Listeners {
    /// Gives the embedded name server up if its port is taken and `namesrvAddr` names any.
    pub(super) fn bind(settings: &mut Settings) -> anyhow::Result<Self> {
        let (address, port) = (settings.bind_address, settings.listen_port);
        let bind_port = |port, key| bind(SocketAddr::new(address, port), key);
        let remoting = [
            bind_port(port, "listenPort")?,
            bind_port(port - 2, "listenPort, which is 2 above this VIP port")?,
        ];
        let admin = bind(settings.admin_address, "adminListenAddress")?;
        // This comes last, when what holds the port cannot be this broker's own last run.
        let name_server = (settings.name_servers.runs_embedded)
            .then(|| bind_port(settings.namesrv_port, "namesrvListenPort"));
        let name_server = match name_server.transpose() {
            Err(error)
                if error.kind() == ErrorKind::AddrInUse
                    && settings.name_servers.forgo_embedded() =>
            {
                tracing::warn!(
                    "port {} is taken, so there is no embedded name server; set namesrvListenPort=0 if that is meant",
                    settings.namesrv_port
                );
                None
            }
            bound => bound?,
        };
        Ok(Self {
            remoting,
            admin,
            name_server,
        })
    }

    /// The broker accepts until the returned tasks are dropped, and the name server runs until it is.
    pub(super) fn accept(
        self,
        node: &Arc<Node>,
        volume: &Volume,
    ) -> anyhow::Result<(JoinSet<()>, Option<Embedded>)> {
        let capacity = Capacity {
            connections: Arc::clone(&node.connections),
            store_descriptors: node.options.max_open_files() as u64,
        };
        let (mut tasks, accepted) = (JoinSet::new(), Rc::new(Cell::new(0)));
        for socket in self.remoting {
            let listener = Listener::new(socket, capacity.clone())?;
            tasks.spawn_local(deal_out(listener, Arc::clone(node), Rc::clone(&accepted)));
        }
        tasks.spawn_local(super::http::serve(self.admin, node)?);
        let start = |socket| name_server::start(node, volume, socket, capacity);
        Ok((tasks, self.name_server.map(start).transpose()?))
    }
}

async fn deal_out(mut listener: Listener, node: Arc<Node>, accepted: Rc<Cell<u64>>) {
    loop {
        let (socket, address) = listener.accept().await;
        accepted.update(|count| count + 1);
        let id = accepted.get();
        let home = id as usize % node.options.shards;
        let peer = Peer::new(id, address, home, Arc::clone(&node.unread_room));
        node.post(home, vec![Mail::Connection(socket, peer)]);
    }
}
