//! Keeps this broker registered with outside name servers.
//!
//! It has a thread of its own, and a task for each name server, so that one that is dead or whose
//! name does not resolve holds up nothing else.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use ullage_protocol::body::{DataVersion, MASTER_ID, RegisterBroker, TopicConfig, TopicTable};
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::json;
use ullage_protocol::request::{REGISTER_BROKER, UNREGISTER_BROKER};

use super::metadata::NameMap;
use super::node::Node;
use crate::config::Origin;
use crate::dial::Dialer;
use crate::refused::quote;
use crate::serving::process::spawn;

/// Name servers forget a broker after four of these.
const RENEWAL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);
/// A name server that takes longer is not waited for again until it has caught up.
const PATIENCE: Duration = Duration::from_millis(250);
/// Under 4 MiB, with the longest names.
const TOPICS_AT_ONCE: usize = 8192;

pub(super) struct Registrar {
    wanted: watch::Sender<Wanted>,
    /// The edition that each name server has, or `None` if it is not to be waited for.
    reached: watch::Sender<Vec<Option<u64>>>,
}

#[derive(Clone, Copy, Default)]
struct Wanted {
    /// Counts the announcements. Nothing is registered before the first.
    edition: u64,
    is_leaving: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the broker at {holder} is already called {name}")]
struct NameTaken {
    holder: String,
    name: String,
}

impl Registrar {
    pub(super) fn start(node: &Arc<Node>) -> anyhow::Result<Self> {
        let addresses = &node.settings.name_servers.outside;
        let registrar = Self {
            wanted: watch::Sender::default(),
            reached: watch::Sender::new(vec![Some(0); addresses.len()]),
        };
        if addresses.is_empty() {
            return Ok(registrar);
        }
        let dialer = Dialer::new(&node.settings.security.outbound)?;
        let liaisons = addresses
            .iter()
            .enumerate()
            .map(|(number, address)| Liaison {
                node: Arc::clone(node),
                dialer: dialer.clone(),
                address: address.clone(),
                number,
                wanted: registrar.wanted.subscribe(),
                orders: registrar.wanted.clone(),
                reached: registrar.reached.clone(),
                complaint: None,
            });
        let tasks = futures_util::future::join_all(liaisons.map(Liaison::run));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        spawn("ullage-register", move || drop(runtime.block_on(tasks)))?;
        Ok(registrar)
    }

    /// To be called when routes have changed. It waits a moment for the name servers that are
    /// well, since a client that finds no route asks again only after 30 seconds.
    pub(super) async fn announce(&self) {
        self.wanted.send_modify(|wanted| wanted.edition += 1);
        let edition = self.wanted.borrow().edition;
        let is_behind = |reached: &Option<u64>| reached.is_some_and(|reached| reached < edition);
        let mut reached = self.reached.subscribe();
        let _ = timeout(PATIENCE, reached.wait_for(|all| !all.iter().any(is_behind))).await;
        self.reached.send_modify(|all| {
            all.iter_mut()
                .filter(|reached| is_behind(reached))
                .for_each(|reached| *reached = None);
        });
    }

    /// A name server that misses this notices the closed connection.
    pub(super) async fn leave(&self) {
        self.wanted.send_modify(|wanted| wanted.is_leaving = true);
        self.announce().await;
    }
}

/// Deals with one name server.
struct Liaison {
    node: Arc<Node>,
    dialer: Dialer,
    address: String,
    number: usize,
    wanted: watch::Receiver<Wanted>,
    /// Makes the broker leave the other name servers too.
    orders: watch::Sender<Wanted>,
    reached: watch::Sender<Vec<Option<u64>>>,
    /// The last failure, which is not logged twice.
    complaint: Option<String>,
}

impl Liaison {
    async fn run(mut self) {
        let _ = self.wanted.wait_for(|wanted| wanted.edition > 0).await;
        while let Err(error) = self.stay_registered().await {
            let mut complaint = format!("{error:#}");
            if error.is::<NameTaken>() {
                // Nobody chose a default name, so it must not be taken over when its holder restarts.
                if self.node.settings.in_force.origin("brokerName") == Origin::Default {
                    tracing::error!(
                        "giving up on every outside name server, since {} says that {complaint}; \
                         set a brokerName, and restart",
                        self.address
                    );
                    self.orders.send_modify(|wanted| wanted.is_leaving = true);
                    break;
                }
                complaint += "; stop it, or give each its own brokerName";
            }
            if self.complaint.as_ref() != Some(&complaint) {
                tracing::warn!(
                    "not registered with name server {}, and trying again: {complaint}",
                    self.address
                );
            }
            self.complaint = Some(complaint);
            self.report(None);
            if timeout(RETRY, self.wanted.wait_for(|wanted| wanted.is_leaving))
                .await
                .is_ok()
            {
                break;
            }
        }
        self.report(None);
    }

    /// Returns once the broker has left.
    async fn stay_registered(&mut self) -> anyhow::Result<()> {
        let connection = self.dialer.connect(&self.address).await?;
        let mut version = DataVersion {
            timestamp: self.node.clock.now().wall.0,
            ..DataVersion::default()
        };
        let mut told: Option<(Arc<NameMap<TopicConfig>>, u32)> = None;
        let mut renewal = Instant::now() + RENEWAL;
        loop {
            let wanted = *self.wanted.borrow_and_update();
            let name = self.check_name(&connection).await;
            if wanted.is_leaving {
                // RocketMQ 4 unregisters whoever has the name.
                if name.is_ok() {
                    let request = self.request(UNREGISTER_BROKER);
                    connection.call(request).await?.success()?;
                }
                return Ok(());
            }
            name?;
            // RocketMQ's name server takes in the listed topics only under a new version, and that
            // undoes a wipeWritePerm for them. So only what has changed gets a new one.
            let (topics, mask) = (self.node.topics.load_full(), self.node.perm_mask());
            let changed = match &told {
                Some((old, old_mask)) if *old_mask == mask => topics.changed_since(old),
                _ => Vec::from_iter(topics.values()),
            };
            for part in changed.chunks(TOPICS_AT_ONCE) {
                version.counter += 1;
                self.register(&connection, version, part, mask).await?;
            }
            // With deleteTopicWithBrokerRegistration, it has just dropped all the other topics.
            let was_partial = (1..topics.len()).contains(&changed.len());
            if renewal <= Instant::now() || was_partial && topics.len() <= TOPICS_AT_ONCE {
                renewal = Instant::now() + RENEWAL;
                for part in Vec::from_iter(topics.values()).chunks(TOPICS_AT_ONCE) {
                    self.register(&connection, version, part, mask).await?;
                }
            }
            if told.replace((topics, mask)).is_none() {
                tracing::info!("registered with name server {}", self.address);
                self.complaint = None;
            }
            self.report(Some(wanted.edition));
            tokio::select! {
                changed = self.wanted.changed() => changed?,
                () = sleep_until(renewal) => {}
                request = connection.next_request() => ensure!(request.is_some(), "it closed the connection"),
            }
        }
    }

    /// RocketMQ's name server would give one name to two brokers in turn, and mix their offsets.
    async fn check_name(&self, connection: &Connection) -> anyhow::Result<()> {
        let (name, known) = (&self.node.settings.broker_name, connection.cluster().await?);
        let holder = known
            .broker_addr_table
            .get(name)
            .and_then(|data| data.master_address());
        if let Some(holder) = holder.filter(|&holder| holder != self.node.advertised_address()) {
            let (holder, name) = (quote(holder).to_string(), name.clone());
            return Err(NameTaken { holder, name }.into());
        }
        Ok(())
    }

    async fn register(
        &self,
        connection: &Connection,
        data_version: DataVersion,
        topics: &[&Arc<TopicConfig>],
        mask: u32,
    ) -> anyhow::Result<()> {
        let routed = topics.iter().map(|config| {
            let routed = TopicConfig {
                write_queue_nums: config.write_queue_nums,
                perm: config.perm & mask,
                topic_sys_flag: config.topic_sys_flag,
                ..TopicConfig::new(&config.topic_name, config.read_queue_nums)
            };
            (config.topic_name.clone(), routed)
        });
        let body = json::to_vec(&RegisterBroker {
            topic_config_serialize_wrapper: TopicTable {
                data_version,
                topic_config_table: routed.collect(),
            },
        });
        let request = self
            .request(REGISTER_BROKER)
            .field("haServerAddr", "")
            .field("compressed", false)
            .field("bodyCrc32", 0);
        connection.call(request.body(body)).await?.success()?;
        Ok(())
    }

    fn request(&self, code: i32) -> Request {
        Request::new(code)
            .field("clusterName", &self.node.settings.cluster_name)
            .field("brokerName", &self.node.settings.broker_name)
            .field("brokerAddr", self.node.advertised_address())
            .field("brokerId", MASTER_ID)
    }

    fn report(&self, edition: Option<u64>) {
        self.reached.send_modify(|all| all[self.number] = edition);
    }
}
