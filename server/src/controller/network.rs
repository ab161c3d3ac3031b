//! Carries Raft's messages to the other voters.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{AnyError, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use ullage_protocol::client::Request;
use ullage_protocol::request::ULLAGE_RAFT;

use super::link::{Link, encode};
use super::machine::Image;
use super::messages::{Appended, RaftMessage, TARGET_FIELD};
use super::state::Sets;
use super::types::{Node, Snapshot, Types, Vote, VoterId};
use crate::config::MAX_VOTERS;
use crate::dial::Dialer;

/// Raft suggests one heartbeat's interval, but an answer may wait for a busy disk, and giving up
/// would cost a new connection.
const TIMEOUT: Duration = Duration::from_secs(1);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Network {
    dialer: Dialer,
    /// The log has said that these do not answer.
    silent: Arc<Mutex<BTreeSet<VoterId>>>,
}

pub(super) struct Remote {
    id: VoterId,
    name: String,
    link: Link,
    silent: Arc<Mutex<BTreeSet<VoterId>>>,
}

impl Network {
    pub(super) fn new(dialer: Dialer) -> Self {
        Self {
            dialer,
            silent: Arc::default(),
        }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Remote;

    async fn new_client(&mut self, id: VoterId, node: &Node) -> Remote {
        Remote {
            id,
            name: node.peer.name.clone(),
            link: Link::new(&node.peer.address, &self.dialer),
            silent: Arc::clone(&self.silent),
        }
    }
}

impl Remote {
    async fn send<T: DeserializeOwned>(
        &self,
        message: RaftMessage,
        limit: Duration,
    ) -> Result<T, Unreachable<Types>> {
        let request = Request::new(ULLAGE_RAFT).field(TARGET_FIELD, self.id);
        let outcome = self.link.ask(request.body(encode(&message)), limit).await;
        let mut silent = self.silent.lock().expect("a panic aborts the process");
        match &outcome {
            Ok(_) if silent.remove(&self.id) => tracing::info!("voter {} answers again", self.name),
            Err(error) if !silent.contains(&self.id) => {
                // Voters that were replaced stay in this set, so it is emptied now and then.
                if silent.len() > 2 * MAX_VOTERS {
                    silent.clear();
                }
                silent.insert(self.id);
                tracing::warn!("voter {} is out of touch: {error:#}", self.name);
            }
            _ => {}
        }
        outcome.map_err(|error| Unreachable::new(&AnyError::error(error)))
    }
}

impl RaftNetworkV2<Types> for Remote {
    type SnapshotData = Sets;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let appended: Appended = self.send(RaftMessage::Append(request), TIMEOUT).await?;
        Ok(appended.into())
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.send(RaftMessage::PreVote(request), TIMEOUT).await?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.send(RaftMessage::Vote(request), TIMEOUT).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        Snapshot { meta, snapshot }: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let message = RaftMessage::Snapshot(
            vote,
            Image {
                meta,
                sets: snapshot,
            },
        );
        tokio::select! {
            sent = self.send(message, SNAPSHOT_TIMEOUT) => Ok(sent?),
            closed = cancel => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(self
            .send(RaftMessage::TransferLeader(request), TIMEOUT)
            .await?)
    }
}
