//! Request-reply: hands a consumer's reply to the producer that asked, and awaits its receipt.

use std::sync::Arc;
use std::time::Duration;

use ullage_engine::record::properties;
use ullage_protocol::{SendFields, request, response};

use super::{Handler, Outcome, Request};
use crate::broker::peer::Peer;
use crate::broker::settings::REGION;
use crate::clock;
use crate::error::{RequestError, quote};
use crate::remoting::client::ask;
use crate::serving::answer::Answer;

const REPLY_TO: &str = "REPLY_TO_CLIENT";
const ARRIVE_TIME: &str = "PUSH_REPLY_TIME";
const TIMEOUT: Duration = Duration::from_secs(10);

impl Handler<'_> {
    pub(super) async fn push_reply(&self, replier: &Peer) -> Outcome {
        let Request { header, body, .. } = self.request;
        let fields =
            SendFields::parse(header.code, &header.fields).map_err(RequestError::illegal)?;
        if body.len() > self.settings.initial.max_message_bytes as usize {
            return Err(RequestError::illegal(
                "the reply's body is longer than maxMessageSize",
            ));
        }
        let client = properties::get(fields.properties.as_bytes(), REPLY_TO).ok_or_else(|| {
            RequestError::illegal(
                "a reply needs the property REPLY_TO_CLIENT; make it from the request",
            )
        })?;
        let unreachable = |why: &str| {
            RequestError::failed(format!(
                "the reply cannot reach client {}: {why}",
                quote(client)
            ))
        };
        let producer = self
            .broker
            .groups
            .producers
            .borrow()
            .by_id(client)
            .map(|it| Arc::clone(&it.peer))
            .filter(|peer| !peer.is_behind());
        let producer = producer
            .ok_or_else(|| unreachable("it has sent no heartbeat, has left or is not reading"))?;

        let now = clock::now().wall.0;
        let mut list = properties::without(fields.properties.as_bytes(), &[ARRIVE_TIME]);
        properties::push(&mut list, "MSG_REGION", REGION);
        properties::push(&mut list, ARRIVE_TIME, now.to_string());
        let receipt = ask(
            &producer,
            request::PUSH_REPLY_MESSAGE_TO_CLIENT,
            TIMEOUT,
            |frame| {
                frame
                    .field("producerGroup", fields.producer_group)
                    .field("topic", fields.topic)
                    .field("defaultTopic", fields.default_topic)
                    .field("defaultTopicQueueNums", fields.default_queue_count)
                    .field("queueId", fields.queue_id)
                    .field("sysFlag", fields.sys_flag)
                    .field("bornTimestamp", fields.born_timestamp)
                    .field("flag", fields.flag)
                    .field("properties", &*String::from_utf8_lossy(&list))
                    .field("reconsumeTimes", fields.reconsume_times)
                    .field("unitMode", false)
                    .field(
                        "bornHost",
                        format!("{}:{}", replier.address.ip(), replier.address.port()),
                    )
                    .field(
                        "storeHost",
                        format!(
                            "{}:{}",
                            self.settings.store_host().ip(),
                            self.settings.store_host().port()
                        ),
                    )
                    .field("storeTimestamp", now)
                    .finish(body);
            },
        );
        match receipt.await.map(|reply| reply.code) {
            Some(response::SUCCESS) => Ok(Answer::success()
                .field("msgId", 0)
                .field("queueId", fields.queue_id.max(0))
                .field("queueOffset", 0)),
            Some(code) => Err(unreachable(&format!("it answered with code {code}"))),
            None => Err(unreachable("it did not answer")),
        }
    }
}
