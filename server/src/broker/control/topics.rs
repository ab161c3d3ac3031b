//! Creates, changes and deletes topics.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use ullage_dialect::TopicConfig;
use ullage_engine::{Volume, lifecycle};

use super::driver::Saver;
use crate::audit::Requester;
use crate::broker::metadata::{
    BuiltInTopics, Change, Metadata, MetadataView, Proposal, Recovered, is_reserved,
};
use crate::broker::routes::Routes;
use crate::broker::settings::LiveSettings;
use crate::broker::shard::{Shard, ShardContext, Shards};
use crate::error::{RequestError, quote};
use crate::human::counted;
use crate::names::{self, MAX_QUEUES_OF_TOPIC};

/// More would hold up the main thread, and overrun the log's queue with their audit lines.
const PROPOSALS_AT_ONCE: usize = 256;

/// The shards say which queues hold messages, so that those can be read even if `topics.json` is lost.
pub(crate) async fn start_metadata(
    context: &ShardContext,
    volume: &Volume,
    saved: Recovered,
) -> Metadata {
    let queues = context.shards.gather(|shard| {
        let all = shard.engine.all_bounds();
        let in_use = all.filter(|(_, bounds)| bounds.end > bounds.start);
        in_use.map(|(queue, _)| queue.clone()).collect()
    });
    let mut in_use = BTreeMap::new();
    for queue in queues.await {
        let count = in_use.entry(queue.topic).or_insert(0);
        *count = (queue.id.saturating_add(1)).clamp(*count, MAX_QUEUES_OF_TOPIC);
    }
    let built_in = BuiltInTopics::of(&context.settings.current.load());
    Metadata::start(volume, saved, &built_in, &in_use, context.view.clone()).await
}

pub(crate) struct Topics {
    pub(super) settings: Arc<LiveSettings>,
    pub(super) view: MetadataView,
    pub(super) metadata: Rc<Metadata>,
    pub(super) routes: Routes,
    pub(super) shards: Shards,
    pub(super) saver: Rc<Saver>,
}

impl Topics {
    /// Makes the topic from which others are created follow the settings.
    pub(crate) async fn renew_template(&self) -> Result<(), RequestError> {
        let command = BuiltInTopics::of(&self.settings.current.load()).renew_template();
        let change = self.metadata.propose(Proposal::Command(command)).await?;
        if change.before != change.after {
            self.routes.announce().await;
        }
        Ok(())
    }

    pub(crate) async fn ensure(
        &self,
        config: TopicConfig,
        by: &Requester,
    ) -> Result<(), RequestError> {
        let name = config.topic_name.clone();
        if !self.view.topics.load().contains_key(&name) {
            let change = self.metadata.propose(Proposal::CreateTopic(config)).await?;
            audit(by, "topic", &name, &change);
            self.routes.announce().await;
        }
        Ok(())
    }

    /// Each topic keeps its attributes, but for the changes that are listed with it. A wrong name or
    /// count refuses all of them.
    pub(crate) async fn update(
        &self,
        topics: Vec<(TopicConfig, String)>,
        by: &Requester,
    ) -> Result<(), RequestError> {
        let check = |(config, attribute_changes): (TopicConfig, _)| {
            let name = changeable(&config.topic_name)?.to_owned();
            for (field, count) in [
                ("writeQueueNums", config.write_queue_nums),
                ("readQueueNums", config.read_queue_nums),
            ] {
                if count > MAX_QUEUES_OF_TOPIC {
                    return Err(RequestError::invalid(format!(
                        "{field} is {count} for topic {name}; use at most {MAX_QUEUES_OF_TOPIC}"
                    )));
                }
            }
            let proposal = Proposal::UpdateTopic {
                config,
                attribute_changes,
            };
            Ok((name, proposal))
        };
        let proposals = topics.into_iter().map(check).collect::<Result<_, _>>()?;
        let outcome = propose_all(&self.metadata, "topic", proposals, by).await;
        self.routes.announce().await;
        outcome
    }

    pub(crate) async fn delete(&self, name: &str, by: &Requester) -> Result<(), RequestError> {
        let name: Arc<str> = changeable(name)?.into();
        if !self.saver.confirm().await {
            return Err(RequestError::cut_off());
        }
        let dropped = self.drop_messages(&name, by);
        let change = self.metadata.delete_topic(&name, dropped).await?;
        audit(by, "topic", &name, &change);
        self.routes.announce().await;
        Ok(())
    }

    /// The topic is out of sight by now, so no further send or commit is taken for it.
    async fn drop_messages(&self, topic: &Arc<str>, by: &Requester) -> Result<(), RequestError> {
        // What was taken before reaches its queue's shard ahead of the calls below.
        self.shards.on_every_shard(Shard::post_outboxes).await;
        let dropping = lifecycle::drop_messages(&self.saver, topic, by.name(), |ranges| {
            let messages: u64 = ranges.iter().map(|(_, it)| it.end - it.start).sum();
            if messages > 0 {
                let messages = counted(messages, "message");
                by.has(format_args!("deleted {messages} with topic {topic}"));
            }
        });
        // A broker that has stopped leading forgets the topic too, which keeps it out of sight.
        Ok(dropping.await.map(drop)?)
    }
}

/// The proposals, each with its name, share their writes. One that is refused stops no other.
pub(super) async fn propose_all(
    metadata: &Metadata,
    noun: &str,
    proposals: Vec<(String, Proposal)>,
    by: &Requester,
) -> Result<(), RequestError> {
    let mut refused = Vec::new();
    for batch in proposals.chunks(PROPOSALS_AT_ONCE) {
        let outcomes = join_all(batch.iter().map(|(_, it)| metadata.propose(it.clone()))).await;
        for ((name, _), outcome) in batch.iter().zip(outcomes) {
            match outcome {
                Ok(change) => audit(by, noun, name, &change),
                Err(error) => refused.push((name, error)),
            }
        }
    }
    let Some((name, first)) = refused.first() else {
        return Ok(());
    };
    let mut error = RequestError::from(first.clone());
    if proposals.len() > 1 {
        let (all, done) = (proposals.len(), proposals.len() - refused.len());
        error.message = format!("only {done} of {all} {noun}s were set. {name}: {first}");
    }
    Err(error)
}

pub(crate) fn audit(by: &Requester, noun: &str, name: &str, change: &Change) {
    let what = format_args!("{noun} {}", quote(name));
    by.has_changed(what, change.before.as_ref(), change.after.as_ref());
}

fn changeable(topic: &str) -> Result<&str, RequestError> {
    names::check_topic(topic).map_err(RequestError::invalid)?;
    if is_reserved(topic) {
        return Err(RequestError::invalid(format!(
            "{topic} is a system topic and cannot be changed"
        )));
    }
    Ok(topic)
}
