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

use crate::admin::replication::stock_slave_warning;
use crate::broker::metadata::{MetadataView, NameMap};
use crate::broker::routes::{Announcement, Routes};
use crate::broker::settings::LiveSettings;
use crate::clock;
use crate::config::Origin;
use crate::dial::Dialer;
use crate::error::quote;
use crate::process::spawn;
use crate::replication::Leader;

/// Name servers forget a broker after four of these.
const RENEWAL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);
/// So many take under 4 MiB, even with the longest names.
const TOPICS_AT_ONCE: usize = 8192;

#[derive(Debug, thiserror::Error)]
#[error("the broker at {holder} is already called {name}")]
struct NameTaken {
    holder: String,
    name: String,
}

pub(crate) fn start(
    settings: &Arc<LiveSettings>,
    view: &MetadataView,
    routes: &Routes,
    leader: &Arc<Leader>,
) -> anyhow::Result<()> {
    let addresses = &settings.initial.name_servers.outside;
    if addresses.is_empty() {
        return Ok(());
    }
    let dialer = Dialer::new(&settings.initial.security.outbound)?;
    let registrations = addresses
        .iter()
        .enumerate()
        .map(|(number, address)| Registration {
            settings: Arc::clone(settings),
            view: view.clone(),
            dialer: dialer.clone(),
            address: address.clone(),
            number,
            wanted: routes.watch(),
            routes: routes.clone(),
            leader: Arc::clone(leader),
            complaint: None,
        });
    let tasks = futures_util::future::join_all(registrations.map(Registration::run));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    spawn("ullage-register", move || drop(runtime.block_on(tasks)))?;
    Ok(())
}

/// Deals with one name server.
struct Registration {
    settings: Arc<LiveSettings>,
    view: MetadataView,
    dialer: Dialer,
    address: String,
    number: usize,
    wanted: watch::Receiver<Announcement>,
    routes: Routes,
    leader: Arc<Leader>,
    /// This was the last failure, which is not logged twice.
    complaint: Option<String>,
}

impl Registration {
    async fn run(mut self) {
        let _ = self.wanted.wait_for(|wanted| wanted.edition > 0).await;
        while let Err(error) = self.stay_registered().await {
            let mut complaint = format!("{error:#}");
            if error.is::<NameTaken>() {
                // Nobody chose a default name, so it must not be taken over when its holder restarts.
                if self.settings.initial.in_force.origin("brokerName") == Origin::Default {
                    tracing::error!(
                        "giving up on every outside name server, since {} says that {complaint}; \
                         set a brokerName, and restart",
                        self.address
                    );
                    self.routes.begin_leaving();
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
            self.routes.report(self.number, None);
            if timeout(RETRY, self.wanted.wait_for(|wanted| wanted.is_leaving))
                .await
                .is_ok()
            {
                break;
            }
        }
        self.routes.report(self.number, None);
    }

    /// Returns once the broker has left.
    async fn stay_registered(&mut self) -> anyhow::Result<()> {
        let connection = self.dialer.connect(&self.address).await?;
        // A later epoch takes the name over from an earlier one. It is zero where roles are fixed.
        let epoch = self.leader.term.epoch;
        let mut followers_changed = self.leader.followers_changed.subscribe();
        let mut version = DataVersion {
            timestamp: clock::now().wall.0,
            state_version: epoch as i64,
            counter: 0,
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
            // An earlier leader may still be listed, and only a fellow replica is taken over from.
            let members = self
                .leader
                .term
                .set
                .iter()
                .flat_map(|set| set.newest().members);
            let fellows = Vec::from_iter(members.map(|(_, it)| quote(&it.address).to_string()));
            let is_fellow = |error: &anyhow::Error| {
                (error.downcast_ref()).is_some_and(|it: &NameTaken| fellows.contains(&it.holder))
            };
            name.or_else(|error| {
                if is_fellow(&error) {
                    Ok(())
                } else {
                    Err(error)
                }
            })?;
            // RocketMQ's name server takes in the listed topics only under a new version, and that
            // undoes a wipeWritePerm for them. So only what has changed gets a new one.
            let (topics, mask) = (self.view.topics.load_full(), self.settings.perm_mask());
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
            if let Some(topic) = topics.values().next() {
                self.look_for_stock_slaves(&connection, &topic.topic_name)
                    .await;
            }
            if told.replace((topics, mask)).is_none() {
                tracing::info!("registered with name server {}", self.address);
                self.complaint = None;
            }
            self.routes.report(self.number, Some(wanted.edition));
            tokio::select! {
                changed = self.wanted.changed() => changed?,
                () = sleep_until(renewal) => {}
                _ = followers_changed.changed() => renewal = Instant::now(),
                request = connection.next_request() => ensure!(request.is_some(), "it closed the connection"),
            }
        }
    }

    /// RocketMQ's name server would give one name to two brokers in turn, and mix their offsets.
    async fn check_name(&self, connection: &Connection) -> anyhow::Result<()> {
        let (name, known) = (
            &self.settings.initial.broker_name,
            connection.cluster().await?,
        );
        let holder = known
            .broker_addr_table
            .get(name)
            .and_then(|data| data.master_address());
        if let Some(holder) =
            holder.filter(|&holder| holder != self.settings.initial.advertised_address())
        {
            let (holder, name) = (quote(holder).to_string(), name.clone());
            return Err(NameTaken { holder, name }.into());
        }
        Ok(())
    }

    /// Ullage's followers are in no route, so any slave there is RocketMQ's.
    async fn look_for_stock_slaves(&self, connection: &Connection, topic: &str) {
        let Ok(route) = connection.route(topic).await else {
            return;
        };
        let own = (route.broker_datas.into_iter())
            .filter(|it| it.broker_name == self.settings.initial.broker_name);
        let slaves = own
            .flat_map(|it| it.broker_addrs)
            .filter(|(id, _)| *id != MASTER_ID);
        let slaves = Vec::from_iter(slaves.map(|(_, address)| address));
        let known = self.leader.stock_slaves.send_replace(slaves.clone());
        for slave in slaves.iter().filter(|it| !known.contains(it)) {
            tracing::error!("{}", stock_slave_warning(slave));
        }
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
        let followers = self.leader.numbered_followers().into_iter();
        let followers = followers.map(|(number, address)| format!("{number}={address}"));
        let settings = &self.settings.initial;
        let mut outside = self.leader.outside_addresses.borrow().clone();
        outside.extend(
            (settings.outside.address.clone()).map(|it| (settings.advertised_address(), it)),
        );
        let outside = outside
            .iter()
            .map(|(own, outside)| format!("{own}={outside}"));
        let request = self
            .request(REGISTER_BROKER)
            .field("outsideAddresses", Vec::from_iter(outside).join(" "))
            .field("followers", Vec::from_iter(followers).join(" "))
            .field("haServerAddr", "")
            .field("compressed", false)
            .field("bodyCrc32", 0);
        connection.call(request.body(body)).await?.success()?;
        Ok(())
    }

    fn request(&self, code: i32) -> Request {
        Request::new(code)
            .field("clusterName", &self.settings.initial.cluster_name)
            .field("brokerName", &self.settings.initial.broker_name)
            .field("brokerAddr", self.settings.initial.advertised_address())
            .field("brokerId", MASTER_ID)
    }
}
