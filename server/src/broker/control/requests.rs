//! Which handler answers which request.

use std::sync::Arc;

use ullage_engine::LogOffset;
use ullage_protocol::request::*;
use ullage_protocol::{json, response};

use super::{Control, Request};
use crate::admin::retention::Run;
use crate::broker::audit::Requester;
use crate::broker::peer::{Answer, Peer};
use crate::broker::refused::Refused;

pub(super) type Outcome = Result<Answer, Refused>;

impl Control {
    pub(super) async fn handle(&self, request: &Request, peer: &Arc<Peer>) -> Outcome {
        let outcome = self.route_request(request, peer).await;
        if request.header.code == HEART_BEAT {
            match &outcome {
                Ok(_) => self.clients.refused_heartbeats.borrow_mut().forget(peer.id),
                Err(refused) => self.note_refused_heartbeat(peer, &request.body, refused),
            }
        }
        outcome
    }

    async fn route_request(&self, request: &Request, peer: &Arc<Peer>) -> Outcome {
        self.authorize(request, peer).await?;
        let Request { header, body, .. } = request;
        let fields = &header.fields;
        let (topic, group) = (|| fields.text("topic"), || fields.text("consumerGroup"));
        let by = || Requester::of(&self.node, peer, header, body);
        match header.code {
            HEART_BEAT => self.heartbeat(request, peer, &by()).await,
            UNREGISTER_CLIENT => Ok(self.unregister(fields, peer)),
            GET_CONSUMER_LIST_BY_GROUP => self.member_ids(group()?),
            GET_CONSUMER_CONNECTION_LIST => self.consumer_connections(group()?),

            GET_PRODUCER_CONNECTION_LIST => {
                self.producer_connections(fields.text("producerGroup")?)
            }
            GET_CONSUMER_RUNNING_INFO => self.relay_running_info(fields).await,
            CONSUME_MESSAGE_DIRECTLY => self.relay_message(fields, &by()).await,
            CHECK_CLIENT_CONFIG => self.check_filter(&json::from_slice(body)?),
            LOCK_BATCH_MQ => self.lock_queues(json::from_slice(body)?),
            UNLOCK_BATCH_MQ => Ok(self.unlock_queues(json::from_slice(body)?)),

            SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2 => self.push_reply(request, peer).await,

            VIEW_MESSAGE_BY_ID => self
                .record_at(LogOffset(fields.parse("offset")?))
                .await
                .map(Answer::body),
            QUERY_MESSAGE => self.query_by_key(fields).await,
            INVOKE_BROKER_TO_RESET_OFFSET => self.reset_offsets(fields, &by()).await,

            UPDATE_AND_CREATE_TOPIC => self.update_topic(fields, &by()).await,
            DELETE_TOPIC_IN_BROKER => self.delete_topic(topic()?, &by()).await,
            GET_TOPIC_CONFIG => Ok(Answer::json(&self.node.topic(topic()?)?.1)),
            GET_ALL_TOPIC_CONFIG => Ok(Answer::body(self.metadata.topics_json().await)),

            UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => {
                self.update_group(json::from_slice(body)?, &by()).await
            }
            DELETE_SUBSCRIPTIONGROUP => self.delete_group(fields, &by()).await,
            GET_ALL_SUBSCRIPTIONGROUP_CONFIG => Ok(Answer::body(self.metadata.groups_json().await)),

            SEARCH_OFFSET_BY_TIMESTAMP => self.search_offset(fields).await,
            GET_EARLIEST_MSG_STORETIME => self.earliest_store_time(fields).await,
            GET_TOPIC_STATS_INFO => self.topic_stats(topic()?).await,
            GET_CONSUME_STATS => self.consume_stats(group()?, fields.get("topic")).await,
            QUERY_TOPIC_CONSUME_BY_WHO => Ok(self.groups_of(topic()?).await),

            GET_BROKER_RUNTIME_INFO => self.runtime_info().await,
            VIEW_BROKER_STATS_DATA => self.counter(fields).await,
            GET_ALL_PRODUCER_INFO => Ok(self.all_producers()),
            GET_BROKER_CONFIG => self.broker_config().await,
            UPDATE_BROKER_CONFIG => self.update_broker_config(body, &by()).await,
            // Indexes leave with their log file and queues with their topic, so none is ever left over.
            CLEAN_EXPIRED_CONSUMEQUEUE | CLEAN_UNUSED_TOPIC => Ok(Answer::success()),
            DELETE_EXPIRED_COMMITLOG => {
                self.force_expiry(Run::default(), &by()).await?;
                Ok(Answer::success())
            }
            code => Err(unsupported(code)),
        }
    }
}

/// Whether the answer can be far longer than the request.
pub(super) fn has_long_answer(code: i32) -> bool {
    [
        GET_ALL_TOPIC_CONFIG,
        GET_ALL_SUBSCRIPTIONGROUP_CONFIG,
        GET_CONSUMER_CONNECTION_LIST,
        GET_PRODUCER_CONNECTION_LIST,
        GET_CONSUMER_RUNNING_INFO,
        CONSUME_MESSAGE_DIRECTLY,
        GET_ALL_PRODUCER_INFO,
        GET_BROKER_CONFIG,
        GET_BROKER_RUNTIME_INFO,
        GET_TOPIC_STATS_INFO,
        GET_CONSUME_STATS,
        QUERY_TOPIC_CONSUME_BY_WHO,
        VIEW_MESSAGE_BY_ID,
        QUERY_MESSAGE,
        INVOKE_BROKER_TO_RESET_OFFSET,
    ]
    .contains(&code)
}

fn unsupported(code: i32) -> Refused {
    Refused::new(
        response::REQUEST_CODE_NOT_SUPPORTED,
        format!("Ullage's broker does not support request {code}"),
    )
}
