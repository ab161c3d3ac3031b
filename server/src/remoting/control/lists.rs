//! `mqadmin updateTopicList` and `updateSubGroupList`, which set many at once.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use ullage_protocol::body::TopicConfig;
use ullage_protocol::json;

use super::{Handler, Outcome};
use crate::account::rights::CREATE;
use crate::error::{RequestError, quote};
use crate::serving::answer::Answer;

const MAX_ENTRIES: usize = 10_000;

#[derive(Deserialize)]
struct List<T> {
    #[serde(rename = "topicConfigList", alias = "groupConfigList")]
    entries: Vec<T>,
}

impl Handler<'_> {
    pub(super) async fn update_topic_list(&self, body: &[u8]) -> Outcome {
        let configs: Vec<TopicConfig> = entries(body)?;
        self.check_access(|account| {
            (configs.iter()).try_for_each(|it| account.check_topic(&it.topic_name, CREATE))
        })?;
        let mut topics = Vec::new();
        for mut config in configs {
            config.perm &= 0xF;
            let changes = attribute_changes(&config.attributes)?;
            topics.push((config, changes));
        }
        self.broker.topics.update(topics, &self.requester()).await?;
        Ok(Answer::success())
    }

    pub(super) async fn update_group_list(&self, body: &[u8]) -> Outcome {
        self.update_groups(entries(body)?).await
    }
}

/// They are counted first, since a short entry takes far more memory than text.
fn entries<T: DeserializeOwned>(body: &[u8]) -> Result<Vec<T>, RequestError> {
    let count = json::from_slice::<List<IgnoredAny>>(body)?.entries.len();
    if count > MAX_ENTRIES {
        return Err(RequestError::invalid(format!(
            "the list has {count} entries; split it into lists of up to {MAX_ENTRIES}"
        )));
    }
    Ok(json::from_slice::<List<T>>(body)?.entries)
}

/// A name without a sign is set, so that what `exportMetadata` wrote can be given back.
fn attribute_changes(attributes: &BTreeMap<String, String>) -> Result<String, RequestError> {
    let change = |(name, value): (&String, &String)| match name.chars().next() {
        _ if name.contains([',', '=']) || value.contains(',') => {
            Err(RequestError::invalid(format!(
                "attribute {} has a comma, or an equals sign in its name; remove that",
                quote(name)
            )))
        }
        Some('-') => Ok(name.clone()),
        Some('+') => Ok(format!("{name}={value}")),
        _ => Ok(format!("+{name}={value}")),
    };
    let changes: Result<Vec<_>, _> = attributes.iter().map(change).collect();
    Ok(changes?.join(","))
}
