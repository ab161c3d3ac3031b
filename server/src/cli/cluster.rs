//! Finds brokers and queues through a name server, as any RocketMQ client does.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use serde::de::DeserializeOwned;
use ullage_protocol::body::{BrokerData, ClusterInfo, PERM_READ, QueueData, TopicRoute};
use ullage_protocol::client::{ClientError, Connection, Request};
use ullage_protocol::request::{SEARCH_OFFSET_BY_TIMESTAMP, ULLAGE_LIST_CONTROLLERS};
use ullage_protocol::response::TOPIC_NOT_EXIST;

use super::access::Access;
use crate::dial::Dialer;

const DEFAULT_ADDRESS: &str = "127.0.0.1:9876";

#[derive(clap::Args)]
pub(super) struct NameServers {
    /// The name server; of several, separated by ';', the first that answers
    #[arg(
        short,
        long,
        global = true,
        env = "NAMESRV_ADDR",
        value_name = "HOST:PORT"
    )]
    #[arg(default_value = DEFAULT_ADDRESS, display_order = 100)]
    namesrv: String,
    #[command(flatten)]
    access: Access,
}

impl NameServers {
    pub(super) fn new(namesrv: String, access: Access) -> Self {
        Self { namesrv, access }
    }

    fn addresses(&self) -> Vec<String> {
        let listed = self.namesrv.split(';').map(str::trim);
        match Vec::from_iter(listed.filter(|it| !it.is_empty()).map(String::from)) {
            none if none.is_empty() => vec![DEFAULT_ADDRESS.into()],
            addresses => addresses,
        }
    }

    pub(super) fn dialer(&self) -> anyhow::Result<Dialer> {
        self.access.dialer()
    }

    pub(super) async fn connect(&self) -> anyhow::Result<Cluster> {
        let (dialer, addresses) = (self.access.dialer()?, self.addresses());
        let mut failures = Vec::new();
        for address in &addresses {
            match dialer.connect(address).await {
                Ok(name_server) => {
                    return Ok(Cluster {
                        name_server,
                        addresses,
                        dialer,
                    });
                }
                Err(error) => failures.push(format!("{address} ({})", cause(error))),
            }
        }
        let failures = failures.join(" or ");
        if failures.contains("certificate") {
            bail!(
                "cannot trust {failures}; give its authority as --tls-ca, and a name that its certificate has"
            );
        }
        bail!(
            "no name server at {failures}; start one with `ullage serve`, or name another with -n HOST:PORT"
        )
    }
}

/// The brokers that a name server knows.
pub(super) struct Cluster {
    name_server: Connection,
    /// These are all that were named, whether or not they answer.
    addresses: Vec<String>,
    dialer: Dialer,
}

impl Cluster {
    pub(super) async fn members(&self) -> anyhow::Result<ClusterInfo> {
        let members = self.name_server.cluster().await;
        members.context("cannot list the brokers")
    }

    /// Only a name server of Ullage's that votes knows any, and it tells only an admin.
    pub(super) async fn controllers(&self) -> Vec<String> {
        let answer = self
            .name_server
            .ask(Request::new(ULLAGE_LIST_CONTROLLERS))
            .await;
        answer.and_then(|answer| answer.json()).unwrap_or_default()
    }

    pub(super) async fn topics(&self) -> anyhow::Result<Vec<String>> {
        let topics = self.name_server.topics().await;
        topics.context("cannot list the topics")
    }

    /// Returns `None` if there is no such topic.
    pub(super) async fn find_route(&self, topic: &str) -> anyhow::Result<Option<TopicRoute>> {
        match self.name_server.route(topic).await {
            Err(error) if error.code() == Some(TOPIC_NOT_EXIST) => {
                let is_deserted = self
                    .members()
                    .await
                    .is_ok_and(|it| it.broker_addr_table.is_empty());
                anyhow::ensure!(
                    !is_deserted,
                    "no broker is registered with the name server; see `ullage cluster status`"
                );
                Ok(None)
            }
            route => route.map(Some).context(
                "cannot get a route; check that -n names a name server, and whether it wants --tls \
                 or --tls-cert",
            ),
        }
    }

    async fn route(&self, topic: &str) -> anyhow::Result<TopicRoute> {
        let route = self.find_route(topic).await?;
        route
            .with_context(|| format!("there is no topic {topic:?}; `ullage topic list` shows them"))
    }

    pub(super) async fn connect(&self, data: &BrokerData) -> anyhow::Result<Arc<Broker>> {
        let name = data.broker_name.clone();
        let address = data.master_address();
        let address = address.with_context(|| format!("broker {name} has no master; start it"))?;
        let connection = self.dialer.connect(address).await.map_err(|error| {
            anyhow!(
                "cannot reach broker {name} at {address} ({}); check that it runs, and that its \
                 brokerIP1, or from outside its outsideAddress, can be reached from here",
                cause(error)
            )
        })?;
        Ok(Arc::new(Broker { name, connection }))
    }

    /// Connects to the topic's brokers, in the order of their names.
    pub(super) async fn brokers_of(&self, topic: &str) -> anyhow::Result<Vec<Arc<Broker>>> {
        let mut brokers = Vec::new();
        for data in &self.route(topic).await?.broker_datas {
            brokers.push(self.connect(data).await?);
        }
        brokers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(brokers)
    }

    /// Connects to every broker likewise. One that is down is left out, with a warning.
    pub(super) async fn reachable_brokers(&self) -> anyhow::Result<Vec<Arc<Broker>>> {
        let mut brokers = Vec::new();
        for data in self.members().await?.broker_addr_table.values() {
            match self.connect(data).await {
                Ok(broker) => brokers.push(broker),
                Err(error) => super::output::note(format_args!("warning: {error:#}")),
            }
        }
        Ok(brokers)
    }

    /// Lists the brokers of the named cluster, or of the only one.
    pub(super) async fn members_of(
        &self,
        cluster: Option<&str>,
    ) -> anyhow::Result<Vec<BrokerData>> {
        let known = self.members().await?;
        let clusters = Vec::from_iter(known.cluster_addr_table.keys().map(String::as_str));
        let chosen = match (cluster, &clusters[..]) {
            (_, []) => bail!("no broker is registered with the name server; start one"),
            (None, [only]) => only,
            (Some(chosen), _) if clusters.contains(&chosen) => chosen,
            _ => bail!("give --cluster one of these: {}", clusters.join(", ")),
        };
        let all = known.broker_addr_table.values();
        Ok(all.filter(|it| it.cluster == chosen).cloned().collect())
    }

    /// Connects to them, for a change that must leave none out.
    pub(super) async fn all_brokers(
        &self,
        cluster: Option<&str>,
    ) -> anyhow::Result<Vec<Arc<Broker>>> {
        let mut brokers = Vec::new();
        for data in &self.members_of(cluster).await? {
            brokers.push(self.connect(data).await?);
        }
        Ok(brokers)
    }

    pub(super) async fn readable_queues(&self, topic: &str) -> anyhow::Result<Vec<Queue>> {
        let route = self.route(topic).await?;
        self.queues(route, PERM_READ, |data| data.read_queue_nums)
            .await
    }

    /// Lists the first `count` queues on each broker that grants `permission`, by name and id.
    pub(super) async fn queues(
        &self,
        mut route: TopicRoute,
        permission: u32,
        count: impl Fn(&QueueData) -> u32,
    ) -> anyhow::Result<Vec<Queue>> {
        route.broker_datas.sort_by_key(|it| it.broker_name.clone());
        let mut queues = Vec::new();
        for data in &route.broker_datas {
            let mut on_brokers = route.queue_datas.iter();
            let on_broker = on_brokers.find(|on| on.broker_name == data.broker_name);
            let granted = on_broker.filter(|on| on.perm & permission != 0);
            // No real topic comes near this, and a wrong answer must not exhaust memory.
            let count = granted.map_or(0, &count).min(u16::MAX.into());
            if count > 0 {
                let broker = self.connect(data).await?;
                queues.extend((0..count as i32).map(|id| Queue {
                    broker: Arc::clone(&broker),
                    id,
                }));
            }
        }
        Ok(queues)
    }

    /// Deletes a topic from its brokers, and then its route from every name server.
    pub(super) async fn delete_topic(&self, topic: &str) -> anyhow::Result<()> {
        for broker in self.brokers_of(topic).await? {
            let deleted = broker.connection.delete_topic(topic).await;
            deleted.with_context(|| format!("cannot delete {topic:?} on {}", broker.name))?;
        }
        // Name servers do not tell each other.
        let mut outcome = Ok(());
        for address in &self.addresses {
            let forgotten = async {
                self.dialer
                    .connect(address)
                    .await?
                    .delete_route(topic)
                    .await
            };
            let failed = || format!("{topic:?} is deleted, but {address} may still list it");
            outcome = outcome.and(forgotten.await.with_context(failed));
        }
        outcome
    }
}

/// A connection to one broker.
pub(super) struct Broker {
    pub(super) name: String,
    pub(super) connection: Connection,
}

impl Broker {
    /// Makes a request that is answered with JSON.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<T, ClientError> {
        self.connection.ask(request).await?.json()
    }
}

/// Leaves out the client's own advice, which is less exact than what can be given here.
fn cause(error: ClientError) -> String {
    match error {
        ClientError::Connect { cause, .. } => cause.to_string(),
        other => other.to_string(),
    }
}

#[derive(Clone)]
pub(super) struct Queue {
    pub(super) broker: Arc<Broker>,
    pub(super) id: i32,
}

impl Queue {
    /// The range runs from the oldest message's offset to the next one's.
    pub(super) async fn offsets(&self, topic: &str) -> anyhow::Result<Range<u64>> {
        let (broker, id) = (&self.broker.connection, self.id);
        let failed = || format!("cannot find the offsets of queue {id} of {topic:?}");
        let start = broker.min_offset(topic, id).await.with_context(failed)?;
        Ok(start..broker.max_offset(topic, id).await.with_context(failed)?)
    }

    /// Finds the first message that was stored at or after this time, or else the queue's end.
    pub(super) async fn offset_at(&self, topic: &str, millis: i64) -> anyhow::Result<u64> {
        let request = Request::new(SEARCH_OFFSET_BY_TIMESTAMP)
            .field("topic", topic)
            .field("queueId", self.id)
            .field("timestamp", millis);
        let answer = self.broker.connection.ask(request).await;
        answer
            .and_then(|answer| Ok(answer.header.fields.parse("offset")?))
            .with_context(|| format!("cannot search queue {} of {topic:?}", self.id))
    }
}
