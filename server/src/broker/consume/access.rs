//! Whether a group may read a topic, and which filter a pull gets that brings none of its own.

use std::sync::Arc;

use ullage_dialect::{PERM_READ, TopicConfig};
use ullage_engine::Filter;

use crate::broker::filter::Filters;
use crate::broker::metadata::{MetadataView, Published};
use crate::broker::peer::Peer;
use crate::broker::settings::LiveSettings;
use crate::error::{ErrorKind, RequestError};

/// What a pull says of the subscription that its client has.
#[derive(Clone, Copy)]
pub(crate) struct Claim {
    /// Zero from Go clients.
    pub(crate) version: i64,
    pub(crate) is_by_tags: bool,
}

#[derive(Clone)]
pub(crate) struct ReadAccess {
    pub(crate) settings: Arc<LiveSettings>,
    pub(crate) view: MetadataView,
    /// By group, this is what its members subscribe to, or last did.
    pub(crate) filters: Published<Filters>,
}

pub(crate) struct Readable {
    pub(crate) group: Arc<str>,
    pub(crate) topic: Arc<str>,
    pub(crate) config: Arc<TopicConfig>,
    may_broadcast: bool,
}

impl ReadAccess {
    /// Each error ends in its cure, after a semicolon.
    pub(crate) fn check(&self, group: &str, topic: &str) -> Result<Readable, RequestError> {
        let forbid = |remark: String| Err(RequestError::forbidden(remark));
        let (group, group_config) = self.view.group(group)?;
        if !group_config.consume_enable {
            return forbid(format!(
                "group {group} may not consume; allow it with `mqadmin updateSubGroup`"
            ));
        }
        let (topic, config) = self.view.topic(topic)?;
        if config.perm & PERM_READ == 0 {
            return forbid(format!(
                "topic {topic} may not be read; allow it with `mqadmin updateTopicPerm -t {} -p 6`",
                crate::shell::word(&topic)
            ));
        }
        if self.settings.perm_mask() & PERM_READ == 0 {
            return forbid(
                "this broker is closed to consumers; set brokerPermission to 4 or 6".into(),
            );
        }
        Ok(Readable {
            group,
            topic,
            config,
            may_broadcast: group_config.consume_broadcast_enable,
        })
    }

    /// A member gets what it subscribed to itself, whatever the other members and their clocks say.
    /// A connection that has sent no heartbeat yet, as after a restart, gets its group's filter.
    pub(crate) fn filter(
        &self,
        readable: &Readable,
        peer: &Peer,
        claim: Claim,
    ) -> Result<Filter, RequestError> {
        let Readable { group, topic, .. } = readable;
        let stale = || {
            let remark = "the subscription is newer than the last heartbeat's; send another";
            Err(RequestError::new(ErrorKind::StaleSubscription, remark))
        };
        let own = peer.filters.load();
        if let Some(own) = own.get(group).and_then(|it| it.by_topic.get(topic)) {
            return match claim.version <= own.version {
                true => own.filter.clone(),
                false => stale(),
            };
        }
        let shared = self.filters.load();
        let shared = shared.get(group);
        let Some((filters, shared)) = shared.and_then(|it| Some((it, it.by_topic.get(topic)?)))
        else {
            let remark =
                format!("no heartbeat has subscribed group {group} to {topic}; send one first");
            return Err(RequestError::new(ErrorKind::NoSubscription, remark));
        };
        if filters.is_broadcast && !readable.may_broadcast {
            return Err(RequestError::no_broadcast(group));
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

impl Readable {
    pub(crate) fn check_broadcast(&self, peer: &Peer) -> Result<(), RequestError> {
        let is_broadcast = |own: &Arc<Filters>| own.is_broadcast;
        if !self.may_broadcast
            && peer
                .filters
                .load()
                .get(&self.group)
                .is_some_and(is_broadcast)
        {
            return Err(RequestError::no_broadcast(&self.group));
        }
        Ok(())
    }
}
