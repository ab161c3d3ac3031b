//! Where POP groups stand, on the way in and on the way out. RocketMQ moves an offset when it
//! delivers and keeps what is unacknowledged elsewhere, while Ullage's offset is the oldest of those.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use ullage_engine::leases::{Delivery, Place, SavedLeases};
use ullage_engine::migration::{Export, ImportedStore, Popped};
use ullage_engine::{QueueKey, QueueOffset, Timestamp};
use ullage_protocol::body::{GroupTable, TopicTable};

use crate::broker::consume::Committed;
use crate::names;

pub(super) const ORDERS_FILE: &str = "consumerOrderInfo.json";
/// RocketMQ keeps its progress through the revive log as this group's offsets.
pub(super) const REVIVE_GROUP: &str = "CID_RMQ_SYS_REVIVE_GROUP";
pub(super) const ROCKS_DB_DIRECTORY: &str = "kvStore";
pub(super) const ROCKS_DB_CURE: &str = "set popConsumerKVServiceEnable=false with `mqadmin \
    updateBrokerConfig`, and run `mqadmin exportPopRecord -b BROKER`";

/// The shape of `consumerOrderInfo.json`: the last ordered pop of each `topic@group` and queue.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Orders {
    table: BTreeMap<String, BTreeMap<u32, OrderedPop>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OrderedPop {
    pop_time: i64,
    #[serde(rename = "i")]
    invisible_ms: i64,
    /// The first is an offset, and the others count from it.
    #[serde(rename = "o")]
    offsets: Vec<i64>,
    #[serde(rename = "cm")]
    acked_bits: i64,
    #[serde(rename = "ot")]
    hidden_until: BTreeMap<u64, i64>,
    #[serde(rename = "oc")]
    earlier_deliveries: BTreeMap<u64, u32>,
}

/// Says whether RocksDB's POP store has ever been written to. Its content cannot be read here.
pub(super) fn has_rocks_db_state(root: &Path) -> bool {
    let files = std::fs::read_dir(root.join(ROCKS_DB_DIRECTORY));
    files.into_iter().flatten().flatten().any(|file| {
        let is_data = (file.path().extension()).is_some_and(|it| it == "sst" || it == "log");
        is_data && !file.metadata().is_ok_and(|it| it.len() == 0)
    })
}

/// Turns what RocketMQ had in flight into leases, and moves each offset back to its oldest.
pub(super) fn adopt_leases(
    store: &mut ImportedStore,
    (groups, orders): (&GroupTable, &Orders),
    offsets: &mut BTreeMap<Place, QueueOffset>,
    now: Timestamp,
) -> Vec<SavedLeases> {
    let mut places = BTreeMap::new();
    for (place, popped) in std::mem::take(&mut store.popped) {
        // An offset that is behind the pops was saved earlier, or was reset. Either way it holds.
        let offset = offsets.get(&place).or(popped.unacked.keys().next());
        // One that is ahead, with nothing in flight, has been moved by pulls.
        if let Some(&next) = offset.filter(|&&it| it <= popped.end || !popped.unacked.is_empty()) {
            places.insert(place, (next, popped.unacked));
        }
    }
    for (place, Popped { end, unacked }) in orders.pops() {
        // Here the offset moves with the acks, and one that is elsewhere has overtaken this file.
        if offsets.get(&place) == Some(unacked.keys().next().unwrap_or(&end)) {
            let (next, deliveries) = places.entry(place).or_default();
            *next = end;
            deliveries.extend(unacked);
        }
    }
    let each = places
        .into_iter()
        .filter_map(|(place, (next, mut unacked))| {
            groups.subscription_group_table.get(&*place.0)?;
            let bounds = store.bounds.get(&place.1)?;
            let next = next.min(bounds.end);
            unacked.retain(|offset, _| (bounds.start..next).contains(offset));
            offsets.insert(place.clone(), *unacked.keys().next().unwrap_or(&next));
            Some(SavedLeases::adopt(place, next, &unacked, now))
        });
    each.collect()
}

/// Gives a group an offset in each of its POP retry topics, without which it would not read them.
pub(super) fn claim_retry_topics(
    (topics, groups): (&TopicTable, &GroupTable),
    store: &ImportedStore,
    offsets: &mut BTreeMap<Place, QueueOffset>,
) {
    let readers = (offsets.keys()).filter(|(group, _)| !names::is_tool_group(group));
    let pairs = BTreeSet::from_iter(readers.map(|(group, queue)| (group, &*queue.topic)));
    let read = BTreeSet::from_iter(pairs.iter().map(|(_, topic)| *topic));
    let mut claims = Vec::new();
    for &(group, topic) in &pairs {
        for name in names::pop_retry_topics(group, topic) {
            // The name with `_` can be another group's.
            let namesake = &name[names::RETRY_PREFIX.len()..];
            let is_taken =
                read.contains(&*name) || groups.subscription_group_table.contains_key(namesake);
            if topics.topic_config_table.contains_key(&name) && !is_taken {
                let queue = QueueKey::new(name, 0);
                let start = store.bounds.get(&queue).map(|it| it.start);
                claims.push(((Arc::clone(group), queue), start.unwrap_or_default()));
            }
        }
    }
    offsets.extend(claims);
}

pub(super) fn count_in_flight(leases: &[SavedLeases]) -> u64 {
    let each = leases.iter().map(SavedLeases::unacked);
    each.map(|it| it.in_flight(QueueOffset(0)).count() as u64)
        .sum()
}

/// Puts each POP group at its oldest lease, which is fresher than its saved offset. Returns how many
/// messages are in flight, and how many after the oldest each group has finished with.
pub(super) fn rewind_to_leases(
    leases: &[SavedLeases],
    export: &Export,
    offsets: &mut BTreeMap<Place, QueueOffset>,
) -> (u64, BTreeMap<Arc<str>, u64>) {
    let (mut total, mut repeats) = (0, BTreeMap::new());
    for saved in leases {
        let (unacked, start) = (saved.unacked(), export.bounds(&saved.queue).start);
        let in_flight = unacked.in_flight(start).count() as u64;
        total += in_flight;
        let oldest = unacked.in_flight(start).next().unwrap_or(unacked.next);
        offsets.insert((Arc::clone(&saved.group), saved.queue.clone()), oldest);
        let finished = (unacked.next - oldest).saturating_sub(in_flight);
        if finished > 0 {
            *repeats.entry(Arc::clone(&saved.group)).or_default() += finished;
        }
    }
    (total, repeats)
}

pub(super) fn by_place(offsets: Vec<Committed>) -> BTreeMap<Place, QueueOffset> {
    BTreeMap::from_iter(
        offsets
            .into_iter()
            .map(|it| ((it.group, it.queue), it.offset)),
    )
}

pub(super) fn listed(offsets: BTreeMap<Place, QueueOffset>) -> Vec<Committed> {
    let each = offsets.into_iter();
    Vec::from_iter(each.map(|((group, queue), offset)| Committed {
        group,
        queue,
        offset,
    }))
}

impl Orders {
    fn pops(&self) -> impl Iterator<Item = (Place, Popped)> {
        let named = (self.table.iter()).filter_map(|(name, it)| Some((name.split_once('@')?, it)));
        named.flat_map(|((topic, group), queues)| {
            let place = move |id| (group.into(), QueueKey::new(topic, id));
            (queues.iter()).filter_map(move |(&id, pop)| Some((place(id), pop.popped()?)))
        })
    }
}

impl OrderedPop {
    fn popped(&self) -> Option<Popped> {
        let (&first, distances) = self.offsets.split_first()?;
        let mut popped = Popped::default();
        for (index, distance) in (0..).zip([&0].into_iter().chain(distances)) {
            let offset = u64::try_from(first.checked_add(*distance)?).ok()?;
            popped.end = QueueOffset(offset + 1);
            if (self.acked_bits as u64).unbounded_shr(index) & 1 == 0 {
                let usual = self.pop_time.saturating_add(self.invisible_ms);
                let earlier = self.earlier_deliveries.get(&offset).copied();
                let delivery = Delivery {
                    pop_time: Timestamp(self.pop_time),
                    hidden_until: Timestamp(*self.hidden_until.get(&offset).unwrap_or(&usual)),
                    count: earlier.unwrap_or(0).saturating_add(1),
                };
                popped.unacked.insert(QueueOffset(offset), delivery);
            }
        }
        Some(popped)
    }
}
