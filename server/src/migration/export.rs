//! Writes the JSON files with which RocketMQ takes a store over.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use ullage_engine::deferred::records::{HALF_TOPIC, OP_TOPIC, UNDECIDED_TOPIC};
use ullage_engine::inspection::Inspection;
use ullage_engine::migration::{Advance, Destination, Export, Room};
use ullage_engine::{QueueKey, Timestamp};
use ullage_protocol::body::{GroupTable, ModeTable, TopicConfig, TopicTable};
use ullage_protocol::json;

use super::room::Load;
use super::{Moved, TRANSACTION_GROUP, pop};
use crate::account::store::Stored;
use crate::broker::consume::Committed;
use crate::broker::control::{ChangedSettings, OffsetTable, Saved};
use crate::broker::metadata::{self, GROUPS_FILE, JOURNAL_FILE, MODES_FILE, TOPICS_FILE};
use crate::human::counted;
use crate::namesrv::{KeyValueTable, ORDER_KEY};
use crate::ttl;

pub(crate) struct ExportPlan {
    export: Export,
    topics: TopicTable,
    groups: GroupTable,
    modes: ModeTable,
    offsets: Vec<Committed>,
    keys: KeyValueTable,
    in_flight: u64,
    /// What cannot be carried over, a sentence for each.
    pub(crate) omissions: Vec<String>,
}

impl ExportPlan {
    pub(crate) fn read(store: &Inspection) -> anyhow::Result<Self> {
        let (saved, export) = (Saved::load(store.volume())?, Export::open(store)?);
        let changed = ChangedSettings::saved(store.volume())?;
        let mut keys = KeyValueTable::load(store.volume())?;
        // Going on without one would reset groups, or deliver delayed messages again.
        for damage in store.take_config_damage() {
            let is_journal = (damage.path.as_ref()).is_some_and(|it| it.ends_with(JOURNAL_FILE));
            anyhow::ensure!(
                !is_journal,
                "{damage}; then start the broker once and stop it"
            );
            anyhow::ensure!(
                !damage.has_no_sound_copy(),
                "{damage}; restore it, or start the broker once and stop it"
            );
        }
        let (snapshot, mut omissions) = (saved.metadata.snapshot, Vec::new());
        let mut topics = TopicTable {
            data_version: snapshot.topics.version,
            topic_config_table: snapshot.topics.to_map(),
        };
        // RocketMQ makes its own, with the permissions that it needs.
        let table = &mut topics.topic_config_table;
        table.retain(|name, _| !metadata::is_reserved(name));
        table.insert(UNDECIDED_TOPIC.into(), TopicConfig::new(UNDECIDED_TOPIC, 1));
        for (name, topic) in table {
            if topic.attributes.remove(ttl::ATTRIBUTE).is_some() {
                omissions.push(format!(
                    "The lifetime of topic {name:?}: RocketMQ serves its messages until their file expires."
                ));
            }
        }
        let users = Stored::load(store.volume())?.users.len() as u64;
        if users > 0 {
            omissions.push(format!(
                "{} and their policies, which RocketMQ keeps in RocksDB: run both brokers, and copy them \
                 with `mqadmin copyUser` and `copyAcl`.",
                counted(users, "user")
            ));
        }
        // RocketMQ would go back to broker.conf's retention, and delete what was kept beyond that.
        omissions.extend(changed.iter().map(|(key, value)| match key.as_str() {
            "retainUnconsumed" | "retentionBytes" => {
                format!("{key}={value}, set by updateBrokerConfig: RocketMQ has no such setting.")
            }
            _ => format!(
                "{key}={value}, set by updateBrokerConfig: write that into RocketMQ's broker.conf."
            ),
        }));
        omissions.extend(keys.order_message_enable.take().map(|value| {
            format!(
                "{ORDER_KEY}={value}, set by updateNamesrvConfig: write that into the file of RocketMQ's name server."
            )
        }));
        let (leases, mut offsets) = (&saved.engine.leases, pop::by_place(saved.offsets));
        let (in_flight, repeats) = pop::rewind_to_leases(leases, &export, &mut offsets);
        for (group, repeats) in repeats {
            omissions.push(format!(
                "The acks of group {group:?} after its oldest unacknowledged message: RocketMQ \
                 delivers up to {} again.",
                counted(repeats, "acknowledged message")
            ));
        }
        let unread = (offsets.iter()).filter(|((_, queue), offset)| {
            queue.topic.contains('+')
                && export.bounds(queue).start.max(**offset) < export.bounds(queue).end
        });
        omissions.extend(unread.map(|((group, queue), _)| {
            format!(
                "What waits for group {group:?} in {:?}, unless RocketMQ's broker.conf has \
                 enableRetryTopicV2=true.",
                queue.topic
            )
        }));
        Ok(Self {
            export,
            topics,
            groups: GroupTable {
                data_version: snapshot.groups.version,
                subscription_group_table: snapshot.groups.to_map(),
            },
            modes: snapshot.modes.to_table(),
            offsets: pop::listed(offsets),
            keys,
            in_flight,
            omissions,
        })
    }

    pub(crate) fn log_bytes(&self) -> u64 {
        self.export.log_bytes()
    }

    /// `log` is where the new log goes.
    pub(crate) fn warnings(&self, log: &Path) -> anyhow::Result<Vec<String>> {
        let Some(file) = self.export.first_file() else {
            return Ok(Vec::new());
        };
        let load = Load {
            log_bytes: self.export.stored_bytes(),
            open_bytes: 0,
            is_rewritten: false,
            messages: self.export.messages(),
        };
        Ok(Vec::from_iter(load.shortfall(Room::measure(log, &file)?)))
    }

    pub(crate) fn run(
        mut self,
        destination: &Destination,
        level_delays: &[Duration],
        now: Timestamp,
        advance: Advance<'_>,
    ) -> anyhow::Result<Moved> {
        let exported = self.export.run(destination, level_delays, now, advance)?;
        for committed in &mut self.offsets {
            committed.offset = exported.offset_of(&committed.queue, committed.offset);
        }
        let [halves, resolutions] = [HALF_TOPIC, OP_TOPIC].map(|topic| QueueKey::new(topic, 0));
        let progress = [
            (exported.end_of(&resolutions), resolutions),
            (exported.next_half, halves),
        ];
        self.offsets
            .extend(progress.map(|(offset, queue)| Committed {
                group: TRANSACTION_GROUP.into(),
                queue,
                offset,
            }));
        let levels = BTreeMap::from([("offsetTable", &exported.levels)]);
        for (name, bytes) in [
            (TOPICS_FILE, json::to_vec(&self.topics)),
            (GROUPS_FILE, json::to_vec(&self.groups)),
            (
                OffsetTable::FILE,
                json::to_vec(&OffsetTable::of(self.offsets)),
            ),
            (MODES_FILE, json::to_vec(&self.modes)),
            ("delayOffset.json", json::to_vec(&levels)),
        ] {
            destination.write(&format!("config/{name}"), &bytes)?;
        }
        let keys = self.keys.key_count();
        if keys > 0 {
            let name = format!("config/{}", KeyValueTable::FILE);
            destination.write(&name, &json::to_vec(&self.keys))?;
        }
        Ok(Moved {
            tally: exported.tally,
            topics: self.topics.topic_config_table.len() as u64,
            groups: self.groups.subscription_group_table.len() as u64,
            users: 0,
            keys,
            in_flight: self.in_flight,
            file_bytes: Some(self.export.file_bytes()),
            renumbered: exported.renumbered().map(ToString::to_string).collect(),
            unlisted: BTreeMap::new(),
        })
    }
}
