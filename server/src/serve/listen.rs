//! Binds the ports, and starts a front end on each.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use ullage_engine::Volume;

use super::host::Host;
use super::name_server;
use crate::broker::control::BrokerHandle;
use crate::broker::routes::Routes;
use crate::broker::shard::ShardContext;
use crate::config::{Origin, Settings};
use crate::grpc;
use crate::http::{Api, Neighbours};
use crate::namesrv::{Embedded, RouteLookup};
use crate::remoting::FrontEnd;
use crate::replication::Leader;
use crate::serving::entrance::{Directions, Port, Side};
use crate::serving::guards::Guards;
use crate::serving::listener::{Capacity, Listener, bind, listen};

pub(super) struct Ports {
    pub(super) remoting: Vec<TcpListener>,
    pub(super) grpc: Vec<(TcpListener, Side)>,
    pub(super) admin: TcpListener,
    name_server: Vec<(TcpSocket, Port)>,
}

/// The broker accepts connections for as long as this lives.
pub(super) struct Serving {
    pub(super) front_end: Arc<FrontEnd>,
    pub(super) grpc: Arc<grpc::FrontEnd>,
    name_server: Option<Embedded>,
    _tasks: JoinSet<()>,
}

impl Serving {
    pub(super) fn stop_accepting(self) -> (Arc<FrontEnd>, Option<Embedded>) {
        (self.front_end, self.name_server)
    }
}

impl Ports {
    /// Gives the embedded name server up if its port is taken and `namesrvAddr` names any, and gRPC if
    /// its default port is taken.
    pub(super) fn bind(settings: &mut Settings, host: &Host) -> anyhow::Result<Self> {
        let (address, port, _within) = (
            settings.bind_address,
            settings.listen_port,
            host.peers.enter(),
        );
        let bind_port = |port, key| bind(SocketAddr::new(address, port), key);
        let ports = [
            (port, "listenPort"),
            (port - 2, "listenPort, which is 2 above this VIP port"),
        ];
        let ports = ports.into_iter().chain(
            settings
                .replication
                .ha_port
                .map(|port| (port, "haListenPort")),
        );
        let remoting = ports
            .map(|(port, key)| listen(bind_port(port, key)?))
            .collect::<Result<_, _>>()?;
        let admin = listen(bind(settings.admin_address, "adminListenAddress")?)?;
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
        let grpc = (settings.grpc_port != 0)
            .then(|| listen(bind_port(settings.grpc_port, "grpcServerPort")?));
        let grpc = match grpc.transpose() {
            Err(error)
                if error.kind() == ErrorKind::AddrInUse
                    && settings.in_force.origin("grpcServerPort") == Origin::Default =>
            {
                tracing::warn!(
                    "port {} is taken, so gRPC clients are not served; set grpcServerPort to a free port, or to 0 if that is meant",
                    settings.grpc_port
                );
                settings.forgo_grpc();
                None
            }
            bound => bound?,
        };
        let mut name_server =
            Vec::from_iter(name_server.map(|it| (it, Port::NameServer(Side::Inside))));
        if let Some(port) = settings
            .outside
            .namesrv_port
            .filter(|_| !name_server.is_empty())
        {
            let socket = bind_port(port, "outsideNamesrvListenPort")?;
            name_server.push((socket, Port::NameServer(Side::Outside)));
        }
        let mut grpc = Vec::from_iter(grpc.map(|it| (it, Side::Inside)));
        if let Some(port) = settings.outside.grpc_port {
            grpc.push((
                listen(bind_port(port, "outsideGrpcListenPort")?)?,
                Side::Outside,
            ));
        }
        (host.guards.entrance).set_directions(Directions::of_broker(settings));
        Ok(Self {
            remoting,
            grpc,
            admin,
            name_server,
        })
    }

    pub(super) fn lacks_grpc(&self) -> bool {
        self.grpc.iter().all(|(_, side)| *side != Side::Inside)
    }

    /// A connection that comes between two users of the ports waits for the second.
    pub(super) fn share(&self) -> std::io::Result<Self> {
        Ok(Self {
            remoting: self
                .remoting
                .iter()
                .map(TcpListener::try_clone)
                .collect::<Result<_, _>>()?,
            grpc: (self.grpc.iter())
                .map(|(socket, side)| Ok((socket.try_clone()?, *side)))
                .collect::<std::io::Result<_>>()?,
            admin: self.admin.try_clone()?,
            name_server: Vec::new(),
        })
    }

    pub(super) fn serve(
        self,
        context: &ShardContext,
        (broker, leader, routes): (BrokerHandle, &Arc<Leader>, &Routes),
        guards: &Guards,
        volume: &Volume,
    ) -> anyhow::Result<Serving> {
        let capacity = Capacity {
            connections: Arc::clone(&context.counters.connections),
            store_descriptors: context.settings.options.max_open_files() as u64,
        };
        let mut tasks = JoinSet::new();
        let (lookup, queries) = RouteLookup::start(&context.settings.initial)?;
        let directory = grpc::Directory::new(&context.settings, lookup.clone())?;
        let neighbours = Arc::new(Neighbours::new(&context.settings.initial, lookup.clone())?);
        tasks.spawn_local(Arc::clone(&neighbours).keep_watching());
        let grpc = grpc::FrontEnd::new(
            guards.clone(),
            context.clone(),
            broker.clone(),
            (directory, routes.clone()),
        );
        for (socket, side) in &self.grpc {
            let listener = Listener::sharing(socket, capacity.clone())?;
            tasks.spawn_local(Arc::clone(&grpc).accept(listener, *side));
        }
        let front_end = FrontEnd::new(
            guards.clone(),
            context.clone(),
            broker.clone(),
            Arc::clone(leader),
            lookup,
            Arc::clone(&grpc),
        );
        for socket in &self.remoting {
            let listener = Listener::sharing(socket, capacity.clone())?;
            tasks.spawn_local(Arc::clone(&front_end).accept(listener));
        }
        let api = Api {
            broker,
            leader: Arc::clone(leader),
            settings: Arc::clone(&context.settings),
            neighbours,
            acl: guards.acl.clone(),
            shards: context.shards.clone(),
            gate: Arc::clone(&context.gate),
        };
        tasks.spawn_local(crate::http::serve(&self.admin, api)?);
        let start = |sockets| {
            name_server::start(
                context,
                guards.clone(),
                volume,
                (sockets, queries),
                capacity,
            )
        };
        Ok(Serving {
            front_end,
            grpc,
            name_server: Some(self.name_server)
                .filter(|it| !it.is_empty())
                .map(start)
                .transpose()?,
            _tasks: tasks,
        })
    }
}
