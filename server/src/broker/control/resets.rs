//! Moves a group's offsets to a time or to an offset, whether its members are online or not.

use std::sync::Arc;

use ullage_engine::{QueueKey, QueueOffset, Timestamp};
use ullage_protocol::body::{MessageModel, ResetOffsets};
use ullage_protocol::{Fields, json, request, response};

use super::Control;
use super::requests::Outcome;
use crate::broker::peer::Answer;
use crate::broker::refused::Refused;
use crate::human::counted;

impl Control {
    pub(super) async fn reset_offsets(&self, fields: &Fields<'_>) -> Outcome {
        let (topic, (group, _)) = (
            fields.text("topic")?,
            self.node.group(fields.text("group")?)?,
        );
        // In each of these three, a negative number stands for none.
        let given =
            |name| Ok::<_, Refused>(fields.optional::<i64>(name)?.filter(|&number| number >= 0));
        let (time, offset) = (given("timestamp")?, given("offset")?);
        let (queues, offset) = match given("queueId")? {
            Some(id) => (
                vec![self.node.queue(topic, id.try_into().unwrap_or(i32::MAX))?.0],
                offset,
            ),
            // Left out of account, the offset would send every queue to its end.
            None if offset.is_some() => {
                return Err(Refused::invalid(
                    "an offset belongs to one queue; give its queueId",
                ));
            }
            None => (self.queues_of(topic)?, None),
        };
        let name = Arc::clone(&group);
        if !self.node.groups.load().contains_key(&group)
            && self.committed(move |it| it.group == name).await.is_empty()
        {
            let remark = format!(
                "there is no group {group}; check its name, or create it with `mqadmin updateSubGroup`"
            );
            return Err(Refused::new(response::SUBSCRIPTION_GROUP_NOT_EXIST, remark));
        }

        let mut targets = Vec::new();
        for queue in queues {
            targets.push((self.target(&queue, time, offset).await?, queue));
        }
        let broadcasters = {
            let members = self.members.borrow();
            let online = members
                .group(&group)
                .filter(|group| group.latest.message_model == MessageModel::Broadcasting);
            online.map(|group| {
                Vec::from_iter(
                    group
                        .members
                        .values()
                        .map(|client| Arc::clone(&client.peer)),
                )
            })
        };
        let mut reset = ResetOffsets::default();
        for (offset, queue) in targets {
            reset
                .offset_table
                .insert(self.wire_queue(&queue), offset.0 as i64);
            if broadcasters.is_none() {
                let group = Arc::clone(&group);
                self.node
                    .on_shard(self.node.owner(&queue), move |shard| {
                        shard.reset_offset(&group, &queue, offset)
                    })
                    .await?;
            }
        }
        self.save_offsets().await?;
        let body = json::to_vec(&reset);
        // Each member of a broadcast group keeps its own offsets, and so must be told.
        for peer in broadcasters.iter().flatten() {
            self.tell(peer, request::RESET_CONSUMER_CLIENT_OFFSET, |frame| {
                let frame = frame.field("topic", topic).field("group", &*group);
                frame
                    .field("timestamp", time.unwrap_or(-1))
                    .field("isForce", true)
                    .finish(&body);
            });
        }
        tracing::info!(
            "reset the offsets of group {group} in {} of {topic}",
            counted(reset.offset_table.len() as u64, "queue")
        );
        Ok(Answer::body(body))
    }

    async fn target(
        &self,
        queue: &QueueKey,
        time: Option<i64>,
        offset: Option<i64>,
    ) -> Result<QueueOffset, Refused> {
        let bounds = self.bounds(queue).await;
        match (offset.map(|offset| QueueOffset(offset as u64)), time) {
            (Some(offset), _) if (bounds.start..=bounds.end).contains(&offset) => Ok(offset),
            (Some(offset), _) => Err(Refused::invalid(format!(
                "{queue} has no offset {offset}; give one from {} to {}",
                bounds.start, bounds.end
            ))),
            (None, Some(time)) => self.offset_at(queue, Timestamp(time)).await,
            (None, None) => Ok(bounds.end),
        }
    }
}
