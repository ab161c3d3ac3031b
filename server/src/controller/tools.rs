//! Answers the commands that `mqadmin` has for a controller.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use ullage_engine::replication::{ReplicaId, ReplicaSet, SetCommand};

use super::state::Proposal;
use super::voter::{LocalVoter, Refusal};
use crate::config::{Texts, to_properties};
use crate::error::quote;
use crate::serving::answer::Answer;
use crate::serving::service::Request;

/// `mqadmin` gives up after three seconds.
const ELECT_TIMEOUT: Duration = Duration::from_millis(2500);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

impl LocalVoter {
    /// The tools ask any voter this, and then turn to the leader.
    pub(super) fn metadata(&self) -> Result<Answer, Refusal> {
        let (own, leader) = (
            self.describe(),
            self.leader().ok_or(Refusal::NotLeader(None))?,
        );
        let voters = BTreeSet::from_iter(own.voters.values());
        let peers = voters
            .iter()
            .map(|it| format!("{}:{};", it.name, it.address));
        Ok(Answer::success()
            .field("group", &own.group)
            .field("controllerLeaderId", &leader.name)
            .field("controllerLeaderAddress", &leader.address)
            .field("isLeader", leader == own.own)
            .field("peers", String::from_iter(peers)))
    }

    /// These are the settings as the file has them. The log says who votes now.
    pub(super) fn config(&self) -> Answer {
        let (settings, keys) = (&self.settings, self.settings.keys);
        let peers = (settings.peers.iter()).map(|it| format!("{}-{}", it.name, it.address));
        let texts = [
            (keys.group, settings.group.clone()),
            (keys.peers, Vec::from_iter(peers).join(";")),
            (keys.own, settings.own.name.clone()),
            (keys.directory, settings.directory.display().to_string()),
        ];
        let texts = Texts::from(texts.map(|(key, value)| (key.to_owned(), value)));
        Answer::body(to_properties(&texts).into_bytes())
    }

    /// A replica that leads or is in sync stays, even if the tool asks for living ones too.
    pub(super) async fn remove_replicas(&self, request: &Request<'_>) -> Result<Answer, Refusal> {
        let fields = &request.header.fields;
        let name = fields.text("brokerName")?;
        let numbers = fields.get("brokerControllerIdsToClean").unwrap_or_default();
        let (set, mut ids) = (self.read(name).await?, BTreeSet::new());
        // The copy shows any refusal before the first one is removed.
        let mut rest = set.clone();
        for number in numbers.split_terminator(';') {
            let id = (number.trim().parse().ok()).and_then(|it| numbered(&set, it));
            let id = id.ok_or_else(|| no_replica(name))?;
            if ids.insert(id) {
                (rest.apply(SetCommand::Remove { id })).map_err(Refusal::invalid)?;
            }
        }
        if ids.is_empty() {
            return Err(Refusal::invalid(
                "name the replicas with -b; a whole broker is never forgotten, since an empty replica could then lead",
            ));
        }
        for id in ids {
            let proposal = Proposal {
                broker_name: name.into(),
                command: SetCommand::Remove { id },
            };
            let (_, outcome) = self.propose(proposal, &self.requester(request)).await?;
            outcome.map_err(Refusal::invalid)?;
        }
        Ok(Answer::success())
    }

    pub(super) async fn sync_state(&self, body: &[u8]) -> Result<Answer, Refusal> {
        let names: BTreeSet<String> = ullage_protocol::json::from_slice(body)?;
        self.confirm_lead().await?;
        let image = self.machine.current();
        let known = image
            .sets
            .0
            .iter()
            .filter(|(name, _)| names.contains(*name));
        let table = BTreeMap::from_iter(known.map(|(name, set)| (name, replicas_info(name, set))));
        Ok(Answer::json(&json!({ "replicasInfoTable": table })))
    }

    /// The tool prints the answer as the new state of things, so it waits for the handover.
    pub(super) async fn elect_master(&self, request: &Request<'_>) -> Result<Answer, Refusal> {
        let (fields, deadline) = (&request.header.fields, Instant::now() + ELECT_TIMEOUT);
        let (name, number) = (fields.text("brokerName")?, fields.parse::<i64>("brokerId")?);
        let set = self.read(name).await?;
        let id = match u64::try_from(number) {
            Ok(number) => numbered(&set, number),
            Err(_) => choose_successor(&set),
        };
        let id = id.ok_or_else(|| no_replica(name))?;
        let proposal = Proposal {
            broker_name: name.into(),
            command: SetCommand::Prefer { id, force: false },
        };
        let (mut set, outcome) = self.propose(proposal, &self.requester(request)).await?;
        outcome.map_err(Refusal::invalid)?;
        while set.leader != Some(id) {
            if Instant::now() > deadline {
                return Err(Refusal::unavailable(
                    "that replica has been asked to lead, and does not yet; see getSyncStateSet",
                ));
            }
            sleep(POLL_INTERVAL).await;
            set = self.machine.current().sets.get(name);
        }
        let addresses =
            BTreeMap::from_iter(set.members.values().map(|it| (it.number, &it.address)));
        let group = json!({ "cluster": fields.get("clusterName"), "brokerName": name, "brokerAddrs": addresses });
        Ok(Answer::json(&group)
            .field(
                "masterBrokerId",
                set.members.get(&id).map_or(0, |it| it.number),
            )
            .field("masterAddress", set.leader_address().unwrap_or_default())
            .field("masterEpoch", set.epoch)
            .field("syncStateSetEpoch", set.version))
    }
}

/// Where an operator names no replica, this is the follower in sync with the lowest number.
pub(crate) fn choose_successor(set: &ReplicaSet) -> Option<ReplicaId> {
    let followers =
        (set.members.iter()).filter(|(id, _)| set.in_sync.contains(id) && set.leader != Some(**id));
    followers.min_by_key(|(_, it)| it.number).map(|(id, _)| *id)
}

fn numbered(set: &ReplicaSet, number: u64) -> Option<ReplicaId> {
    let mut members = set.members.iter();
    members.find_map(|(id, it)| (it.number == number).then_some(*id))
}

fn no_replica(broker: &str) -> Refusal {
    Refusal::invalid(format!(
        "broker {} has no such replica; getSyncStateSet lists them",
        quote(broker)
    ))
}

fn replicas_info(name: &str, set: &ReplicaSet) -> Value {
    let listed = |is_in_sync: bool| {
        let members = set
            .members
            .iter()
            .filter(|(id, _)| set.in_sync.contains(id) == is_in_sync);
        // The controller knows nothing of who is alive, so that field is left out.
        Vec::from_iter(members.map(|(_, it)| json!({ "brokerName": name, "brokerId": it.number, "brokerAddress": it.address })))
    };
    let leader = set.leader.and_then(|id| set.members.get(&id));
    json!({
        "masterBrokerId": leader.map(|it| it.number),
        "masterAddress": set.leader_address().unwrap_or_default(),
        "masterEpoch": set.epoch,
        "syncStateSetEpoch": set.version,
        "inSyncReplicas": listed(true),
        "notInSyncReplicas": listed(false),
    })
}
