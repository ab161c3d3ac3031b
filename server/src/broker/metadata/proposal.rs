//! What clients may ask for, and the rules that turn that into a command or a refusal.

use std::collections::BTreeMap;
use std::sync::Arc;

use ullage_dialect::{GroupConfig, TopicConfig};
use ullage_engine::disk::DiskError;

use super::snapshot::{Command, Snapshot, listed_queues};
use crate::error::{RequestError, quote};
use crate::ttl;

const MAX_ROWS: usize = 100_000;
/// The limit for all topics together. Reports on groups and on retention walk every queue.
const MAX_QUEUES: u64 = 1 << 20;
const MAX_RETRY_QUEUES: u32 = 1024;
const MAX_ATTRIBUTES_BYTES: usize = 4096;

/// A change that is yet to be checked against the topics and groups of the moment.
#[derive(Clone, Debug)]
pub(crate) enum Proposal {
    /// An existing topic is left as it is, since its queue count must never change by itself.
    CreateTopic(TopicConfig),
    /// The topic keeps its attributes but for `attribute_changes`, which is RocketMQ 5's list:
    /// `+name=value` and `-name`, between commas.
    UpdateTopic {
        config: TopicConfig,
        attribute_changes: String,
    },
    /// An existing group is left as it is.
    CreateGroup(GroupConfig),
    /// The command is to be carried out as it stands, if the limits allow.
    Command(Command),
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum MetadataError {
    #[error("{0}")]
    Invalid(String),
    #[error("there are {MAX_ROWS} {0}s, which is the limit; delete unused ones")]
    TooManyRows(&'static str),
    #[error(
        "all topics together may have {MAX_QUEUES} queues; ask for fewer, or delete unused topics"
    )]
    TooManyQueues,
    #[error(
        "{MAX_ROWS} consume modes are set, which is the limit; delete unused groups, or set \
         defaultMessageRequestMode"
    )]
    TooManyModes,
    #[error(transparent)]
    Disk(Arc<DiskError>),
}

impl From<MetadataError> for RequestError {
    fn from(error: MetadataError) -> Self {
        match error {
            MetadataError::Invalid(_) => Self::invalid(error),
            MetadataError::TooManyRows(_)
            | MetadataError::TooManyQueues
            | MetadataError::TooManyModes => Self::failed(error),
            MetadataError::Disk(_) => Self::unavailable(error),
        }
    }
}

impl Proposal {
    /// Returns `None` if there is nothing to do.
    pub(super) fn decide(self, snapshot: &Snapshot) -> Result<Option<Command>, MetadataError> {
        let (topics, groups) = (&snapshot.topics.rows, &snapshot.groups.rows);
        let command = match self {
            Self::CreateTopic(new) if topics.contains_key(&new.topic_name) => return Ok(None),
            Self::CreateGroup(new) if groups.contains_key(&new.group_name) => return Ok(None),
            Self::CreateTopic(new) => Command::PutTopic(new.into()),
            Self::CreateGroup(new) => Command::PutGroup(new.into()),
            Self::UpdateTopic {
                mut config,
                attribute_changes,
            } => {
                let old = topics.get(&config.topic_name);
                config.attributes = old.map(|old| old.attributes.clone()).unwrap_or_default();
                change_attributes(&mut config.attributes, &attribute_changes)
                    .map_err(MetadataError::Invalid)?;
                Command::PutTopic(config.into())
            }
            Self::Command(command) => command,
        };
        check_limits(&command, snapshot)?;
        let change = snapshot.effect_of(&command);
        Ok((change.before != change.after).then_some(command))
    }
}

/// An imported store may be over a limit already, so only what adds to the excess is refused.
fn check_limits(command: &Command, snapshot: &Snapshot) -> Result<(), MetadataError> {
    let (topics, groups) = (&snapshot.topics.rows, &snapshot.groups.rows);
    match command {
        Command::PutTopic(new) => {
            let old = topics.get(&new.topic_name);
            if old.is_none() && topics.len() >= MAX_ROWS {
                return Err(MetadataError::TooManyRows("topic"));
            }
            let added = listed_queues(new).saturating_sub(old.map_or(0, |old| listed_queues(old)));
            if added > 0 && snapshot.queues() + u64::from(added) > MAX_QUEUES {
                return Err(MetadataError::TooManyQueues);
            }
        }
        Command::PutGroup(new) => {
            if new.retry_queue_nums > MAX_RETRY_QUEUES {
                let why = format!("retryQueueNums may be at most {MAX_RETRY_QUEUES}");
                return Err(MetadataError::Invalid(why));
            }
            check_attributes_size(&new.attributes).map_err(MetadataError::Invalid)?;
            if !groups.contains_key(&new.group_name) && groups.len() >= MAX_ROWS {
                return Err(MetadataError::TooManyRows("group"));
            }
        }
        Command::PutMode(new) => {
            if !topics.contains_key(&new.topic) || !groups.contains_key(&new.consumer_group) {
                let why = "the topic or the group has just been deleted; create it again";
                return Err(MetadataError::Invalid(why.into()));
            }
            let modes = &snapshot.modes;
            if modes.get(&new.consumer_group, &new.topic).is_none() && modes.len() >= MAX_ROWS {
                return Err(MetadataError::TooManyModes);
            }
        }
        Command::DeleteTopic(_) | Command::DeleteGroup(_) => {}
    }
    Ok(())
}

fn check_attributes_size(attributes: &BTreeMap<String, String>) -> Result<(), String> {
    let sizes = attributes.iter().map(|(name, it)| name.len() + it.len());
    if sizes.sum::<usize>() > MAX_ATTRIBUTES_BYTES {
        return Err(format!(
            "the attributes may take {MAX_ATTRIBUTES_BYTES} bytes; remove some"
        ));
    }
    Ok(())
}

fn change_attributes(
    attributes: &mut BTreeMap<String, String>,
    changes: &str,
) -> Result<(), String> {
    for change in changes.split(',').filter(|change| !change.is_empty()) {
        let added = change.strip_prefix('+').and_then(|it| it.split_once('='));
        match (change.strip_prefix('-'), added) {
            (Some(name), _) => attributes.remove(name),
            (_, Some((name, value))) => attributes.insert(name.to_owned(), value.to_owned()),
            _ => {
                let change = quote(change);
                return Err(format!(
                    "{change} is no attribute; write +name=value or -name"
                ));
            }
        };
    }
    check_attributes_size(attributes)?;
    if attributes.contains_key(ttl::ATTRIBUTE) && ttl::of(attributes).is_none() {
        let name = ttl::ATTRIBUTE;
        return Err(format!("{name} must be a positive number of milliseconds"));
    }
    for (name, supported) in [("cleanup.policy", "DELETE"), ("queue.type", "SimpleCQ")] {
        if attributes.get(name).is_some_and(|value| value != supported) {
            return Err(format!("Ullage supports only {name}={supported}"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use ullage_engine::Timestamp;

    use super::*;

    fn propose(snapshot: &mut Snapshot, proposal: Proposal) -> Result<bool, MetadataError> {
        let Some(command) = proposal.decide(snapshot)? else {
            return Ok(false);
        };
        *snapshot = snapshot.clone().apply(&command, Timestamp(1));
        Ok(true)
    }

    fn update(name: &str, queues: u32, attribute_changes: &str) -> Proposal {
        Proposal::UpdateTopic {
            config: TopicConfig::new(name, queues),
            attribute_changes: attribute_changes.to_owned(),
        }
    }

    #[test]
    fn what_changes_nothing_is_no_command() {
        let snapshot = &mut Snapshot::default();
        assert!(propose(snapshot, update("a", 4, "")).unwrap());
        for proposal in [
            update("a", 4, ""),
            Proposal::CreateTopic(TopicConfig::new("a", 8)),
            Proposal::Command(Command::DeleteGroup("a".into())),
        ] {
            assert!(!propose(snapshot, proposal).unwrap());
        }
    }

    #[test]
    fn an_update_keeps_the_attributes_that_it_does_not_name() {
        let snapshot = &mut Snapshot::default();
        propose(snapshot, update("a", 4, "+x=1,+y=2")).unwrap();
        propose(snapshot, update("a", 8, "-x,+z=3")).unwrap();
        for bad in ["y", "+y", "+queue.type=BatchCQ"] {
            let refusal = propose(snapshot, update("a", 1, bad));
            assert!(matches!(refusal, Err(MetadataError::Invalid(_))), "{bad}");
        }
        let attributes = &snapshot.topics.rows.get("a").unwrap().attributes;
        assert_eq!(Vec::from_iter(attributes.keys()), ["y", "z"]);
    }

    #[test]
    fn a_groups_attributes_are_bounded_as_a_topics_are() {
        let mut group = GroupConfig::new("a");
        group.attributes.insert("x".into(), "y".repeat(4096));
        let refusal = propose(&mut Snapshot::default(), Proposal::CreateGroup(group));
        assert!(matches!(refusal, Err(MetadataError::Invalid(_))));
    }

    #[test]
    fn the_count_of_queues_follows_every_kind_of_change() {
        let snapshot = &mut Snapshot::default();
        for number in 0..16 {
            propose(snapshot, update(&number.to_string(), 1 << 16, "")).unwrap();
        }
        let refusal = propose(snapshot, update("more", 1, ""));
        assert!(matches!(refusal, Err(MetadataError::TooManyQueues)));
        propose(snapshot, update("0", (1 << 16) - 1, "")).unwrap();
        propose(snapshot, update("more", 1, "")).unwrap();
        propose(
            snapshot,
            Proposal::Command(Command::DeleteTopic("1".into())),
        )
        .unwrap();
        assert_eq!(snapshot.queues(), MAX_QUEUES - (1 << 16));
    }
}
