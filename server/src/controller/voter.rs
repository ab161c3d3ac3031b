//! The voter in this process: its Raft, and what that knows.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, Raft, RaftMetrics, ReadPolicy, SnapshotPolicy};
use tokio::sync::Mutex;
use tokio::time::timeout;
use ullage_protocol::response::CONTROLLER_NOT_LEADER;

use super::disk::Directory;
use super::leader_connection::LeaderConnection;
use super::log::{self, Content, Log};
use super::machine::{self, Image, Machine};
use super::messages::{Description, LEADER_FIELD};
use super::network::Network;
use super::types::{Types, VoterId};
use crate::audit::Requester;
use crate::config::{Peer, VoterSettings};
use crate::dial::Dialer;
use crate::error::RequestError;
use crate::serving::answer::Answer;
use crate::serving::guards::Guards;
use crate::serving::service::Request;

const HEARTBEAT_MS: u64 = 100;
/// A follower waits for the higher of these and then for a time between the two. So it stands after
/// about a second of silence, and a busy host may miss eight heartbeats.
const ELECTION_MS: (u64, u64) = (350, 500);
/// A snapshot is taken after so many entries, and as many again are kept for a voter that lags.
const SNAPSHOT_ENTRIES: u64 = 64;
const CONFIRM_TIMEOUT: Duration = Duration::from_millis(600);
const HANDOVER_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct LocalVoter {
    pub(super) id: VoterId,
    pub(super) settings: VoterSettings,
    pub(super) guards: Guards,
    pub(super) dialer: Dialer,
    pub(super) raft: Raft<Types, Machine>,
    pub(super) machine: Machine,
    /// Whoever changes who votes holds this, since that takes several entries.
    pub(super) changing_voters: Mutex<()>,
    pub(super) leader_connection: LeaderConnection,
}

/// Why a request was not carried out.
pub(super) enum Refusal {
    /// This holds the leader, if one is known.
    NotLeader(Option<Peer>),
    Failed(RequestError),
}

impl LocalVoter {
    pub(super) async fn open(
        settings: VoterSettings,
        directory: Directory,
        guards: Guards,
        dialer: Dialer,
    ) -> anyhow::Result<Self> {
        let (content, image) = restore(&settings, &directory).await?;
        let config = Config {
            cluster_name: settings.group.clone(),
            heartbeat_interval: HEARTBEAT_MS,
            election_timeout_min: ELECTION_MS.0,
            election_timeout_max: ELECTION_MS.1,
            enable_pre_vote: Some(true),
            // A leader that starts again must not unseat its successor.
            enable_leader_restore: Some(false),
            // The followers' disks then work beside the leader's.
            broadcast_submitted_on_append: Some(true),
            backoff: Some("50ms 100ms ...200ms".into()),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(SNAPSHOT_ENTRIES),
            max_in_snapshot_log_to_keep: SNAPSHOT_ENTRIES,
            replication_lag_threshold: SNAPSHOT_ENTRIES,
            ..Config::default()
        };
        let (id, machine) = (content.id, Machine::new(directory.clone(), image));
        let (network, log) = (Network::new(dialer.clone()), Log::start(directory, content));
        let raft = Raft::new(
            id,
            Arc::new(config.validate()?),
            network,
            log,
            machine.clone(),
        )
        .await;
        Ok(Self {
            id,
            raft: raft.context("cannot start the voter")?,
            settings,
            guards,
            dialer,
            machine,
            changing_voters: Mutex::new(()),
            leader_connection: LeaderConnection::default(),
        })
    }

    pub(super) fn metrics(&self) -> RaftMetrics<Types> {
        self.raft.metrics().borrow_watched().clone()
    }

    pub(super) fn describe(&self) -> Description {
        let metrics = self.metrics();
        let membership = &metrics.membership_config;
        let voter = |id| Some((id, membership.get_node(&id)?.peer.clone()));
        Description {
            id: self.id,
            group: self.settings.group.clone(),
            own: self.settings.own.clone(),
            listed: self.settings.peers.clone(),
            voters: membership.voter_ids().filter_map(voter).collect(),
            founder: membership.nodes().next().map(|(_, node)| node.founder),
            term: metrics.current_term,
            has_stopped: metrics.running_state.is_err(),
        }
    }

    /// The leader that this voter last heard of.
    pub(super) fn leader(&self) -> Option<Peer> {
        let metrics = self.metrics();
        let node = metrics
            .membership_config
            .get_node(&metrics.current_leader?)?;
        Some(node.peer.clone())
    }

    /// Succeeds if a majority still follows this voter. The machine then has every command that
    /// was ever answered.
    pub(super) async fn confirm_lead(&self) -> Result<(), Refusal> {
        let metrics = self.metrics();
        if let Err(cause) = &metrics.running_state {
            return Err(Refusal::unavailable(format!(
                "it has stopped voting: {cause}"
            )));
        }
        if metrics.membership_config.log_id().is_none() {
            let key = self.settings.keys.peers;
            return Err(Refusal::unavailable(format!(
                "it has yet to join; for a first start, all of {key} must run"
            )));
        }
        let confirmed = timeout(
            CONFIRM_TIMEOUT,
            self.raft.ensure_linearizable(ReadPolicy::ReadIndex),
        );
        match confirmed.await {
            Ok(Ok(_)) => Ok(()),
            _ if self.raft.is_leader() => {
                Err(Refusal::unavailable("it leads, but no majority answers it"))
            }
            _ => Err(Refusal::NotLeader(self.leader())),
        }
    }

    pub(super) fn requester(&self, request: &Request<'_>) -> Requester {
        (self.guards).requester(
            (request.from, "the controller's port"),
            request.header,
            request.body,
        )
    }

    /// A leader hands over first, which spares the others the wait for an election.
    pub(super) async fn stop(&self) {
        let metrics = self.metrics();
        let is_other_voter = |id: &VoterId| {
            *id != self.id && metrics.membership_config.voter_ids().any(|it| it == *id)
        };
        let heard = metrics
            .heartbeat
            .iter()
            .flatten()
            .filter(|(id, _)| is_other_voter(id));
        let latest = heard
            .filter_map(|(id, at)| Some((**at.as_ref()?, *id)))
            .max();
        if let Some((_, successor)) = latest
            && self.raft.trigger().transfer_leader(successor).await.is_ok()
        {
            let wait = self.raft.wait(Some(HANDOVER_TIMEOUT));
            let _ = wait.current_leader(successor, "handing over").await;
        }
        let _ = self.raft.shutdown().await;
    }
}

/// Reads the directory, or begins a new one. A voter never runs with half of its files.
async fn restore(
    settings: &VoterSettings,
    directory: &Directory,
) -> anyhow::Result<(Content, Option<Image>)> {
    let image: Option<Image> = directory.load(machine::FILE)?;
    let content = match directory.load(log::FILE)? {
        Some(content) => content,
        None if image.is_some() => return Err(directory.damaged(log::FILE)),
        None => {
            let content = Content::new(&settings.own.name);
            directory.save(log::FILE, &content).await?;
            content
        }
    };
    if content.purged > image.as_ref().and_then(|it| it.meta.last_log_id) {
        return Err(directory.damaged(machine::FILE));
    }
    if content.name != settings.own.name {
        let (key, name) = (settings.keys.own, &content.name);
        return Err(directory.unfit(&format!("it belongs to the voter with {key}={name}")));
    }
    Ok((content, image))
}

impl Refusal {
    /// The client will ask again.
    pub(super) fn unavailable(why: impl std::fmt::Display) -> Self {
        Self::Failed(RequestError::unavailable(why))
    }

    /// The client will not ask again.
    pub(super) fn invalid(why: impl std::fmt::Display) -> Self {
        Self::Failed(RequestError::invalid(why))
    }
}

impl<E: Into<RequestError>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Refusal> for Answer {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NotLeader(None) => {
                Self::failure(CONTROLLER_NOT_LEADER, "it knows of no leader".into())
            }
            Refusal::NotLeader(Some(Peer { address, .. })) => Self::failure(
                CONTROLLER_NOT_LEADER,
                format!("it was last led by {address}"),
            )
            .field(LEADER_FIELD, address),
            Refusal::Failed(error) => error.into(),
        }
    }
}
