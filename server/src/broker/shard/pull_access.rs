//! Whether a group may read a topic, and which filter a pull gets that brings none of its own.

use std::sync::Arc;

use ullage_engine::Filter;
use ullage_protocol::body::{PERM_READ, TopicConfig};
use ullage_protocol::response::*;

use crate::broker::node::Node;
use crate::broker::peer::Peer;
use crate::broker::refused::Refused;
use crate::broker::subscription::Filters;

/// What a pull says of the subscription that its client has.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    /// Zero from Go clients.
    pub(super) version: i64,
    pub(super) is_by_tags: bool,
}

pub(in crate::broker) struct Readable {
    pub(super) group: Arc<str>,
    pub(super) topic: Arc<str>,
    pub(super) config: Arc<TopicConfig>,
    may_broadcast: bool,
}

/// Each remark ends in its cure, after a semicolon.
pub(in crate::broker) fn check_read(
    node: &Node,
    group: &str,
    topic: &str,
) -> Result<Readable, Refused> {
    let forbid = |remark: String| Err(Refused::new(NO_PERMISSION, remark));
    let (group, group_config) = node.group(group)?;
    if !group_config.consume_enable {
        return forbid(format!(
            "group {group} may not consume; allow it with `mqadmin updateSubGroup`"
        ));
    }
    let (topic, config) = node.topic(topic)?;
    if config.perm & PERM_READ == 0 {
        return forbid(format!(
            "topic {topic} may not be read; allow it with `mqadmin updateTopicPerm -t {topic} -p 6`"
        ));
    }
    if node.perm_mask() & PERM_READ == 0 {
        return forbid("this broker is closed to consumers; set brokerPermission to 4 or 6".into());
    }
    Ok(Readable {
        group,
        topic,
        config,
        may_broadcast: group_config.consume_broadcast_enable,
    })
}

impl Readable {
    pub(super) fn check_broadcast(&self, peer: &Peer) -> Result<(), Refused> {
        let is_broadcast = |own: &Arc<Filters>| own.is_broadcast;
        if !self.may_broadcast
            && peer
                .filters
                .load()
                .get(&self.group)
                .is_some_and(is_broadcast)
        {
            return Err(Refused::no_broadcast(&self.group));
        }
        Ok(())
    }

    /// A member gets what it subscribed to itself, whatever the other members and their clocks say.
    /// A connection that has sent no heartbeat yet, as after a restart, gets its group's filter.
    pub(super) fn filter(&self, node: &Node, peer: &Peer, claim: Claim) -> Result<Filter, Refused> {
        let Self { group, topic, .. } = self;
        let stale = || {
            let remark = "the subscription is newer than the last heartbeat's; send another";
            Err(Refused::new(SUBSCRIPTION_NOT_LATEST, remark))
        };
        let own = peer.filters.load();
        if let Some(own) = own.get(group).and_then(|it| it.by_topic.get(topic)) {
            return match claim.version <= own.version {
                true => own.filter.clone(),
                false => stale(),
            };
        }
        let shared = node.filters.load();
        let shared = shared.get(group);
        let Some((filters, shared)) = shared.and_then(|it| Some((it, it.by_topic.get(topic)?)))
        else {
            let remark =
                format!("no heartbeat has subscribed group {group} to {topic}; send one first");
            return Err(Refused::new(SUBSCRIPTION_NOT_EXIST, remark));
        };
        if filters.is_broadcast && !self.may_broadcast {
            return Err(Refused::no_broadcast(group));
        }
        match &shared.filter {
            filter if [0, shared.version].contains(&claim.version) => filter.clone(),
            // It may want other tags. Clients compare tags themselves, so all is safe to send.
            Ok(Filter::All | Filter::TagHashes(_)) if claim.is_by_tags => Ok(Filter::All),
            filter if claim.version < shared.version => filter.clone(),
            _ => stale(),
        }
    }
}
