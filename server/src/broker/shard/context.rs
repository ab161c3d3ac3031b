//! What a shard shares with the other threads, and what it may ask of the main one.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use ullage_dialect::TopicConfig;
use ullage_engine::retention::Loss;
use ullage_engine::{AppendError, QueueKey, QueueOffset, Timestamp};

use super::mailbox::Shards;
use crate::audit::Requester;
use crate::broker::budget::Budget;
use crate::broker::consume::{ReadAccess, ReadyTable};
use crate::broker::counters::Counters;
use crate::broker::gate::SendGate;
use crate::broker::housekeeping::{Mailboxes, ReclaimerHandle};
use crate::broker::metadata::MetadataView;
use crate::broker::peer::Peer;
use crate::broker::recent::RecentBoundary;
use crate::broker::settings::LiveSettings;
use crate::error::RequestError;

#[derive(Clone)]
pub(crate) struct ShardContext {
    pub(crate) settings: Arc<LiveSettings>,
    pub(crate) view: MetadataView,
    pub(crate) access: ReadAccess,
    pub(crate) ready: Arc<ReadyTable>,
    pub(crate) gate: Arc<SendGate>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) recent: Arc<RecentBoundary>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) shards: Shards,
    pub(crate) housekeeping: Mailboxes,
    pub(crate) reclaimer: ReclaimerHandle,
    pub(crate) control: ControlMailbox,
}

/// A request's permit or a task that waits stands behind each command, which bounds their number.
pub(crate) enum ControlCommand {
    /// Pulls have stepped over these.
    Lost(Vec<Loss>),
    /// Waiting messages were lost, and their shard has the list.
    DeferredLost,
    /// A shard has added so many bytes to the log, up to that time.
    Wrote(u64, Timestamp),
    /// A message needs this topic, and this group if it is a retry.
    Create(Creation, Answer<()>),
    FirstOffset(Arc<str>, QueueKey, Answer<QueueOffset>),
    /// A group is about to pop a topic. The answer lists the queues that it takes from.
    StartPopping(PopStart, Answer<Vec<QueueKey>>),
    /// A transaction of this producer group is to be checked.
    PickProducer(Arc<str>, Answer<Option<Arc<Peer>>>),
}

pub(crate) struct Creation {
    pub(crate) topic: TopicConfig,
    pub(crate) group: Option<Arc<str>>,
    pub(crate) by: Requester,
}

pub(crate) struct PopStart {
    pub(crate) group: Arc<str>,
    pub(crate) topic: Arc<str>,
    pub(crate) starts_at_end: bool,
    pub(crate) by: Requester,
}

type Answer<T> = oneshot::Sender<Result<T, RequestError>>;

#[derive(Clone)]
pub(crate) struct ControlMailbox(pub(crate) mpsc::UnboundedSender<ControlCommand>);

impl ControlMailbox {
    /// A command is dropped if the main thread has stopped.
    pub(super) fn tell(&self, command: ControlCommand) {
        let _ = self.0.send(command);
    }

    pub(crate) async fn ask<T>(
        &self,
        command: impl FnOnce(Answer<T>) -> ControlCommand,
    ) -> Result<T, RequestError> {
        let (reply, answer) = oneshot::channel();
        self.tell(command(reply));
        answer
            .await
            .unwrap_or_else(|_| Err(AppendError::Closing.into()))
    }
}
