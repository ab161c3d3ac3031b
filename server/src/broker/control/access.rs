//! The part of access control that needs a request's body, or the record that it points to.

use ullage_engine::LogOffset;
use ullage_engine::record::Record;
use ullage_protocol::body::{Heartbeat, LockRequest};
use ullage_protocol::request::*;
use ullage_protocol::{json, response};

use super::{Control, Request};
use crate::broker::acl::{self, Account, SUB};
use crate::broker::peer::Peer;
use crate::broker::refused::Refused;

impl Control {
    pub(super) async fn authorize(&self, request: &Request, peer: &Peer) -> Result<(), Refused> {
        let code = request.header.code;
        if code == HEART_BEAT {
            peer.account.store(request.account.clone());
        }
        let Some(account) = &request.account else {
            return Ok(());
        };
        let outcome = self.check_content(account, request).await;
        if let Err(refused) = &outcome
            && refused.code == response::NO_PERMISSION
        {
            acl::log_refusal(peer.address, &peer.was_refused, code, refused);
        }
        outcome
    }

    async fn check_content(
        &self,
        account: &Account,
        Request { header, body, .. }: &Request,
    ) -> Result<(), Refused> {
        let fields = &header.fields;
        match header.code {
            HEART_BEAT => {
                for consumer in json::from_slice::<Heartbeat>(body)?.consumer_data_set {
                    account.check_group(&consumer.group_name)?;
                    for subscription in consumer.subscription_data_set {
                        account.check_topic(&subscription.topic, SUB)?;
                    }
                }
                Ok(())
            }
            LOCK_BATCH_MQ | UNLOCK_BATCH_MQ => {
                let locks: LockRequest = json::from_slice(body)?;
                account.check_group(&locks.consumer_group)?;
                locks
                    .mq_set
                    .iter()
                    .try_for_each(|queue| account.check_topic(&queue.topic, SUB))
            }
            VIEW_MESSAGE_BY_ID => {
                let bytes = self.record_at(LogOffset(fields.parse("offset")?)).await?;
                account.check_topic(Record::parse(&bytes).expect("it was verified").topic(), SUB)
            }
            code => Err(Refused::new(
                response::NO_PERMISSION,
                format!("request {code} has no access rule"),
            )),
        }
    }
}
