//! The requests that a slave makes of its master's ordinary port.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use tokio::time::timeout;
use ullage_engine::LogOffset;
use ullage_protocol::body::{TopicStats, TopicTable};
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request::{
    GET_ALL_CONSUMER_OFFSET, GET_ALL_DELAY_OFFSET, GET_ALL_MESSAGE_REQUEST_MODE,
    GET_ALL_SUBSCRIPTIONGROUP_CONFIG, GET_ALL_TOPIC_CONFIG, GET_BROKER_CONFIG,
    GET_BROKER_RUNTIME_INFO, GET_TIMER_CHECK_POINT, GET_TOPIC_STATS_INFO,
};
use ullage_protocol::{json, response};

use crate::broker::control::OffsetTable;
use crate::broker::metadata::{GROUPS_FILE, MODES_FILE, TOPICS_FILE};
use crate::config::{Role, Settings};
use crate::dial::Dialer;
use crate::error::quote;
use crate::migration::import::{DELAYS_FILE, ENDS_FILE, QueueEnds};
use crate::migration::pop::ROCKS_DB_CURE;
use crate::migration::users::{COPY_FILE, Lists, UserCopy};

const FIND_TIMEOUT: Duration = Duration::from_secs(3);

/// The name of a file in RocketMQ's `config/`, and its content.
type ConfigFile = (&'static str, Vec<u8>);

pub(crate) struct Master {
    pub(crate) address: String,
    connection: Connection,
}

#[derive(Deserialize)]
struct Runtime {
    table: BTreeMap<String, String>,
}

impl Master {
    /// Asks the name servers. A master that they do not list may still be where it was `known`.
    pub(crate) async fn find(
        settings: &Settings,
        dialer: &Dialer,
        known: Option<String>,
    ) -> anyhow::Result<Self> {
        let (name, mut listed) = (&settings.broker_name, None);
        for name_server in &settings.name_servers.outside {
            let cluster = async { dialer.connect(name_server).await?.cluster().await };
            if listed.is_none()
                && let Ok(Ok(cluster)) = timeout(FIND_TIMEOUT, cluster).await
            {
                let broker = cluster.broker_addr_table.get(name);
                listed = broker.and_then(|it| it.master_address()).map(String::from);
            }
        }
        let Some(address) = listed.or(known) else {
            bail!("no name server knows a master of {name}; start it, or check namesrvAddr");
        };
        let connection = timeout(FIND_TIMEOUT, dialer.connect(&address)).await;
        let connection =
            connection.with_context(|| format!("the master at {address:?} does not answer"))??;
        Ok(Self {
            address,
            connection,
        })
    }

    pub(crate) async fn is_stock(&self) -> anyhow::Result<bool> {
        let version = self.runtime().await?.remove("brokerVersionDesc");
        Ok(!version.is_some_and(|it| it.starts_with("Ullage")))
    }

    /// Checks that the master can be followed, and returns where it serves its log and what it keeps of users.
    pub(super) async fn examine(&self, settings: &Settings) -> anyhow::Result<(String, Lists)> {
        ensure!(
            self.is_stock().await?,
            "it is an Ullage now; to follow it, empty this store and restart"
        );
        let text = self.ask(GET_BROKER_CONFIG).await?;
        let text = String::from_utf8_lossy(&text);
        let values = BTreeMap::from_iter(text.lines().filter_map(|line| line.split_once('=')));
        let value = |key| values.get(key).copied().unwrap_or_default();
        for key in ["enableDLegerCommitLog", "enableControllerMode"] {
            ensure!(
                value(key) != "true",
                "with {key} it takes no such slave; stop it, and use `ullage store import`"
            );
        }
        ensure!(
            value("popConsumerKVServiceEnable") != "true",
            "its log lacks the messages that POP groups have not acknowledged; {ROCKS_DB_CURE}"
        );
        let file_bytes = value("mappedFileSizeCommitLog");
        ensure!(
            file_bytes == settings.file_bytes.to_string(),
            "its mappedFileSizeCommitLog is {}; set the same here",
            quote(file_bytes)
        );
        let users = &settings.security.users;
        for (key, is_on) in [
            ("authenticationEnabled", users.authenticates),
            ("authorizationEnabled", users.authorizes),
        ] {
            ensure!(
                is_on || settings.security.acl_file.is_some() || value(key).trim() != "true",
                "it has {key}=true; set the same here, or a takeover would let in those that it keeps out"
            );
        }
        let address = match &settings.replication.role {
            Role::Slave {
                master_address: Some(stated),
            } => stated.clone(),
            _ => format!("{}:{}", value("brokerIP2"), value("haListenPort")),
        };
        Ok((address, Lists::of(&text)))
    }

    pub(super) async fn log(&self) -> anyhow::Result<Range<LogOffset>> {
        let table = self.runtime().await?;
        // An empty log begins at -1.
        let offset =
            |key: &str| Some(LogOffset(table.get(key)?.parse::<i64>().ok()?.max(0) as u64));
        let offsets = offset("commitLogMinOffset").zip(offset("commitLogMaxOffset"));
        let (start, end) = offsets.context("it does not say how long its log is")?;
        Ok(start..end)
    }

    /// Each answer is what RocketMQ would save in that file.
    pub(super) async fn metadata(&self, lists: Lists) -> anyhow::Result<Vec<ConfigFile>> {
        let mut files = Vec::new();
        if lists.has_users {
            let users = UserCopy::fetch_lists(&self.connection, lists).await?;
            files.push((COPY_FILE, users.to_bytes()));
        }
        // The topics come last, so that a mirror that has them has the rest.
        for (name, code) in [
            (OffsetTable::FILE, GET_ALL_CONSUMER_OFFSET),
            (DELAYS_FILE, GET_ALL_DELAY_OFFSET),
            (GROUPS_FILE, GET_ALL_SUBSCRIPTIONGROUP_CONFIG),
            (TOPICS_FILE, GET_ALL_TOPIC_CONFIG),
        ] {
            files.push((name, self.ask(code).await?));
        }
        // RocketMQ 4 has neither of these, and 5 can have timers turned off.
        let absent = [response::REQUEST_CODE_NOT_SUPPORTED, response::SYSTEM_ERROR];
        for (name, code) in [
            (MODES_FILE, GET_ALL_MESSAGE_REQUEST_MODE),
            ("timercheck", GET_TIMER_CHECK_POINT),
        ] {
            let answer = self.connection.call(Request::new(code)).await?;
            if !absent.contains(&answer.header.code) {
                files.insert(0, (name, answer.success()?.body.into()));
            }
        }
        Ok(files)
    }

    /// Once all of a queue's messages have expired, the log no longer tells where it ends.
    pub(super) async fn queue_ends(&self, metadata: &[ConfigFile]) -> anyhow::Result<ConfigFile> {
        let mut ends = QueueEnds::new();
        for (_, bytes) in metadata.iter().filter(|(name, _)| *name == TOPICS_FILE) {
            let topics: TopicTable = json::from_slice(bytes)?;
            for topic in topics.topic_config_table.into_keys() {
                let request = Request::new(GET_TOPIC_STATS_INFO).field("topic", &topic);
                let answer = self.connection.call(request).await?;
                if answer.header.code == response::TOPIC_NOT_EXIST {
                    continue;
                }
                let queues = answer.success()?.json::<TopicStats>()?.offset_table;
                for (queue, stats) in queues.into_iter().filter(|it| it.1.max_offset > 0) {
                    let known = ends.entry(topic.clone()).or_default();
                    known.insert(queue.queue_id as u32, stats.max_offset as u64);
                }
            }
        }
        Ok((ENDS_FILE, json::to_vec(&ends)))
    }

    pub(super) async fn closed(&self) {
        while self.connection.next_request().await.is_some() {}
    }

    pub(super) async fn has_hung_up(&self) -> bool {
        let moment = Duration::from_millis(10);
        timeout(moment, self.closed()).await.is_ok()
    }

    async fn runtime(&self) -> anyhow::Result<BTreeMap<String, String>> {
        let bytes = self.ask(GET_BROKER_RUNTIME_INFO).await?;
        Ok(json::from_slice::<Runtime>(&bytes)?.table)
    }

    async fn ask(&self, code: i32) -> anyhow::Result<Vec<u8>> {
        let answer = self.connection.call(Request::new(code)).await?;
        if answer.header.code == response::NO_PERMISSION {
            let cure = "set innerClientAuthenticationCredentials to an admin or a super user of the master";
            answer.clone().success().context(cure)?;
        }
        Ok(answer.success()?.body.into())
    }
}
