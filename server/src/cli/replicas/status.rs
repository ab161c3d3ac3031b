//! `ullage cluster status`.

use std::collections::BTreeMap;

use anyhow::bail;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use ullage_engine::replication::ReplicaSet;
use ullage_protocol::body::{BrokerData, MASTER_ID};
use ullage_protocol::request::GET_BROKER_HA_STATUS;

use super::find::{Controller, Found, ask_broker};
use crate::cli::output::Column::{Left, Right};
use crate::cli::output::{Table, escape, json_line, print};
use crate::controller::Description;
use crate::dial::Dialer;
use crate::human::human_bytes;

const FORGOTTEN: &str = "its controller has lost its state, so there is no failover; restart every \
    replica, and then choose this leader again with `ullage cluster switch --to ADDRESS --force`";

/// Show the voters, and each broker's leader, epoch and replicas
///
/// A follower's lag is how many bytes of the leader's log it lacks. The command fails, after showing
/// what it can, if a controller has no majority or a broker no leader that answers.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage cluster status --json")]
pub(super) struct Status {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report {
    controllers: Vec<ControllerReport>,
    brokers: Vec<BrokerReport>,
}

#[derive(Serialize)]
struct ControllerReport {
    group: Option<String>,
    leader: Option<String>,
    term: Option<u64>,
    voters: Vec<VoterReport>,
    problem: Option<String>,
}

#[derive(Serialize)]
struct VoterReport {
    id: Option<String>,
    address: String,
    state: &'static str,
}

#[derive(Serialize)]
struct BrokerReport {
    name: String,
    leader: Option<String>,
    leader_answers: bool,
    controlled: bool,
    /// There is none where roles are fixed, or where no controller says.
    epoch: Option<u64>,
    successor: Option<String>,
    replicas: Vec<ReplicaReport>,
    problem: Option<String>,
}

#[derive(Serialize)]
struct ReplicaReport {
    address: String,
    id: Option<u64>,
    in_sync: Option<bool>,
    /// There is none for the leader, or for a follower that is not connected to it.
    lag_bytes: Option<u64>,
}

/// What matters here of RocketMQ's `HARuntimeInfo`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HaStatus {
    ha_connection_info: Vec<Follower>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Follower {
    addr: String,
    diff: i64,
    in_sync: bool,
}

impl Status {
    pub(super) async fn run(self, found: Found) -> anyhow::Result<()> {
        let mut report = Report::default();
        for (controller, sets) in join_all(found.controllers.iter().map(survey)).await {
            report.controllers.push(controller);
            (report.brokers).extend(
                sets.into_iter()
                    .map(|(name, set)| BrokerReport::controlled(name, &set)),
            );
        }
        let have_answered = report.controllers.iter().all(|it| it.problem.is_none());
        for (broker, is_controlled) in found.brokers {
            if (report.brokers.iter()).all(|it| it.name != broker.broker_name) {
                let mut broker = BrokerReport::registered(broker, is_controlled);
                if is_controlled && have_answered {
                    broker.problem = Some(FORGOTTEN.into());
                }
                report.brokers.push(broker);
            }
        }
        report.brokers.sort_by(|a, b| a.name.cmp(&b.name));
        join_all(
            report
                .brokers
                .iter_mut()
                .map(|it| it.ask_leader(&found.dialer)),
        )
        .await;
        print(&if self.json {
            json_line(&report)?
        } else {
            report.text()
        })?;
        if let Some(problem) = report.controllers.iter().find_map(|it| it.problem.as_ref()) {
            bail!("{problem}");
        }
        match report.brokers.iter().find(|it| !it.leader_answers) {
            Some(broker) => bail!(
                "broker {:?} has no leader that answers; start a replica that is in sync, and read its log",
                broker.name
            ),
            None => Ok(()),
        }
    }
}

async fn survey(
    Controller { addresses, client }: &Controller,
) -> (ControllerReport, BTreeMap<String, ReplicaSet>) {
    let (leader, sets, problem) = match client.overview().await {
        Ok(overview) => (Some(overview.leader), overview.sets, None),
        Err(error) => (None, BTreeMap::new(), Some(format!("{error:#}"))),
    };
    let voters = match &leader {
        Some(leader) => Vec::from_iter(
            leader
                .voters
                .values()
                .map(|it| (Some(&it.name), &it.address)),
        ),
        None => Vec::from_iter(addresses.iter().map(|address| (None, address))),
    };
    let mut voters = join_all(voters.into_iter().map(async |(name, address)| {
        let its = client.describe(address).await.ok();
        VoterReport {
            id: name.or(its.as_ref().map(|its| &its.own.name)).cloned(),
            address: address.clone(),
            state: voter_state(its.as_ref(), leader.as_ref()),
        }
    }))
    .await;
    voters.sort_by(|a, b| a.id.cmp(&b.id));
    let report = ControllerReport {
        group: leader.as_ref().map(|it| it.group.clone()),
        term: leader.as_ref().map(|it| it.term),
        leader: leader.map(|it| it.own.name),
        voters,
        problem,
    };
    (report, sets)
}

fn voter_state(voter: Option<&Description>, leader: Option<&Description>) -> &'static str {
    match (voter, leader) {
        (None, _) => "unreachable",
        (Some(voter), _) if voter.has_stopped => "failed",
        (Some(voter), _) if !leader.unwrap_or(voter).voters.contains_key(&voter.id) => "joining",
        (Some(voter), Some(leader)) if voter.id == leader.id => "leader",
        (Some(_), Some(_)) => "follower",
        (Some(_), None) => "waiting",
    }
}

impl BrokerReport {
    fn controlled(name: String, set: &ReplicaSet) -> Self {
        let mut replicas = Vec::from_iter(set.members.iter().map(|(id, member)| ReplicaReport {
            address: member.address.clone(),
            id: Some(member.number),
            in_sync: Some(set.in_sync.contains(id)),
            lag_bytes: None,
        }));
        replicas.sort_by_key(|it| it.id);
        Self {
            name,
            leader: set.leader_address().map(String::from),
            leader_answers: false,
            controlled: true,
            epoch: Some(set.epoch),
            successor: (set.successor.and_then(|id| set.members.get(&id)))
                .map(|it| it.address.clone()),
            replicas,
            problem: None,
        }
    }

    fn registered(broker: BrokerData, controlled: bool) -> Self {
        let replicas = broker
            .broker_addrs
            .iter()
            .map(|(&id, address)| ReplicaReport {
                address: address.clone(),
                id: Some(id),
                in_sync: (id == MASTER_ID).then_some(true),
                lag_bytes: None,
            });
        Self {
            leader: broker.master_address().map(String::from),
            replicas: replicas.collect(),
            name: broker.broker_name,
            leader_answers: false,
            controlled,
            epoch: None,
            successor: None,
            problem: None,
        }
    }

    async fn ask_leader(&mut self, dialer: &Dialer) {
        let Some(leader) = &self.leader else { return };
        let answer = ask_broker(dialer, leader, GET_BROKER_HA_STATUS).await;
        self.leader_answers = answer.is_ok();
        match answer.and_then(|answer| Ok(answer.json::<HaStatus>()?)) {
            Ok(status) => (status.ha_connection_info.into_iter()).for_each(|it| self.enter(it)),
            Err(error) => {
                self.problem = Some(format!("the leader does not say who follows: {error:#}"))
            }
        }
    }

    fn enter(&mut self, follower: Follower) {
        let Follower {
            addr,
            diff,
            in_sync,
        } = follower;
        // A slave may not have registered, and RocketMQ names one by the port that it dialled from.
        let known = self.replicas.iter().position(|it| it.address == addr);
        let at = known.unwrap_or_else(|| {
            self.replicas.push(ReplicaReport {
                address: addr,
                id: None,
                in_sync: None,
                lag_bytes: None,
            });
            self.replicas.len() - 1
        });
        // Where there is a controller, its word decides who may lead.
        self.replicas[at].in_sync.get_or_insert(in_sync);
        self.replicas[at].lag_bytes = Some(diff.max(0) as u64);
    }

    fn text(&self) -> String {
        let epoch = match (self.epoch, self.controlled) {
            (Some(epoch), _) => format!("epoch {epoch}"),
            (None, true) => "epoch unknown".into(),
            (None, false) => "fixed roles".into(),
        };
        let leader = self
            .leader
            .as_ref()
            .map_or("no leader".into(), |it| format!("led by {it}"));
        let successor = self
            .successor
            .as_ref()
            .map_or(String::new(), |it| format!(", handing over to {it}"));
        let mut table = Table::new([
            Left("REPLICA"),
            Right("ID"),
            Left("ROLE"),
            Left("IN SYNC"),
            Right("LAG"),
        ]);
        for replica in &self.replicas {
            let (role, lag) = match (
                self.leader.as_ref() == Some(&replica.address),
                replica.lag_bytes,
            ) {
                (true, _) => ("leader", "-".into()),
                (false, Some(bytes)) => ("follower", human_bytes(bytes)),
                (false, None) => ("follower", "unknown".into()),
            };
            let id = replica.id.map_or("-".into(), |id| id.to_string());
            let in_sync = replica
                .in_sync
                .map_or("unknown", |it| if it { "yes" } else { "no" });
            table.push([&replica.address, &id, &role, &in_sync, &lag]);
        }
        let heading = escape(format!(
            "Broker {}: {epoch}, {leader}{successor}",
            self.name
        ));
        let problem = self
            .problem
            .as_ref()
            .map_or(String::new(), |it| escape(it) + "\n");
        format!("{heading}\n{}{problem}", table.take_lines())
    }
}

impl ControllerReport {
    fn text(&self) -> String {
        let heading = match (&self.group, &self.leader, self.term) {
            (Some(group), Some(leader), Some(term)) => {
                format!("Controller {group}: term {term}, led by {leader}")
            }
            _ => "Controller: no leader answers".into(),
        };
        let mut table = Table::new([Left("VOTER"), Left("ADDRESS"), Left("STATE")]);
        for voter in &self.voters {
            table.push([
                &voter.id.as_deref().unwrap_or("-"),
                &voter.address,
                &voter.state,
            ]);
        }
        format!("{}\n{}", escape(heading), table.take_lines())
    }
}

impl Report {
    fn text(&self) -> String {
        let controllers = self.controllers.iter().map(ControllerReport::text);
        let mut parts =
            Vec::from_iter(controllers.chain(self.brokers.iter().map(BrokerReport::text)));
        if self.brokers.is_empty() && self.controllers.iter().all(|it| it.problem.is_none()) {
            parts.push("No broker is registered. One with a fixed role is listed only while its master runs.\n".into());
        }
        parts.join("\n")
    }
}
