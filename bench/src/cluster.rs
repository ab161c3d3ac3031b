//! Finds brokers and prepares topics, and makes the other requests that are not load.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::runtime::{Builder, Runtime};
use ullage_protocol::body::{PERM_READ, PERM_WRITE, QueueData};
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::{request, response};

const QUEUES_ASKED_AT_ONCE: usize = 256;
pub(crate) const NEW_TOPIC_QUEUES: u32 = 8;
/// RocketMQ's brokers tell the name server of a new topic after they have answered.
const ROUTE_TIMEOUT: Duration = Duration::from_secs(35);
const ROUTE_POLL: Duration = Duration::from_millis(50);
const DELETE_TIMEOUT: Duration = Duration::from_secs(30);
const SETTINGS_TIMEOUT: Duration = Duration::from_secs(2);
/// The settings that bear on speed. Results get published, so no others are recorded.
const RECORDED_SETTINGS: [&str; 14] = [
    "flushDiskType",
    "ioBackend",
    "mappedFileSizeCommitLog",
    "memoryBudget",
    "shards",
    "brokerFastFailureEnable",
    "pullMessageThreadPoolNums",
    "sendMessageThreadPoolNums",
    "serverNettyWorkerGroupEnable",
    "serverSelectorThreads",
    "transferMsgByHeap",
    "transientStorePoolEnable",
    "useEpollNativeSelector",
    "warmMapedFileEnable",
];

/// Brokers, each with a range of offsets for each of its queues.
pub(crate) type Offsets = Vec<(Broker, Vec<Range<u64>>)>;

/// A master that holds queues of the topic.
#[derive(Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Broker {
    pub name: String,
    pub address: String,
    pub queues: u32,
}

/// The brokers to send to. The topic is created if it is missing, and resized only if `queues`
/// asks for that.
pub(crate) fn for_producing(
    namesrv: &str,
    topic: &str,
    queues: Option<u32>,
) -> Result<Vec<Broker>> {
    let writable = |data: &QueueData| match data.perm & PERM_WRITE {
        0 => 0,
        _ => data.write_queue_nums,
    };
    let suits = |brokers: &[Broker]| {
        let sized = |broker: &Broker| queues.is_none_or(|queues| broker.queues == queues);
        !brokers.is_empty() && brokers.iter().all(sized)
    };
    block_on(async {
        let namesrv = connect(namesrv).await?;
        if let Some(brokers) = route(&namesrv, topic, writable).await? {
            ensure!(!brokers.is_empty(), "topic {topic:?} is not writable");
            if suits(&brokers) {
                return Ok(brokers);
            }
        }
        let holders = create(&namesrv, topic, queues.unwrap_or(NEW_TOPIC_QUEUES)).await?;
        let deadline = Instant::now() + ROUTE_TIMEOUT;
        loop {
            let brokers = route(&namesrv, topic, writable).await?.unwrap_or_default();
            if brokers.len() >= holders && suits(&brokers) {
                return Ok(brokers);
            }
            ensure!(
                Instant::now() < deadline,
                "topic {topic:?} was created, but after {ROUTE_TIMEOUT:?} the name server does \
                 not show it as writable on every broker"
            );
            tokio::time::sleep(ROUTE_POLL).await;
        }
    })
}

/// The brokers to pull from, each with the offsets that its queues hold now.
pub(crate) fn for_consuming(namesrv: &str, topic: &str) -> Result<Offsets> {
    let readable = |data: &QueueData| match data.perm & PERM_READ {
        0 => 0,
        _ => data.read_queue_nums,
    };
    block_on(async {
        let brokers = route(&connect(namesrv).await?, topic, readable)
            .await?
            .with_context(|| format!("there is no topic {topic:?}; run `produce` first"))?;
        let mut found = Vec::new();
        for broker in brokers {
            let connection = Connection::connect(&broker.address).await?;
            let bounds = async |queue| {
                let min = connection.min_offset(topic, queue).await?;
                anyhow::Ok(min..connection.max_offset(topic, queue).await?)
            };
            let queues = stream::iter(0..broker.queues as i32).map(bounds);
            let offsets = queues.buffered(QUEUES_ASKED_AT_ONCE).try_collect().await?;
            found.push((broker, offsets));
        }
        Ok(found)
    })
}

pub(crate) fn delete_expired_files(broker: &Broker) -> Result<()> {
    block_on(async {
        let request = Request::new(request::DELETE_EXPIRED_COMMITLOG).timeout(DELETE_TIMEOUT);
        let connection = Connection::connect(&broker.address).await?;
        connection.ask(request).await?;
        Ok(())
    })
    .with_context(|| format!("cannot ask {:?} to delete expired files", broker.address))
}

/// The settings of the topic's first broker, if it tells them.
pub(crate) fn broker_settings(namesrv: &str, topic: &str) -> Result<BTreeMap<String, String>> {
    block_on(async {
        let brokers = route(&connect(namesrv).await?, topic, |_| 1)
            .await?
            .unwrap_or_default();
        let broker = brokers.first().context("no broker holds the topic")?;
        let request = Request::new(request::GET_BROKER_CONFIG).timeout(SETTINGS_TIMEOUT);
        let connection = Connection::connect(&broker.address).await?;
        let body = connection.ask(request).await?.body;
        let text = String::from_utf8_lossy(&body);
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        let recorded = pairs.filter(|(key, _)| RECORDED_SETTINGS.contains(key));
        Ok(recorded
            .map(|(key, value)| (key.into(), value.into()))
            .collect())
    })
}

pub(crate) fn knows_a_broker(namesrv: &str) -> bool {
    block_on(async { Ok(connect(namesrv).await?.cluster().await?) })
        .is_ok_and(|cluster| !cluster.broker_addr_table.is_empty())
}

/// Reads the wall clock, as brokers give its times.
pub(crate) fn now_millis() -> i64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    now.unwrap_or_default().as_millis() as i64
}

pub(crate) fn block_on<T>(task: impl Future<Output = Result<T>>) -> Result<T> {
    runtime()?.block_on(task)
}

pub(crate) fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

async fn connect(addresses: &str) -> Result<Connection> {
    let mut failure = anyhow!("its address is empty");
    for address in addresses.split(';').map(str::trim) {
        if address.is_empty() {
            continue;
        }
        match Connection::connect(address).await {
            Ok(connection) => return Ok(connection),
            Err(error) => failure = error.into(),
        }
    }
    Err(failure.context("no name server (--namesrv)"))
}

/// `None` if there is no such topic.
async fn route(
    namesrv: &Connection,
    topic: &str,
    usable_queues: impl Fn(&QueueData) -> u32,
) -> Result<Option<Vec<Broker>>> {
    let route = match namesrv.route(topic).await {
        Err(error) if error.code() == Some(response::TOPIC_NOT_EXIST) => return Ok(None),
        outcome => outcome.with_context(|| format!("cannot look up topic {topic:?}"))?,
    };
    let brokers = route.queue_datas.iter().filter_map(|data| {
        let mut known = route.broker_datas.iter();
        let broker = known.find(|broker| broker.broker_name == data.broker_name)?;
        Some(Broker {
            name: broker.broker_name.clone(),
            address: broker.master_address()?.into(),
            queues: usable_queues(data),
        })
    });
    let mut brokers: Vec<_> = brokers.filter(|broker| broker.queues > 0).collect();
    brokers.sort();
    Ok(Some(brokers))
}

/// Creates the topic on every master, and counts them.
async fn create(namesrv: &Connection, topic: &str, queues: u32) -> Result<usize> {
    let cluster = namesrv.cluster().await.context("cannot list the brokers")?;
    let brokers = cluster.broker_addr_table.values();
    let masters: Vec<_> = brokers.filter_map(|data| data.master_address()).collect();
    ensure!(!masters.is_empty(), "the name server knows no broker");
    for address in &masters {
        Connection::connect(address)
            .await?
            .create_topic(topic, queues)
            .await
            .with_context(|| format!("cannot create topic {topic:?} on {address:?}"))?;
    }
    Ok(masters.len())
}
