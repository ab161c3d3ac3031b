//! Binds the ports, and starts a front end on each.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use ullage_engine::Volume;

use super::name_server;
use crate::broker::control::BrokerHandle;
use crate::broker::shard::ShardContext;
use crate::config::Settings;
use crate::http::Api;
use crate::namesrv::Embedded;
use crate::remoting::FrontEnd;
use crate::serving::guards::Guards;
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
        context: &ShardContext,
        broker: BrokerHandle,
        guards: Guards,
        volume: &Volume,
    ) -> anyhow::Result<(JoinSet<()>, Option<Embedded>)> {
        let capacity = Capacity {
            connections: Arc::clone(&context.counters.connections),
            store_descriptors: context.settings.options.max_open_files() as u64,
        };
        let mut tasks = JoinSet::new();
        let front_end = FrontEnd::new(guards.clone(), context.clone(), broker.clone());
        for socket in self.remoting {
            let listener = Listener::new(socket, capacity.clone())?;
            tasks.spawn_local(Arc::clone(&front_end).accept(listener));
        }
        let api = Api {
            broker,
            settings: Arc::clone(&context.settings),
            shards: context.shards.clone(),
            gate: Arc::clone(&context.gate),
        };
        tasks.spawn_local(crate::http::serve(self.admin, api)?);
        let start = |socket| name_server::start(context, guards, volume, socket, capacity);
        Ok((tasks, self.name_server.map(start).transpose()?))
    }
}
