//! Questions that admin tools put to one consumer, through the broker.

use std::sync::Arc;
use std::time::Duration;

use ullage_engine::LogOffset;
use ullage_protocol::request::{CONSUME_MESSAGE_DIRECTLY, GET_CONSUMER_RUNNING_INFO};
use ullage_protocol::{Fields, FrameWriter, MessageId, response};

use super::Control;
use super::requests::Outcome;
use crate::broker::audit::Requester;
use crate::broker::peer::{Answer, Peer};
use crate::broker::refused::{Refused, quote};

/// As in RocketMQ.
const PATIENCE: Duration = Duration::from_secs(10);

impl Control {
    pub(super) async fn relay_running_info(&self, fields: &Fields<'_>) -> Outcome {
        let stacks = fields.optional("jstackEnable")?.unwrap_or(false);
        self.relay(GET_CONSUMER_RUNNING_INFO, fields, |frame| {
            frame.field("jstackEnable", stacks).finish(&[]);
        })
        .await
    }

    /// Has a consumer handle one stored message now, apart from its queues and offsets.
    pub(super) async fn relay_message(&self, fields: &Fields<'_>, by: &Requester) -> Outcome {
        let text = fields.text("msgId")?;
        let id: MessageId = text.parse().map_err(|_| {
            Refused::invalid(format!(
                "{} is no message id of a broker; give the offsetMsgId",
                quote(text)
            ))
        })?;
        let record = self.record_at(LogOffset(id.log_offset)).await?;
        let group = quote(fields.text("consumerGroup")?);
        by.has(format_args!(
            "asked group {group} to handle message {id} out of turn"
        ));
        self.relay(CONSUME_MESSAGE_DIRECTLY, fields, |frame| {
            let frame = frame.field("brokerName", &self.node.settings.broker_name);
            frame.field("msgId", text).finish(&record);
        })
        .await
    }

    /// The answer's body is passed on unread: it may hold references that only fastjson follows.
    async fn relay(
        &self,
        code: i32,
        fields: &Fields<'_>,
        finish: impl FnOnce(FrameWriter<'_>),
    ) -> Outcome {
        let (group, client) = (fields.text("consumerGroup")?, fields.text("clientId")?);
        let who = format!("client {} of group {}", quote(client), quote(group));
        let peer = self.connection_of(group, client).ok_or_else(|| {
            Refused::failed(format!(
                "{who} is not online; `mqadmin consumerConnection` lists those that are"
            ))
        })?;
        let reply = self.ask(&peer, code, PATIENCE, |frame| {
            let frame = frame.field("consumerGroup", group);
            finish(frame.field("clientId", client));
        });
        let reply = reply.await.ok_or_else(|| {
            let remark = format!("{who} did not answer; see its log");
            Refused::new(response::CONSUME_MSG_TIMEOUT, remark)
        })?;
        match reply.code {
            response::SUCCESS => Ok(Answer::body(reply.body)),
            code => {
                let remark = quote(&reply.remark.unwrap_or_default());
                Err(Refused::new(code, format!("{who} refused: {remark}")))
            }
        }
    }

    /// The newest, if the client has reconnected.
    fn connection_of(&self, group: &str, client: &str) -> Option<Arc<Peer>> {
        let members = self.clients.members();
        let mut clients = members.group(group)?.clients();
        let found = clients.rfind(|it| *it.id == *client)?;
        Some(Arc::clone(&found.contact.peer))
    }
}
