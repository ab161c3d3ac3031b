//! Finds brokers and queues through a name server, as any RocketMQ client does.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, anyhow, bail};
use serde::de::DeserializeOwned;
use ullage_protocol::body::{BrokerData, PERM_READ, QueueData, TopicRoute};
use ullage_protocol::client::{ClientError, Connection, Request};
use ullage_protocol::request::SEARCH_OFFSET_BY_TIMESTAMP;
use ullage_protocol::response::TOPIC_NOT_EXIST;

use super::access::Access;
use crate::dial::Dialer;

/// A command has one identity, which it shows to every server that it meets.
static DIALER: OnceLock<Dialer> = OnceLock::new();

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
    pub(super) fn addresses(&self) -> Vec<&str> {
        let listed = self
            .namesrv
            .split(';')
            .map(str::trim)
            .filter(|address| !address.is_empty());
        match listed.collect::<Vec<_>>() {
            none if none.is_empty() => vec![DEFAULT_ADDRESS],
            addresses => addresses,
        }
    }

    pub(super) async fn connect(&self) -> anyhow::Result<Connection> {
        let dialer = self.access.dialer()?;
        DIALER.get_or_init(|| dialer);
        let mut failures = Vec::new();
        for address in self.addresses() {
            match dial(address).await {
                Ok(connection) => return Ok(connection),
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

/// With the flags that [`NameServers::connect`] was given.
pub(super) async fn dial(address: &str) -> Result<Connection, ClientError> {
    DIALER.get_or_init(Dialer::default).connect(address).await
}

/// A connection to one broker.
pub(super) struct Broker {
    pub(super) name: String,
    pub(super) connection: Connection,
}

impl Broker {
    pub(super) async fn connect(data: &BrokerData) -> anyhow::Result<Arc<Self>> {
        let name = data.broker_name.clone();
        let address = data.master_address();
        let address = address.with_context(|| format!("broker {name} has no master; start it"))?;
        let connection = dial(address).await.map_err(|error| {
            anyhow!(
                "cannot reach broker {name} at {address} ({}); check that it runs, and that its \
                 brokerIP1 can be reached from here",
                cause(error)
            )
        })?;
        Ok(Arc::new(Self { name, connection }))
    }

    /// For a request that is answered with JSON.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<T, ClientError> {
        self.connection.call(request).await?.success()?.json()
    }
}

/// Without the client's own advice, which is less exact than what can be given here.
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
    /// From the oldest message's offset to the next one's.
    pub(super) async fn offsets(&self, topic: &str) -> anyhow::Result<Range<u64>> {
        let (broker, id) = (&self.broker.connection, self.id);
        let failed = || format!("cannot find the offsets of queue {id} of {topic:?}");
        let start = broker.min_offset(topic, id).await.with_context(failed)?;
        Ok(start..broker.max_offset(topic, id).await.with_context(failed)?)
    }

    /// Of the first message that was stored at or after this time, or else the queue's end.
    pub(super) async fn offset_at(&self, topic: &str, millis: i64) -> anyhow::Result<u64> {
        let request = Request::new(SEARCH_OFFSET_BY_TIMESTAMP)
            .field("topic", topic)
            .field("queueId", self.id)
            .field("timestamp", millis);
        let answer = self.broker.connection.call(request).await;
        answer
            .and_then(|answer| Ok(answer.success()?.header.fields.parse("offset")?))
            .with_context(|| format!("cannot search queue {} of {topic:?}", self.id))
    }
}

/// `None` if there is no such topic.
pub(super) async fn find_route(
    name_server: &Connection,
    topic: &str,
) -> anyhow::Result<Option<TopicRoute>> {
    match name_server.route(topic).await {
        Ok(route) => Ok(Some(route)),
        Err(error) if error.code() == Some(TOPIC_NOT_EXIST) => Ok(None),
        Err(error) => Err(error).context("cannot get a route; check that -n names a name server, and whether it wants --tls or --tls-cert"),
    }
}

pub(super) async fn route(name_server: &Connection, topic: &str) -> anyhow::Result<TopicRoute> {
    let route = find_route(name_server, topic).await?;
    route.with_context(|| format!("there is no topic {topic:?}; `ullage topic list` shows them"))
}

/// The route's brokers, by name.
pub(super) async fn brokers(route: &TopicRoute) -> anyhow::Result<Vec<Arc<Broker>>> {
    let mut brokers = Vec::new();
    for data in &route.broker_datas {
        brokers.push(Broker::connect(data).await?);
    }
    brokers.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(brokers)
}

/// Every broker that the name server knows, by name. One that is down is left out, with a warning.
pub(super) async fn reachable_brokers(
    name_server: &Connection,
) -> anyhow::Result<Vec<Arc<Broker>>> {
    let known = name_server
        .cluster()
        .await
        .context("cannot list the brokers")?;
    let mut brokers = Vec::new();
    for data in known.broker_addr_table.values() {
        match Broker::connect(data).await {
            Ok(broker) => brokers.push(broker),
            Err(error) => super::output::note(format_args!("warning: {error:#}")),
        }
    }
    Ok(brokers)
}

pub(super) async fn readable_queues(route: TopicRoute) -> anyhow::Result<Vec<Queue>> {
    queues(route, PERM_READ, |data| data.read_queue_nums).await
}

/// The first `count` queues on each broker that grants `permission`, by broker name and id.
pub(super) async fn queues(
    mut route: TopicRoute,
    permission: u32,
    count: impl Fn(&QueueData) -> u32,
) -> anyhow::Result<Vec<Queue>> {
    let count_on = |name: &str| {
        let on_broker = route
            .queue_datas
            .iter()
            .find(|data| data.broker_name == name);
        let granted = on_broker.filter(|data| data.perm & permission != 0);
        // No real topic comes near this, and a wrong answer must not exhaust memory.
        granted.map_or(0, |data| u16::try_from(count(data)).unwrap_or(u16::MAX))
    };
    route
        .broker_datas
        .retain(|data| count_on(&data.broker_name) > 0);
    let mut queues = Vec::new();
    for broker in brokers(&route).await? {
        let ids = 0..i32::from(count_on(&broker.name));
        queues.extend(ids.map(|id| Queue {
            broker: Arc::clone(&broker),
            id,
        }));
    }
    Ok(queues)
}
