//! Puts a question to whichever voter leads.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{anyhow, bail};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until};
use ullage_engine::replication::{ReplicaSet, SetCommand, SetError};
use ullage_protocol::client::{Request, Response};
use ullage_protocol::request::ULLAGE_ASK_CONTROLLER;
use ullage_protocol::response::{
    CONTROLLER_NOT_LEADER, INVALID_PARAMETER, SERVICE_NOT_AVAILABLE, SUCCESS,
};

use super::link::{Link, encode};
use super::messages::{Description, LEADER_FIELD, Overview, Question};
use super::state::Proposal;
use crate::config::{MAX_VOTERS, Peer};
use crate::dial::Dialer;
use crate::error::quote;

/// It outlasts an election.
const TIMEOUT: Duration = Duration::from_millis(1900);
/// A new voter has to catch up first.
const MEMBERSHIP_TIMEOUT: Duration = Duration::from_secs(20);
/// The last known leader is alone in being asked for this long.
const HEAD_START: Duration = Duration::from_millis(100);
/// An election after a crash takes about as long as the first few of these. Each pause is a quarter
/// of the time that has passed, so that a longer outage is not hammered.
const RETRY_INTERVALS: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(50));

/// Clones share their connections.
#[derive(Clone)]
pub(crate) struct Client {
    dialer: Dialer,
    listed: Arc<[Arc<Link>]>,
    /// It answered last, and may have been added since the list was written.
    leader: Arc<Mutex<Option<Arc<Link>>>>,
}

impl Client {
    pub(crate) fn new(addresses: Vec<String>, dialer: Dialer) -> Self {
        let link = |address: &String| Arc::new(Link::new(address, &dialer));
        Self {
            listed: addresses.iter().map(link).collect(),
            leader: Arc::default(),
            dialer,
        }
    }

    /// The set reflects every command that was answered before. An unknown name has an empty one.
    pub(crate) async fn read(&self, broker_name: &str) -> anyhow::Result<ReplicaSet> {
        self.ask(Question::Read(broker_name.into()), TIMEOUT).await
    }

    /// Returns the set just after the command, and whether the command was taken.
    ///
    /// A command may be sent twice, so one that is reported as outdated may have been outdated by
    /// itself. After an error it may still take effect.
    pub(crate) async fn propose(
        &self,
        broker_name: &str,
        command: SetCommand,
    ) -> anyhow::Result<(ReplicaSet, Result<(), SetError>)> {
        let broker_name = broker_name.into();
        self.ask(
            Question::Propose(Proposal {
                broker_name,
                command,
            }),
            TIMEOUT,
        )
        .await
    }

    pub(crate) async fn overview(&self) -> anyhow::Result<Overview> {
        self.ask(Question::Overview, TIMEOUT).await
    }

    /// Returns the voters as they are afterwards.
    pub(crate) async fn add_voter(&self, peer: Peer) -> anyhow::Result<Vec<Peer>> {
        self.ask(Question::AddVoter(peer), MEMBERSHIP_TIMEOUT).await
    }

    /// Returns the voters as they are afterwards.
    pub(crate) async fn remove_voter(&self, name: &str) -> anyhow::Result<Vec<Peer>> {
        self.ask(Question::RemoveVoter(name.into()), MEMBERSHIP_TIMEOUT)
            .await
    }

    pub(super) async fn rejoin(&self, own: Peer) -> anyhow::Result<Vec<Peer>> {
        self.ask(Question::Rejoin(own), MEMBERSHIP_TIMEOUT).await
    }

    /// Asks one voter about itself. That needs no majority.
    pub(crate) async fn describe(&self, address: &str) -> anyhow::Result<Description> {
        self.link(address).describe().await
    }

    /// Every voter is asked again and again, but never twice at once, so a silent one delays no other.
    async fn ask<T: DeserializeOwned>(
        &self,
        question: Question,
        limit: Duration,
    ) -> anyhow::Result<T> {
        let request = Request::new(ULLAGE_ASK_CONTROLLER).body(encode(&question));
        let start = Instant::now();
        let attempt = |link: Arc<Link>, pause: Duration| {
            let request = request.clone();
            async move {
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                (link.call(request, limit).await, link)
            }
        };
        let (mut attempts, mut causes) = (FuturesUnordered::new(), BTreeMap::new());
        let known = self.leader().clone();
        let mut is_alone = known.is_some();
        let mut next = known.map_or_else(|| self.listed.to_vec(), |leader| vec![leader]);
        loop {
            for link in next.drain(..) {
                if !causes.contains_key(&link.address) && causes.len() < 2 * MAX_VOTERS {
                    causes.insert(
                        link.address.clone(),
                        format!("{} does not answer", link.address),
                    );
                    attempts.push(attempt(link, Duration::ZERO));
                }
            }
            let answered = tokio::select! {
                answered = attempts.next() => answered,
                () = sleep_until(start + if is_alone { HEAD_START } else { limit }) => None,
            };
            if std::mem::take(&mut is_alone) {
                next.extend_from_slice(&self.listed);
            } else if answered.is_none() {
                let causes = Vec::from_iter(causes.into_values()).join("; ");
                match attempts.is_empty() {
                    true => bail!("no controller takes the request: {causes}"),
                    false => bail!(
                        "the controller has no majority, or it cannot be reached: {causes}; start the voters that are down, and check their addresses"
                    ),
                }
            }
            let Some((outcome, link)) = answered else {
                continue;
            };
            let (cause, may_pass) = match outcome {
                Err(error) => (error, true),
                Ok(response) => match response.header.code {
                    SUCCESS => {
                        *self.leader() = Some(Arc::clone(&link));
                        return link.decode(response);
                    }
                    INVALID_PARAMETER => bail!("{}", remark(&response)),
                    CONTROLLER_NOT_LEADER | SERVICE_NOT_AVAILABLE => {
                        next.extend(
                            response
                                .header
                                .fields
                                .get(LEADER_FIELD)
                                .map(|it| self.link(it)),
                        );
                        (anyhow!("{}: {}", link.address, remark(&response)), true)
                    }
                    code => (
                        anyhow!(
                            "{} refused with code {code}: {}",
                            link.address,
                            remark(&response)
                        ),
                        false,
                    ),
                },
            };
            causes.insert(link.address.clone(), format!("{cause:#}"));
            if may_pass {
                let (least, most) = RETRY_INTERVALS;
                attempts.push(attempt(link, (start.elapsed() / 4).clamp(least, most)));
            }
        }
    }

    fn link(&self, address: &str) -> Arc<Link> {
        let listed = self.listed.iter().find(|link| link.address == address);
        listed.map_or_else(|| Arc::new(Link::new(address, &self.dialer)), Arc::clone)
    }

    fn leader(&self) -> MutexGuard<'_, Option<Arc<Link>>> {
        self.leader.lock().expect("a panic aborts the process")
    }
}

fn remark(response: &Response) -> String {
    let remark = response.header.remark.as_deref().unwrap_or_default();
    match remark.contains(char::is_control) {
        true => quote(remark),
        false => remark.into(),
    }
}
