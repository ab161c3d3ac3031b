//! The requests that the main thread answers: which handler takes which, and how the answer leaves.

mod admin;
mod assignments;
mod clients;
mod index;
mod lists;
mod relay;
mod replicas;
mod replies;
mod reports;
mod runtime;
mod stats;
mod users;

pub(super) use clients::note_refused_heartbeat;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use ullage_protocol::request::*;
use ullage_protocol::{Header, json};

use super::FrontEnd;
use super::client::{RemotingClient, form_of};
use crate::account::Account;
use crate::admin::retention::Run;
use crate::audit::Requester;
use crate::broker::budget::LONG_ANSWER_BYTES;
use crate::broker::control::{Broker, Pace};
use crate::broker::peer::{ReplyTo, RequestPermit};
use crate::broker::settings::LiveSettings;
use crate::broker::shard::ShardContext;
use crate::error::{ErrorKind, RequestError};
use crate::serving::answer::Answer;
use crate::serving::entrance::Port;

/// So many long answers may wait for the budget. A further one is refused, which frees its memory.
pub(super) const MAX_WAITING_ANSWERS: usize = 2;

type Outcome = Result<Answer, RequestError>;

pub(super) struct Request {
    pub(super) header: Header<'static>,
    pub(super) body: Vec<u8>,
    pub(super) reply: ReplyTo,
    /// This is set if the sender's rights are yet to be checked against what the request names.
    pub(super) account: Option<Arc<Account>>,
    pub(super) front_end: Arc<FrontEnd>,
    pub(super) _permit: RequestPermit,
}

struct Handler<'a> {
    broker: &'a Broker,
    settings: &'a LiveSettings,
    request: &'a Request,
    has_checked_access: Cell<bool>,
}

impl Request {
    /// Hands it to the main thread, where a connection's requests begin in the order of their arrival.
    pub(super) fn post(self, pace: Pace) {
        let (broker, in_line) = (self.front_end.broker.clone(), &self.client().in_line);
        if pace == Pace::Prompt && in_line.load(SeqCst) == 0 {
            return broker.spawn(async |broker| self.serve(&broker).await);
        }
        in_line.fetch_add(1, SeqCst);
        broker.spawn_at(Pace::InTurn, async |broker| {
            self.client().in_line.fetch_sub(1, SeqCst);
            self.serve(&broker).await
        });
    }

    async fn serve(self, broker: &Broker) {
        let (context, reply) = (&self.front_end.context, &self.reply);
        let handler = Handler {
            broker,
            settings: &context.settings,
            request: &self,
            has_checked_access: Cell::new(false),
        };
        let turn = match has_long_answer(self.header.code) {
            true => Some(self.client().turn.lock().await),
            false => None,
        };
        let outcome = match turn.is_some() && !reply.peer.is_listening() {
            true => Err(RequestError::failed(
                "this connection is not reading its answers",
            )),
            false => handler.handle().await,
        };
        // A handler that forgets its check must fail its first test, and not leave a door open.
        let outcome = outcome.and_then(|answer| {
            match self.account.is_none() || handler.has_checked_access.get() {
                true => Ok(answer),
                false => Err(RequestError::forbidden(format!(
                    "request {} has no access rule",
                    self.header.code
                ))),
            }
        });
        let outcome = match outcome {
            Ok(answer) if must_outlast_failover(self.header.code) => {
                self.confirm(broker).await.map(|()| answer)
            }
            outcome => outcome,
        };
        if let Err(error) = &outcome {
            context.counters.unseen.note(reply, error);
        }
        if !reply.one_way {
            self.send(outcome.unwrap_or_else(Answer::from)).await;
        }
    }

    async fn confirm(&self, broker: &Broker) -> Result<(), RequestError> {
        broker.saved_locks.save().await?;
        self.front_end.leader.confirm().await
    }

    async fn send(&self, answer: Answer) {
        let ShardContext { budget, shards, .. } = &self.front_end.context;
        let encode = |answer: Answer| {
            let (request, mut frame) = (self.reply.request, Vec::new());
            answer.encode(form_of(request), request.serial, &mut frame);
            frame
        };
        let (mut frame, mut permit) = (encode(answer), None);
        // Other answers are no longer than their requests, or must not wait, as a list of members.
        if frame.len() > LONG_ANSWER_BYTES && has_long_answer(self.header.code) {
            let has_acted = matches!(
                self.header.code,
                INVOKE_BROKER_TO_RESET_OFFSET | CONSUME_MESSAGE_DIRECTLY
            );
            match self.front_end.waiting_answers.try_acquire() {
                Ok(_place) => permit = Some(budget.long_answers.take(frame.len()).await),
                Err(_) if has_acted => {}
                Err(_) => {
                    let message = "other clients have yet to read their long answers; try again";
                    frame = encode(RequestError::new(ErrorKind::Busy, message).into());
                }
            }
        }
        shards.write_to(&self.reply.peer, frame, permit);
    }

    fn client(&self) -> &RemotingClient {
        RemotingClient::of(&self.reply.peer).expect("it came by this protocol")
    }
}

impl Handler<'_> {
    fn requester(&self) -> Requester {
        let Request {
            front_end,
            reply,
            header,
            body,
            ..
        } = self.request;
        front_end.requester(&reply.peer, header, body)
    }

    fn check_access(
        &self,
        check: impl FnOnce(&Account) -> Result<(), RequestError>,
    ) -> Result<(), RequestError> {
        let Request { reply, account, .. } = self.request;
        self.has_checked_access.set(true);
        reply.check_access(account.as_deref(), check)
    }

    async fn handle(&self) -> Outcome {
        let Request {
            header,
            body,
            reply,
            ..
        } = self.request;
        let (broker, fields, peer) = (self.broker, &header.fields, &reply.peer);
        let (topic, group) = (|| fields.text("topic"), || fields.text("consumerGroup"));
        let (by, done) = (|| self.requester(), |()| Answer::success());
        match header.code {
            HEART_BEAT => self.heartbeat().await,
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
            UNLOCK_BATCH_MQ => self.unlock_queues(json::from_slice(body)?),

            QUERY_ASSIGNMENT => self.assignment(json::from_slice(body)?).await,
            SET_MESSAGE_REQUEST_MODE => self.set_mode(json::from_slice(body)?).await,
            GET_ALL_MESSAGE_REQUEST_MODE => Ok(Answer::body(broker.metadata.modes_json().await)),

            SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2 => self.push_reply(peer).await,

            VIEW_MESSAGE_BY_ID => self.view_message(fields).await,
            QUERY_MESSAGE => self.query_by_key(fields).await,
            INVOKE_BROKER_TO_RESET_OFFSET => self.reset_offsets(fields).await,

            UPDATE_AND_CREATE_TOPIC => self.update_topic(fields).await,
            UPDATE_AND_CREATE_TOPIC_LIST => self.update_topic_list(body).await,
            GET_SYSTEM_TOPIC_LIST_FROM_BROKER => Ok(self.system_topics()),
            DELETE_TOPIC_IN_BROKER => broker.topics.delete(topic()?, &by()).await.map(done),
            GET_TOPIC_CONFIG => Ok(Answer::json(
                &self.request.front_end.context.view.topic(topic()?)?.1,
            )),
            GET_ALL_TOPIC_CONFIG => Ok(Answer::body(broker.metadata.topics_json().await)),

            UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => {
                self.update_groups(vec![json::from_slice(body)?]).await
            }
            UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST => self.update_group_list(body).await,
            DELETE_SUBSCRIPTIONGROUP => self.delete_group(fields).await,
            GET_SUBSCRIPTIONGROUP_CONFIG => {
                let view = &self.request.front_end.context.view;
                Ok(Answer::json(&view.group(fields.text("group")?)?.1))
            }
            GET_ALL_SUBSCRIPTIONGROUP_CONFIG => {
                Ok(Answer::body(broker.metadata.groups_json().await))
            }

            AUTH_CREATE_USER..=AUTH_DELETE_USER | AUTH_CREATE_ACL..=AUTH_DELETE_ACL => {
                self.change_user().await
            }
            AUTH_GET_USER => self.get_user(fields),
            AUTH_LIST_USER => self.list_users(fields).await,
            AUTH_GET_ACL => self.get_acl(fields).await,
            AUTH_LIST_ACL => self.list_acls(fields).await,

            SEARCH_OFFSET_BY_TIMESTAMP => self.search_offset(fields).await,
            GET_EARLIEST_MSG_STORETIME => self.earliest_store_time(fields).await,
            GET_TOPIC_STATS_INFO => self.topic_stats(topic()?).await,
            GET_CONSUME_STATS => self.consume_stats(group()?, fields.get("topic")).await,
            GET_BROKER_CONSUME_STATS => self.all_consume_stats(fields).await,
            QUERY_CONSUME_QUEUE => self.index_entries(fields).await,
            QUERY_TOPIC_CONSUME_BY_WHO => Ok(self.groups_of(topic()?).await),

            GET_BROKER_RUNTIME_INFO => self.runtime_info().await,
            ULLAGE_REPORT => self.report(fields.text("path")?).await,
            GET_BROKER_HA_STATUS => self.ha_status().await,
            GET_BROKER_EPOCH_CACHE => self.epochs().await,
            VIEW_BROKER_STATS_DATA => self.counter(fields).await,
            GET_ALL_PRODUCER_INFO => Ok(self.all_producers()),
            GET_BROKER_CONFIG => self.broker_config().await,
            UPDATE_BROKER_CONFIG => self.update_broker_config(body).await,
            // Indexes leave with their log file and queues with their topic, so none is ever left over.
            CLEAN_EXPIRED_CONSUMEQUEUE | CLEAN_UNUSED_TOPIC => Ok(Answer::success()),
            DELETE_EXPIRED_COMMITLOG => {
                broker.retention.force_expiry(Run::default(), &by()).await?;
                Ok(Answer::success())
            }
            code => {
                let from = (self.request.reply.peer.address, Port::Broker);
                (self.request.front_end.guards.entrance).check_request(from, code)?;
                Err(unsupported(code))
            }
        }
    }
}

/// A lock's renewal is among these, so that a leader that has been replaced renews none.
fn must_outlast_failover(code: i32) -> bool {
    [
        LOCK_BATCH_MQ,
        UNLOCK_BATCH_MQ,
        INVOKE_BROKER_TO_RESET_OFFSET,
        UPDATE_AND_CREATE_TOPIC,
        UPDATE_AND_CREATE_TOPIC_LIST,
        DELETE_TOPIC_IN_BROKER,
        UPDATE_AND_CREATE_SUBSCRIPTIONGROUP,
        UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST,
        DELETE_SUBSCRIPTIONGROUP,
        SET_MESSAGE_REQUEST_MODE,
        UPDATE_BROKER_CONFIG,
        AUTH_CREATE_USER,
        AUTH_UPDATE_USER,
        AUTH_DELETE_USER,
        AUTH_CREATE_ACL,
        AUTH_UPDATE_ACL,
        AUTH_DELETE_ACL,
    ]
    .contains(&code)
}

/// Says whether the answer can be far longer than the request.
fn has_long_answer(code: i32) -> bool {
    [
        GET_ALL_TOPIC_CONFIG,
        GET_ALL_SUBSCRIPTIONGROUP_CONFIG,
        GET_ALL_MESSAGE_REQUEST_MODE,
        GET_CONSUMER_CONNECTION_LIST,
        GET_PRODUCER_CONNECTION_LIST,
        GET_CONSUMER_RUNNING_INFO,
        CONSUME_MESSAGE_DIRECTLY,
        GET_ALL_PRODUCER_INFO,
        AUTH_LIST_USER,
        AUTH_GET_ACL,
        AUTH_LIST_ACL,
        GET_BROKER_CONFIG,
        GET_BROKER_RUNTIME_INFO,
        GET_TOPIC_STATS_INFO,
        GET_CONSUME_STATS,
        GET_BROKER_CONSUME_STATS,
        QUERY_CONSUME_QUEUE,
        QUERY_TOPIC_CONSUME_BY_WHO,
        VIEW_MESSAGE_BY_ID,
        QUERY_MESSAGE,
        ULLAGE_REPORT,
        INVOKE_BROKER_TO_RESET_OFFSET,
    ]
    .contains(&code)
}

fn unsupported(code: i32) -> RequestError {
    RequestError::new(
        ErrorKind::Unsupported,
        format!("Ullage's broker does not support request {code}"),
    )
}
