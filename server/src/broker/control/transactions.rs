//! A producer's resolution, and the check that asks for one.

use ullage_engine::deferred::{CheckBack, Resolution, ResolutionError};
use ullage_engine::record::properties::UNIQUE_KEY;
use ullage_engine::{LogOffset, QueueOffset};
use ullage_protocol::{Fields, MessageId, request};

use super::Control;
use super::requests::Outcome;
use crate::broker::peer::Answer;
use crate::broker::refused::{Refused, quote};

impl Control {
    pub(super) async fn end_transaction(&self, fields: &Fields<'_>) -> Outcome {
        let resolution = match fields.parse("commitOrRollback")? {
            0 => return Ok(Answer::success()),
            8 => Resolution::Commit,
            12 => Resolution::Rollback,
            other => {
                return Err(Refused::invalid(format!(
                    "commitOrRollback is {other}; give 8, 12, or 0 for unknown"
                )));
            }
        };
        let group = fields.text("producerGroup")?;
        let half = (
            QueueOffset(fields.parse("tranStateTableOffset")?),
            LogOffset(fields.parse("commitLogOffset")?),
        );
        match self
            .machines
            .deferred
            .transactions
            .decide(&*self.node, group, half, resolution)
            .await
        {
            Ok(()) => Ok(Answer::success()),
            Err(ResolutionError::Retryable(error)) => Err(Refused::unavailable(error)),
            Err(error) => Err(Refused::failed(format!(
                "{resolution:?} of half message {} by group {} is ignored: {error}",
                half.0,
                quote(group)
            ))),
        }
    }

    /// Says whether the check was sent.
    pub(super) fn check_back(&self, check: &CheckBack<'_>) -> bool {
        let producer = self.producers.borrow_mut().pick(check.group);
        let Some(producer) =
            producer.filter(|it| super::access::may_be_checked(it, check.record.topic()))
        else {
            return false;
        };
        let id = MessageId {
            host: check.record.message().store_host,
            log_offset: check.log_offset.0,
        }
        .to_string();
        let unique_key = check.record.property(UNIQUE_KEY).unwrap_or(&id);
        self.tell(&producer, request::CHECK_TRANSACTION_STATE, |frame| {
            frame
                .field("topic", check.record.topic())
                .field("tranStateTableOffset", check.id.0)
                .field("commitLogOffset", check.log_offset.0)
                .field("msgId", unique_key)
                .field("transactionId", unique_key)
                .field("offsetMsgId", &id)
                .field("bname", &self.node.settings.broker_name)
                .finish(check.record.bytes());
        })
    }
}
