//! Creates, changes and deletes consumer groups, and lets clients into them.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use ullage_dialect::{GroupConfig, ModeConfig, RequestMode, TopicConfig};
use ullage_engine::retention::{Loss, Reason};

use super::driver::Saver;
use super::first_offsets::FirstOffsets;
use super::queues::Queues;
use super::topics::{Topics, audit, propose_all};
use crate::audit::Requester;
use crate::broker::groups::{Client, Contact, Groups, Join, RefusedHeartbeat};
use crate::broker::metadata::{Command, Metadata, MetadataView, Proposal};
use crate::broker::peer::Peer;
use crate::broker::response::Notice;
use crate::broker::settings::LiveSettings;
use crate::broker::shard::Shards;
use crate::config::ConsumeMode;
use crate::error::{RequestError, quote};
use crate::human::counted;
use crate::{clock, names};

const MAX_GROUPS_OF_HEARTBEAT: usize = 1024;
const MAX_SUBSCRIPTIONS_OF_HEARTBEAT: usize = 16_384;

/// Everything that one client is, as it says every half minute.
pub(crate) struct Heartbeat {
    pub(crate) client: Client<Contact>,
    pub(crate) producer_groups: Vec<String>,
    pub(crate) joins: Vec<Join<Contact>>,
}

pub(crate) struct Membership {
    pub(super) settings: Arc<LiveSettings>,
    pub(super) view: MetadataView,
    pub(super) metadata: Rc<Metadata>,
    pub(super) groups: Rc<Groups>,
    pub(super) topics: Rc<Topics>,
    pub(super) queues: Rc<Queues>,
    pub(super) shards: Shards,
    pub(super) first_offsets: Rc<FirstOffsets>,
    pub(super) saver: Rc<Saver>,
}

impl Membership {
    /// Returns whether all of the client's subscriptions are known. A group that refuses the client
    /// does not keep it out of the others.
    pub(crate) async fn heartbeat(
        &self,
        heartbeat: Heartbeat,
        by: &Requester,
    ) -> Result<bool, RequestError> {
        let Heartbeat {
            client,
            producer_groups,
            joins,
        } = heartbeat;
        let peer = Arc::clone(&client.contact.peer);
        names::check_client_id(&client.id)?;
        if !peer.is_closed() {
            let groups = producer_groups
                .into_iter()
                .filter(|group| group.len() <= names::MAX_GROUP_BYTES);
            (self.groups.producers.borrow_mut()).register(client, groups.map(Arc::from));
        }
        let admissions = join_all(joins.iter().map(|join| self.admit(join, by))).await;
        let admitted = joins.into_iter().zip(&admissions);
        let admitted = admitted.filter(|(_, admission)| admission.is_ok() && !peer.is_closed());
        let joined = self
            .groups
            .join(admitted.map(|(join, _)| join).collect())
            .await;
        admissions.into_iter().collect::<Result<(), _>>()?;
        let is_known = joined.map_err(RequestError::failed)?;
        self.groups.refused_heartbeats.borrow_mut().forget(peer.id);
        Ok(is_known)
    }

    /// Checks that the client may join the group, and makes the group and its retry topic.
    async fn admit(&self, join: &Join<Contact>, by: &Requester) -> Result<(), RequestError> {
        let retry_topic = match names::retry_topic(&join.group) {
            Err(error) if !join.is_broadcast && !join.polls => return Err(error),
            topic => topic.ok(),
        };
        let group = match (join.client.contact.only_pops, &join.subscriptions) {
            (false, _) => self.view.group(&join.group)?,
            // Its topics decide whether a new group keeps order, so that is not made before they are known.
            (true, None) => return self.view.group(&join.group).map(drop),
            (true, Some(all)) => {
                (self.view).group_popping(&join.group, all.keys().map(|it| &**it))?
            }
        };
        let config = self.save_if_new(group, by).await?;
        if join.is_broadcast && !config.consume_broadcast_enable {
            self.groups
                .refuse_broadcaster(&join.client.contact, &join.group);
            return Err(RequestError::no_broadcast(&join.group));
        }
        // Clients look for a missing route only every 30 seconds, so it is made before the answer.
        if let Some(topic) = retry_topic {
            self.topics
                .ensure(TopicConfig::new(topic, config.retry_queue_nums), by)
                .await?;
        }
        Ok(())
    }

    /// `wanted` has each group that the heartbeat named, once for each of its topics.
    pub(crate) fn note_refused_heartbeat<'a>(
        &self,
        peer: &Peer,
        wanted: impl Iterator<Item = (&'a str, &'a str)>,
        error: &RequestError,
    ) {
        let has_acl = self.settings.initial.security.has_acl();
        let is_left_out = |&(group, _): &(&str, &str)| {
            // With access control, a stranger must not be able to invent groups in a report.
            let is_real = !has_acl || self.view.groups.load().contains_key(group);
            let is_member = self.groups.members().member(group, peer.id).is_some();
            is_real && names::check_group(group).is_ok() && !is_member
        };
        let pairs = wanted
            .filter(is_left_out)
            .filter_map(|(group, topic)| Some((group.into(), self.view.topic(topic).ok()?.0)));
        let heartbeat = RefusedHeartbeat {
            address: peer.address,
            remark: error.message.clone(),
            pairs: pairs.collect(),
            at: clock::steady(),
        };
        if !peer.is_closed() {
            (self.groups.refused_heartbeats.borrow_mut()).note(peer.id, heartbeat);
        }
    }

    /// Tells members when their groups change. It never returns.
    pub(super) async fn keep_telling(&self) {
        let tell = |group: &str, contact: &Contact| {
            let groups = self.view.groups.load();
            let is_wanted = groups
                .get(group)
                .is_none_or(|it| it.notify_consumer_ids_changed_enable);
            !is_wanted
                || self
                    .shards
                    .notify(&contact.peer, Notice::MembersChanged { group })
        };
        self.groups.keep_telling(tell).await;
    }

    /// Saves a group that is new, if groups are made on demand.
    pub(crate) async fn ensure_group(
        &self,
        name: &str,
        by: &Requester,
    ) -> Result<Arc<GroupConfig>, RequestError> {
        self.save_if_new(self.view.group(name)?, by).await
    }

    async fn save_if_new(
        &self,
        (name, config): (Arc<str>, Arc<GroupConfig>),
        by: &Requester,
    ) -> Result<Arc<GroupConfig>, RequestError> {
        if !self.view.groups.load().contains_key(&name) {
            let create = Proposal::CreateGroup(GroupConfig::clone(&config));
            audit(by, "group", &name, &self.metadata.propose(create).await?);
        }
        Ok(config)
    }

    /// A wrong name refuses all of them.
    pub(crate) async fn update_groups(
        &self,
        groups: Vec<GroupConfig>,
        by: &Requester,
    ) -> Result<(), RequestError> {
        let mut proposals = Vec::new();
        for config in groups {
            let name = config.group_name.clone();
            names::check_group(&name)?;
            proposals.push((name, Proposal::Command(Command::PutGroup(config.into()))));
        }
        propose_all(&self.metadata, "group", proposals, by).await
    }

    /// Says how a member reads the topic, if it leaves that to the broker.
    pub(crate) fn mode(&self, group: &str, topic: &str) -> ConsumeMode {
        match self.metadata.mode(group, topic) {
            Some(set) => ConsumeMode {
                mode: set.mode,
                pop_share: set.pop_share_queue_num,
            },
            None if topic.starts_with(names::RETRY_PREFIX) => ConsumeMode {
                mode: RequestMode::Pull,
                pop_share: 0,
            },
            None => self.settings.current.load().default_mode,
        }
    }

    pub(crate) async fn set_mode(
        &self,
        config: ModeConfig,
        by: &Requester,
    ) -> Result<(), RequestError> {
        let (topic, _) = self.view.topic(&config.topic)?;
        if topic.starts_with(names::RETRY_PREFIX) {
            let remark =
                "a retry topic is always pulled; name the topic that the group subscribes to";
            return Err(RequestError::forbidden(remark));
        }
        let group = config.consumer_group.clone();
        self.ensure_group(&group, by).await?;
        let put = Proposal::Command(Command::PutMode(config.into()));
        let noun = format!("the consume mode in {topic} of group");
        audit(by, &noun, &group, &self.metadata.propose(put).await?);
        Ok(())
    }

    pub(crate) async fn delete_group(
        &self,
        name: Arc<str>,
        with_offsets: bool,
        by: &Requester,
    ) -> Result<(), RequestError> {
        if with_offsets && !self.saver.confirm().await {
            return Err(RequestError::cut_off());
        }
        let delete = Proposal::Command(Command::DeleteGroup(Arc::clone(&name)));
        audit(by, "group", &name, &self.metadata.propose(delete).await?);
        self.groups.forget(&name);
        if with_offsets {
            self.delete_offsets(name, by).await?;
        }
        Ok(())
    }

    /// Nothing will show the group's backlog afterwards, so the ledger must.
    async fn delete_offsets(&self, group: Arc<str>, by: &Requester) -> Result<(), RequestError> {
        let mut cursors = self.queues.cursors(Some(&group)).await;
        cursors.retain(|_, queues| queues.values().any(|it| it.is_committed));
        let (bounds, now) = (self.queues.bounds_of(cursors.keys()).await, clock::now());
        let name = Arc::clone(&group);
        let unacked = self
            .queues
            .at_queues(bounds.keys().cloned(), move |shard, queue| {
                shard
                    .offsets
                    .leases
                    .unacked(&name, queue)
                    .unwrap_or_default()
            });
        let unacked = unacked.await;
        let losses = Vec::from_iter(bounds.into_iter().flat_map(|(queue, bounds)| {
            let cursor = cursors[&(Arc::clone(&group), Arc::clone(&queue.topic))].get(&queue.id);
            let from = cursor.map_or(bounds.start, |it| it.offset.clamp(bounds.start, bounds.end));
            let (group, reason) = (Some(Arc::clone(&group)), Reason::GroupDeleted);
            unacked[&queue].trim(&Loss {
                by: Some(by.name()),
                ..Loss::new(group, queue.clone(), from..bounds.end, reason, now.wall)
            })
        }));
        if !cursors.is_empty() {
            by.has(format_args!(
                "deleted the offsets of group {} in {}, where it had {}",
                quote(&group),
                counted(cursors.len() as u64, "topic"),
                counted(
                    losses.iter().map(Loss::messages).sum::<u64>(),
                    "unread message"
                )
            ));
        }
        self.saver.record(losses);
        self.first_offsets.forget(&group);
        self.shards
            .on_every_shard(move |shard| shard.offsets.remove(|name, _| *name == *group))
            .await;
        Ok(self.saver.save_offsets().await?)
    }
}

impl Heartbeat {
    /// A front end calls this before it spends any work on the subscriptions.
    pub(crate) fn check_size(groups: usize, subscriptions: usize) -> Result<(), RequestError> {
        if groups > MAX_GROUPS_OF_HEARTBEAT || subscriptions > MAX_SUBSCRIPTIONS_OF_HEARTBEAT {
            return Err(RequestError::invalid(format!(
                "a heartbeat may name {MAX_GROUPS_OF_HEARTBEAT} consumer groups, with \
             {MAX_SUBSCRIPTIONS_OF_HEARTBEAT} subscriptions in all; spread them over more clients"
            )));
        }
        Ok(())
    }
}
