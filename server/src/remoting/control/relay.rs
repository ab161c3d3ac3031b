//! Questions that admin tools put to one consumer, through the broker.

use std::sync::Arc;
use std::time::Duration;

use ullage_engine::LogOffset;
use ullage_engine::record::Record;
use ullage_protocol::request::{CONSUME_MESSAGE_DIRECTLY, GET_CONSUMER_RUNNING_INFO};
use ullage_protocol::{Fields, FrameWriter, MessageId, response};

use super::{Handler, Outcome};
use crate::account::Kind;
use crate::account::rights::ADMIN_SUB;
use crate::audit::Requester;
use crate::broker::peer::Peer;
use crate::error::{ErrorKind, RequestError, quote};
use crate::remoting::client::ask;
use crate::serving::answer::Answer;

/// This is RocketMQ's limit.
const TIMEOUT: Duration = Duration::from_secs(10);

impl Handler<'_> {
    pub(super) async fn relay_running_info(&self, fields: &Fields<'_>) -> Outcome {
        let stacks = fields.optional("jstackEnable")?.unwrap_or(false);
        self.relay(GET_CONSUMER_RUNNING_INFO, fields, |frame| {
            frame.field("jstackEnable", stacks).finish(&[]);
        })
        .await
    }

    /// Has a consumer handle one stored message now, apart from its queues and offsets.
    pub(super) async fn relay_message(&self, fields: &Fields<'_>, by: &Requester) -> Outcome {
        let group = fields.text("consumerGroup")?;
        self.check_access(|account| account.check(|it| it.check(Kind::Group, group, ADMIN_SUB)))?;
        let text = fields.text("msgId")?;
        let id: MessageId = text.parse().map_err(|_| {
            RequestError::invalid(format!(
                "{} is no message id of a broker; give the offsetMsgId",
                quote(text)
            ))
        })?;
        let record = self
            .broker
            .lookups
            .record_at(LogOffset(id.log_offset))
            .await?;
        let topic = Record::parse(&record).expect("it was verified").topic();
        self.check_access(|account| account.check_topic(topic, ADMIN_SUB))?;
        let group = quote(group);
        by.has(format_args!(
            "asked group {group} to handle message {id} out of turn"
        ));
        self.relay(CONSUME_MESSAGE_DIRECTLY, fields, |frame| {
            let frame = frame.field("brokerName", &self.settings.initial.broker_name);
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
            RequestError::failed(format!(
                "{who} is not online; `mqadmin consumerConnection` lists those that are"
            ))
        })?;
        let reply = ask(&peer, code, TIMEOUT, |frame| {
            let frame = frame.field("consumerGroup", group);
            finish(frame.field("clientId", client));
        });
        let reply = reply.await.ok_or_else(|| {
            let remark = format!("{who} did not answer; see its log");
            RequestError::new(ErrorKind::ClientTimeout, remark)
        })?;
        match reply.code {
            response::SUCCESS => Ok(Answer::body(reply.body)),
            code => {
                let remark = quote(&reply.remark.unwrap_or_default());
                Ok(Answer::failure(code, format!("{who} refused: {remark}")))
            }
        }
    }

    /// Returns the newest, if the client has reconnected.
    fn connection_of(&self, group: &str, client: &str) -> Option<Arc<Peer>> {
        let members = self.broker.groups.members();
        let mut clients = members.group(group)?.clients();
        let found = clients.rfind(|it| *it.id == *client)?;
        Some(Arc::clone(&found.contact.peer))
    }
}
