//! Requests that create, change and delete consumer groups.

use std::sync::Arc;

use ullage_engine::retention::{Loss, Reason};
use ullage_protocol::Fields;
use ullage_protocol::body::GroupConfig;

use super::Control;
use super::requests::Outcome;
use super::topics::audit;
use crate::broker::audit::Requester;
use crate::broker::metadata::{Command, Proposal};
use crate::broker::names;
use crate::broker::peer::Answer;
use crate::broker::refused::{Refused, quote};
use crate::human::counted;

impl Control {
    /// Saves a group that is new, if groups are made on demand.
    pub(in crate::broker) async fn ensure_group(
        &self,
        name: &str,
        by: &Requester,
    ) -> Result<Arc<GroupConfig>, Refused> {
        let (name, config) = self.node.group(name)?;
        if !self.node.groups.load().contains_key(&name) {
            let create = Proposal::CreateGroup(GroupConfig::clone(&config));
            audit(by, "group", &name, &self.metadata.propose(create).await?);
        }
        Ok(config)
    }

    pub(super) async fn update_group(&self, config: GroupConfig, by: &Requester) -> Outcome {
        let name = config.group_name.clone();
        names::check_group(&name)?;
        let put = Proposal::Command(Command::PutGroup(config.into()));
        audit(by, "group", &name, &self.metadata.propose(put).await?);
        Ok(Answer::success())
    }

    pub(super) async fn delete_group(&self, fields: &Fields<'_>, by: &Requester) -> Outcome {
        let name: Arc<str> = fields.text("groupName")?.into();
        // 4.9's tools call it `removeOffset`.
        let cleans = fields
            .optional("cleanOffset")?
            .or(fields.optional("removeOffset")?);
        let delete = Proposal::Command(Command::DeleteGroup(Arc::clone(&name)));
        audit(by, "group", &name, &self.metadata.propose(delete).await?);
        self.clients.forget(&name);
        if cleans == Some(true) {
            self.delete_offsets(name, by).await?;
        }
        Ok(Answer::success())
    }

    /// Nothing will show the group's backlog afterwards, so the ledger must.
    async fn delete_offsets(&self, group: Arc<str>, by: &Requester) -> Result<(), Refused> {
        let mut cursors = self.cursors(Some(&group)).await;
        cursors.retain(|_, queues| queues.values().any(|it| it.is_committed));
        let (bounds, now) = (self.bounds_of(cursors.keys()).await, self.node.clock.now());
        let losses = Vec::from_iter(bounds.into_iter().map(|(queue, bounds)| {
            let cursor = cursors[&(Arc::clone(&group), Arc::clone(&queue.topic))].get(&queue.id);
            let from = cursor.map_or(bounds.start, |it| it.offset.clamp(bounds.start, bounds.end));
            let (group, reason) = (Some(Arc::clone(&group)), Reason::GroupDeleted);
            Loss {
                by: Some(by.name()),
                ..Loss::new(group, queue, from..bounds.end, reason, now.wall)
            }
        }));
        if !cursors.is_empty() {
            by.has(format_args!(
                "deleted the offsets of group {} in {}, where it had {}",
                quote(&group),
                counted(cursors.len() as u64, "topic"),
                counted(
                    losses.iter().map(Loss::messages).sum::<u64>(),
                    "unread message"
                )
            ));
        }
        self.losses.record(losses);
        self.newcomers.borrow_mut().forget(&group);
        self.node
            .on_every_shard(move |shard| shard.offsets.remove(|name, _| *name == *group))
            .await;
        self.save_offsets().await
    }
}
