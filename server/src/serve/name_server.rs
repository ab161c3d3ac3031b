//! What the embedded name server is given: a view of this broker's topics, and a file in its store.

use std::sync::Arc;

use tokio::net::TcpSocket;
use ullage_engine::{SavedFile, Volume};
use ullage_protocol::body::{BrokerData, MASTER_ID, QueueData};

use crate::broker::metadata::{BuiltInTopics, MetadataView};
use crate::broker::settings::LiveSettings;
use crate::broker::shard::ShardContext;
use crate::namesrv::{Embedded, KeyValueTable, KeyValues, LocalBroker, NameServer, Queries};
use crate::serving::entrance::Port;
use crate::serving::guards::Guards;
use crate::serving::listener::Capacity;

pub(super) fn start(
    context: &ShardContext,
    guards: Guards,
    volume: &Volume,
    (sockets, queries): (Vec<(TcpSocket, Port)>, Queries),
    capacity: Capacity,
) -> anyhow::Result<Embedded> {
    let file = SavedFile::new(volume, KeyValueTable::FILE);
    let initial = &context.settings.initial;
    let settings = [
        ("bindAddress".into(), initial.bind_address.to_string()),
        ("listenPort".into(), initial.namesrv_port.to_string()),
        ("kvConfigPath".into(), file.path().display().to_string()),
    ];
    let key_values = KeyValues::new(KeyValueTable::load(volume)?, move |bytes| {
        Ok(file.save(bytes)?)
    });
    let server = NameServer::new(guards, key_values);
    let broker = OwnRoutes {
        settings: Arc::clone(&context.settings),
        view: context.view.clone(),
    };
    let server = server.beside(Arc::new(broker), settings.into());
    Embedded::start(server, sockets, capacity, queries)
}

struct OwnRoutes {
    settings: Arc<LiveSettings>,
    view: MetadataView,
}

impl LocalBroker for OwnRoutes {
    fn describe(&self) -> BrokerData {
        BrokerData {
            cluster: self.settings.initial.cluster_name.clone(),
            broker_name: self.settings.initial.broker_name.clone(),
            broker_addrs: [(MASTER_ID, self.settings.initial.advertised_address())].into(),
        }
    }

    fn ha_address(&self) -> Option<String> {
        let (port, address) = (
            self.settings.initial.replication.ha_port?,
            self.settings.initial.advertised_address(),
        );
        Some(format!("{}:{port}", address.rsplit_once(':')?.0))
    }

    fn outside_address(&self) -> Option<String> {
        self.settings.initial.outside.address.clone()
    }

    fn queues(&self, topic: &str) -> Option<QueueData> {
        let (_, config) = self.view.topic(topic).ok()?;
        Some(QueueData {
            broker_name: self.settings.initial.broker_name.clone(),
            read_queue_nums: config.read_queue_nums,
            write_queue_nums: config.write_queue_nums,
            perm: config.perm & self.settings.perm_mask(),
            topic_sys_flag: config.topic_sys_flag,
        })
    }

    fn topic_names(&self) -> Vec<String> {
        Vec::from_iter(self.view.topics.load().keys().map(|name| name.to_string()))
    }

    fn system_topic_names(&self) -> Vec<String> {
        BuiltInTopics::of(&self.settings.current.load()).among(&self.view.topics.load())
    }
}
