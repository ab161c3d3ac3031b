//! The brokers that have registered with the name server, and their topics.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ullage_protocol::body::{
    BrokerData, DataVersion, MASTER_ID, PERM_WRITE, QueueData, TopicTable,
};

use crate::error::{RequestError, quote};

const MAX_MEMBERS: usize = 1024;
/// A topic counts once for each broker name that has it.
const MAX_ROUTES: usize = 1 << 20;
/// An election seldom takes longer, and clients give up on a route after three seconds.
const ELECTION_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Routes {
    by_name: BTreeMap<String, ReplicaSet>,
}

/// A master and its slaves, which share a broker name.
#[derive(Default)]
struct ReplicaSet {
    cluster: String,
    members: BTreeMap<u64, Member>,
    /// These are as the master last told them. Slaves go on serving them when it has left.
    topics: BTreeMap<Box<str>, Queues>,
    is_drained: bool,
    /// An elected master has left, and a successor is expected until this time.
    vacant_until: Option<Duration>,
}

pub(super) struct Member {
    pub(super) address: String,
    /// Where its slaves connect.
    pub(super) ha_address: String,
    /// An Ullage leader names these, each with its number. They serve nothing of their own, so no
    /// route lists them.
    pub(super) followers: Vec<(u32, String)>,
    /// By their own addresses, these are the outside ones of this broker and its followers.
    pub(super) outside_addresses: BTreeMap<String, String>,
    /// The connection on which it registered.
    pub(super) connection: u64,
    pub(super) last_heard: Duration,
    pub(super) timeout: Duration,
    pub(super) version: DataVersion,
}

pub(super) struct Registration {
    pub(super) cluster: String,
    pub(super) name: String,
    pub(super) id: u64,
    pub(super) member: Member,
}

#[derive(Clone, Copy)]
struct Queues {
    read: u32,
    write: u32,
    perm: u32,
    sys_flag: i32,
}

impl Routes {
    /// A broker may list only the topics that have changed, so those that it leaves out stay.
    pub(super) fn register(
        &mut self,
        new: Registration,
        table: TopicTable,
    ) -> Result<(), RequestError> {
        let Registration {
            cluster,
            name,
            id,
            member,
        } = new;
        let mut topics = table.topic_config_table;
        if id != MASTER_ID {
            topics.clear();
        }
        let known = self.by_name.get(&name);
        let holder = known.and_then(|set| set.members.get(&id));
        let rival = holder.filter(|holder| holder.address != member.address);
        if let Some(rival) = rival {
            check_takeover(&name, rival, &member)?;
        }
        let rival = rival.map(|rival| rival.address.clone());
        let sets = || self.by_name.values();
        let is_new = holder.is_none();
        if is_new && sets().map(|set| set.members.len()).sum::<usize>() >= MAX_MEMBERS {
            return Err(RequestError::failed(format!(
                "this name server knows {MAX_MEMBERS} brokers, which is the limit"
            )));
        }
        let is_known = |topic: &str| known.is_some_and(|set| set.topics.contains_key(topic));
        let added = topics.keys().filter(|topic| !is_known(topic)).count();
        if added + sets().map(|set| set.topics.len()).sum::<usize>() > MAX_ROUTES {
            return Err(RequestError::failed(format!(
                "the brokers of a name server may have {MAX_ROUTES} topics between them; delete unused ones"
            )));
        }

        if is_new || rival.is_some() {
            let now = member.last_heard;
            self.remove("has been succeeded", now, |its_name, old| {
                its_name == name && Some(&old.address) == rival.as_ref()
            });
            // It may be a slave that has become the master, or a broker with a new name.
            self.remove("has registered anew", now, |_, old| {
                old.address == member.address
            });
            tracing::info!(
                "broker {} ({id}) has joined at {}",
                quote(&name),
                quote(&member.address)
            );
        }
        let set = self.by_name.entry(name).or_default();
        set.cluster = cluster;
        set.vacant_until.take_if(|_| id == MASTER_ID);
        set.members.insert(id, member);
        set.topics.extend(topics.into_iter().map(|(topic, config)| {
            let queues = Queues {
                read: config.read_queue_nums,
                write: config.write_queue_nums,
                perm: config.perm,
                sys_flag: config.topic_sys_flag,
            };
            (topic.into(), queues)
        }));
        Ok(())
    }

    pub(super) fn master(&self, name: &str) -> Option<&Member> {
        self.by_name.get(name)?.members.get(&MASTER_ID)
    }

    pub(super) fn addresses(&self, name: &str) -> BTreeMap<u64, String> {
        let set = self.by_name.get(name);
        set.map(|set| set.describe(name).broker_addrs)
            .unwrap_or_default()
    }

    pub(super) fn outside_address(&self, name: &str, address: &str) -> Option<String> {
        let mut members = self.by_name.get(name)?.members.values();
        members.find_map(|it| it.outside_addresses.get(address).cloned())
    }

    /// If a broker of this topic is between two masters, says until when the next is expected.
    pub(super) fn vacant_until(&self, topic: &str, now: Duration) -> Option<Duration> {
        let vacant = self
            .by_name
            .values()
            .filter(|set| set.vacant_until > Some(now));
        vacant
            .filter(|set| set.topics.contains_key(topic))
            .filter_map(|set| set.vacant_until)
            .max()
    }

    /// Notes a sign of life, and returns the edition of the topics that this broker registered.
    pub(super) fn hear(&mut self, name: &str, address: &str, now: Duration) -> Option<DataVersion> {
        let mut members = self.by_name.get_mut(name)?.members.values_mut();
        let member = members.find(|member| member.address == address)?;
        member.last_heard = now;
        Some(member.version)
    }

    pub(super) fn unregister(&mut self, name: &str, address: &str, now: Duration) {
        self.remove("has left", now, |its_name, member| {
            its_name == name && member.address == address
        });
    }

    pub(super) fn disconnect(&mut self, connection: u64, now: Duration) {
        self.remove("has lost its connection", now, |_, member| {
            member.connection == connection
        });
    }

    pub(super) fn expire(&mut self, now: Duration) {
        self.remove("has gone silent", now, |_, member| {
            now > member.last_heard + member.timeout
        });
    }

    fn remove(&mut self, why: &str, now: Duration, is_gone: impl Fn(&str, &Member) -> bool) {
        let may_wait = self.by_name.len() <= MAX_MEMBERS;
        self.by_name.retain(|name, set| {
            for (id, member) in set
                .members
                .extract_if(.., |_, member| is_gone(name, member))
            {
                tracing::info!(
                    "broker {} ({id}) at {} {why}",
                    quote(name),
                    quote(&member.address)
                );
                set.is_drained &= id != MASTER_ID;
                if id == MASTER_ID && member.version.state_version > 0 {
                    set.vacant_until = Some(now + ELECTION_WAIT);
                }
            }
            // A name without members is kept for its topics, so that their queries can be held.
            !set.members.is_empty() || (may_wait && set.vacant_until > Some(now))
        });
    }

    /// Returns how many topics the broker has.
    pub(super) fn set_drained(&mut self, name: &str, is_drained: bool) -> usize {
        self.by_name.get_mut(name).map_or(0, |set| {
            set.is_drained = is_drained;
            set.topics.len()
        })
    }

    pub(super) fn delete_topic(&mut self, topic: &str, cluster: Option<&str>) {
        for set in self.by_name.values_mut().filter(|set| set.is_in(cluster)) {
            set.topics.remove(topic);
        }
    }

    pub(super) fn brokers(&self) -> impl Iterator<Item = BrokerData> {
        self.inhabited().map(|(name, set)| {
            let mut broker = set.describe(name);
            for (number, address) in set.members.values().flat_map(|it| &it.followers) {
                // A slave of RocketMQ's may have that number.
                let mut ids = u64::from(*number)..;
                let id = ids.find(|id| !broker.broker_addrs.contains_key(id));
                (broker.broker_addrs).extend(id.map(|id| (id, address.clone())));
            }
            broker
        })
    }

    fn inhabited(&self) -> impl Iterator<Item = (&String, &ReplicaSet)> {
        self.by_name
            .iter()
            .filter(|(_, set)| !set.members.is_empty())
    }

    pub(super) fn holders(&self, topic: &str) -> impl Iterator<Item = (BrokerData, QueueData)> {
        self.inhabited().filter_map(move |(name, set)| {
            let queues = set.topics.get(topic)?;
            let queues = QueueData {
                broker_name: name.clone(),
                read_queue_nums: queues.read,
                write_queue_nums: queues.write,
                perm: routed_perm(queues.perm, set.is_drained),
                topic_sys_flag: queues.sys_flag,
            };
            Some((set.describe(name), queues))
        })
    }

    pub(super) fn topics(&self, cluster: Option<&str>) -> BTreeSet<&str> {
        let sets = self
            .inhabited()
            .map(|(_, set)| set)
            .filter(|set| set.is_in(cluster));
        sets.flat_map(|set| set.topics.keys().map(|topic| &**topic))
            .collect()
    }
}

impl ReplicaSet {
    fn is_in(&self, cluster: Option<&str>) -> bool {
        cluster.is_none_or(|cluster| cluster == self.cluster)
    }

    fn describe(&self, name: &str) -> BrokerData {
        let addresses = self
            .members
            .iter()
            .map(|(&id, member)| (id, member.address.clone()));
        BrokerData {
            cluster: self.cluster.clone(),
            broker_name: name.to_owned(),
            broker_addrs: addresses.collect(),
        }
    }
}

pub(super) fn routed_perm(perm: u32, is_drained: bool) -> u32 {
    if is_drained { perm & !PERM_WRITE } else { perm }
}

/// A replica registers with its epoch as the version's `stateVersion`, and the later epoch wins.
fn check_takeover(name: &str, holder: &Member, new: &Member) -> Result<(), RequestError> {
    let (held, claimed) = (holder.version.state_version, new.version.state_version);
    match claimed.cmp(&held) {
        Ordering::Greater if held > 0 => Ok(()),
        Ordering::Less if claimed > 0 => Err(RequestError::failed(format!(
            "the broker at {} has taken over {} in epoch {held}, so epoch {claimed} is over; follow it",
            quote(&holder.address),
            quote(name)
        ))),
        _ => Err(name_taken(name, &holder.address)),
    }
}

/// Two stores under one name would each be given the other's offsets.
pub(super) fn name_taken(name: &str, holder: &str) -> RequestError {
    RequestError::failed(format!(
        "the broker at {} is already called {}; give each its own brokerName",
        quote(holder),
        quote(name)
    ))
}

#[cfg(test)]
mod tests {
    use ullage_protocol::body::TopicConfig;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(120);

    fn register(
        routes: &mut Routes,
        name: &str,
        id: u64,
        topics: &[String],
    ) -> Result<(), RequestError> {
        let member = Member {
            address: format!("{name}:{id}"),
            ha_address: String::new(),
            followers: Vec::new(),
            outside_addresses: BTreeMap::new(),
            connection: id,
            last_heard: Duration::ZERO,
            timeout: TIMEOUT,
            version: DataVersion::default(),
        };
        let configs = topics
            .iter()
            .map(|topic| (topic.clone(), TopicConfig::new(topic, 1)));
        let table = TopicTable {
            topic_config_table: configs.collect(),
            ..TopicTable::default()
        };
        routes.register(
            Registration {
                cluster: "c".into(),
                name: name.into(),
                id,
                member,
            },
            table,
        )
    }

    #[test]
    fn a_silent_master_expires_and_its_slave_keeps_the_topics_until_it_is_silent_too() {
        let (mut routes, second) = (Routes::default(), Duration::from_secs(1));
        register(&mut routes, "b", 0, &["orders".into()]).unwrap();
        register(&mut routes, "b", 1, &["stale".into()]).unwrap();
        let ids = |routes: &Routes| {
            Vec::from_iter(
                routes
                    .holders("orders")
                    .flat_map(|(broker, _)| broker.broker_addrs.into_keys()),
            )
        };
        assert!(routes.hear("b", "b:1", 60 * second).is_some());
        routes.expire(TIMEOUT);
        assert_eq!(ids(&routes), [0, 1]);
        routes.expire(TIMEOUT + second);
        assert_eq!(ids(&routes), [1]);
        assert_eq!(routes.topics(None), ["orders"].into());
        assert!(
            routes.hear("b", "b:0", TIMEOUT + second).is_none(),
            "it must register again"
        );
        routes.expire(TIMEOUT + 61 * second);
        assert!(routes.topics(None).is_empty());
    }

    #[test]
    fn a_full_table_refuses_a_new_broker_and_still_renews_the_old() {
        let mut routes = Routes::default();
        for number in 0..MAX_MEMBERS {
            register(&mut routes, &number.to_string(), 0, &[]).unwrap();
        }
        assert!(register(&mut routes, "late", 0, &[]).is_err());
        register(&mut routes, "7", 0, &["orders".into()]).unwrap();
        assert_eq!(routes.brokers().count(), MAX_MEMBERS);
    }
}
