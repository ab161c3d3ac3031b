//! Parses each frame on its connection's shard, and hands it to that shard or to the main thread.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_local;
use ullage_engine::deferred::Resolution;
use ullage_engine::{AppendError, LogOffset, QueueKey, QueueOffset, Timestamp};
use ullage_protocol::body::TopicConfig;
use ullage_protocol::request::*;
use ullage_protocol::{Fields, Frame, Header, Language, SendFields, batch};

use super::client::{RemotingClient, request_id};
use super::control::{self, Request};
use super::{FrontEnd, pop};
use crate::account::Account;
use crate::broker::consume::{Claim, PullFilter, PullRequest};
use crate::broker::control::Pace;
use crate::broker::deferred::SendBack;
use crate::broker::peer::{Peer, ReplyTo, RequestCost, RequestKind, RequestPermit};
use crate::broker::produce::{BatchEntry, SendRequest};
use crate::broker::response::Response;
use crate::broker::shard::{EndTransaction, Phase, SendStep, Shard, ShardContext};
use crate::error::RequestError;
use crate::replication::{Hello, Wire};

/// The bits of a pull's `sysFlag`.
const COMMITS: i32 = 1;
const MAY_WAIT: i32 = 2;
const HAS_SUBSCRIPTION: i32 = 4;
/// Anyone can send a heartbeat that is refused, so only a short one is looked into.
const MAX_STRANGERS_HEARTBEAT_BYTES: usize = 64 << 10;
/// A first heartbeat up to this length names a group or two, and costs little more than a renewal.
const SHORT_HEARTBEAT_BYTES: usize = 1 << 10;

/// A waiting pop holds about this much besides its request.
const POP_TASK_BYTES: usize = 2 << 10;

/// What a connection does after a frame has been dispatched.
pub(super) enum Next {
    Frame,
    Wait(Wait),
    Depart(Departure),
}

/// Why a connection leaves its shard and goes on.
pub(super) enum Departure {
    /// It carries the stream to a follower from now on.
    Follow(Hello),
    /// It carries the requests of the client at this address, which came to a follower.
    Forward(Wire, SocketAddr),
    /// This broker stops leading.
    HandOver,
}

/// What a connection waits for before it dispatches the same frame again.
pub(super) enum Wait {
    Topic(Box<TopicConfig>),
    Room(RequestCost),
    Disk,
}

/// What came of that wait.
#[derive(Default)]
pub(super) struct Waited {
    pub(super) failure: Option<RequestError>,
    pub(super) permit: Option<RequestPermit>,
}

pub(super) struct Arrival<'a> {
    pub(super) front_end: &'a Arc<FrontEnd>,
    pub(super) peer: &'a Arc<Peer>,
    pub(super) frame: Frame<'a>,
    pub(super) header: &'a Header<'a>,
}

impl Arrival<'_> {
    pub(super) fn dispatch(&self, shard: &mut Shard, waited: Waited) -> Next {
        let outcome = match self.header.code {
            _ if self.header.is_response() => {
                (RemotingClient::of(self.peer).into_iter())
                    .for_each(|it| it.take_reply(self.header, self.frame.body));
                Ok(Next::Frame)
            }
            ULLAGE_REPLICATE | ULLAGE_FORWARD => self.welcome_replica(shard).map(Next::Depart),
            _ => self
                .request(shard, waited)
                .map(|wait| wait.map_or(Next::Frame, Next::Wait)),
        };
        outcome.unwrap_or_else(|error| {
            shard.answer(&self.reply_to(), Err(error));
            Next::Frame
        })
    }

    fn welcome_replica(&self, shard: &mut Shard) -> Result<Departure, RequestError> {
        let (leader, fields) = (&self.front_end.leader, &self.header.fields);
        self.authenticate()?;
        let departure = if self.header.code == ULLAGE_REPLICATE {
            let hello = Hello::parse(fields)?;
            leader.check_hello(&hello)?;
            Departure::Follow(hello)
        } else if leader.feed().waits() || !leader.feed().followers().is_empty() {
            let client = fields.text("client")?.parse();
            Departure::Forward(
                Wire::of(fields),
                client.map_err(|_| RequestError::invalid("client is no address"))?,
            )
        } else {
            // Otherwise anyone could give a lone broker's audit trail a false address.
            return Err(RequestError::forbidden(
                "this broker has no follower that could forward",
            ));
        };
        shard.answer(&self.reply_to(), Ok(Response::Done));
        Ok(departure)
    }

    fn request(&self, shard: &mut Shard, waited: Waited) -> Result<Option<Wait>, RequestError> {
        let (code, fields) = (self.header.code, &self.header.fields);
        let ShardContext {
            settings, counters, ..
        } = &self.front_end.context;
        if shard.phase == Phase::Halted {
            let error = AppendError::Closing.into();
            if code != CONSUMER_SEND_MSG_BACK {
                return Err(error);
            }
            // Go clients take any answer for success, and do notice that the connection ends.
            counters.unseen.note(&self.reply_to(), &error);
            return Ok(None);
        }
        let account = self.authenticate()?;
        waited.failure.map_or(Ok(()), Err)?;
        match code {
            SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE => {
                return self.send(shard, self.reply_to());
            }
            LITE_PULL_MESSAGE if !settings.initial.features.lite_pulls => {
                let message = "lite pull consumers are off; set litePullMessageEnable=true";
                return Err(RequestError::forbidden(message));
            }
            PULL_MESSAGE | LITE_PULL_MESSAGE => {
                shard.pull(
                    self.reply_to(),
                    pull_request(fields)?,
                    self.frame.wire_len(),
                )?;
                return Ok(None);
            }
            POP_MESSAGE | NOTIFICATION => {
                let admission = self
                    .peer
                    .admit_pull(self.frame.wire_len() + POP_TASK_BYTES)?;
                self.spawn_pop_call(shard, (self.reply_to(), admission), account);
                return Ok(None);
            }
            _ => {}
        }

        let Some(permit) = waited.permit.or_else(|| self.peer.try_admit(self.cost())) else {
            return Ok(Some(Wait::Room(self.cost())));
        };
        if matches!(code, SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2)
            && settings.initial.features.store_replies
        {
            // The stored copy is only a trace: handing the reply over decides the answer.
            let silent = ReplyTo {
                one_way: true,
                is_unheard: true,
                ..self.reply_to()
            };
            if let Ok(Some(Wait::Disk)) = self.send(shard, silent) {
                return Ok(Some(Wait::Disk));
            }
        }
        self.hand_over(shard, (self.reply_to(), permit), account)?;
        Ok(None)
    }

    fn hand_over(
        &self,
        shard: &mut Shard,
        admitted: (ReplyTo, RequestPermit),
        account: Option<Arc<Account>>,
    ) -> Result<(), RequestError> {
        let fields = &self.header.fields;
        let (topic, group) = (|| fields.text("topic"), || fields.text("consumerGroup"));
        let queue = || {
            Ok::<_, RequestError>(QueueKey::new(
                topic()?,
                fields.parse::<i32>("queueId")? as u32,
            ))
        };
        let requester = || {
            self.front_end
                .requester(self.peer, self.header, self.frame.body)
        };
        match self.header.code {
            GET_MIN_OFFSET => shard.query_bound(admitted, queue()?, |bounds| bounds.start),
            GET_MAX_OFFSET => shard.query_bound(admitted, queue()?, |bounds| bounds.end),
            QUERY_CONSUMER_OFFSET => {
                let may_guess = fields.optional("setZeroIfNotFound")?.unwrap_or(true);
                shard.query_offset(admitted, (group()?.into(), queue()?), may_guess);
            }
            UPDATE_CONSUMER_OFFSET => {
                let place = (group()?, topic()?, fields.parse("queueId")?);
                let offset = QueueOffset(fields.parse("commitOffset")?);
                shard.commit_offset(admitted, place, offset, requester)?;
            }
            CONSUMER_SEND_MSG_BACK => {
                let request = SendBack {
                    group: fields.text("group")?.to_owned(),
                    offset: LogOffset(fields.parse("offset")?),
                    level: fields.parse("delayLevel")?,
                    limit: fields.optional("maxReconsumeTimes")?,
                };
                shard.send_back(admitted, request, requester(), account)?;
            }
            END_TRANSACTION => match end_transaction(fields)? {
                Some(request) => shard.end_transaction(admitted, request, account),
                None => shard.answer(&admitted.0, Ok(Response::Done)),
            },
            ACK_MESSAGE => {
                let (group, receipt) = pop::receipt(fields)?;
                shard.ack(admitted, group, receipt);
            }
            BATCH_ACK_MESSAGE | CHANGE_MESSAGE_INVISIBLE_TIME | PEEK_MESSAGE | POLLING_INFO => {
                self.spawn_pop_call(shard, admitted, account);
            }
            RECALL_MESSAGE => shard.recall(admitted, topic()?, fields.text("recallHandle")?)?,
            _ => {
                // A commit must reach its queue before the unlock that follows it takes effect.
                shard.post_outboxes();
                let request = Request {
                    header: self.header.clone().into_owned(),
                    body: self.frame.body.to_vec(),
                    reply: admitted.0,
                    account,
                    front_end: Arc::clone(self.front_end),
                    _permit: admitted.1,
                };
                request.post(self.pace());
            }
        }
        Ok(())
    }

    fn spawn_pop_call(
        &self,
        shard: &Shard,
        (reply, permit): (ReplyTo, impl Sized + 'static),
        account: Option<Arc<Account>>,
    ) {
        let call = pop::Call {
            header: self.header.clone().into_owned(),
            body: self.frame.body.to_vec(),
            reply,
            account,
            by: (self.front_end).requester(self.peer, self.header, self.frame.body),
            pops: shard.pops(),
            shards: self.front_end.context.shards.clone(),
        };
        spawn_local(async move {
            call.serve().await;
            drop(permit);
        });
    }

    /// After a restart all clients join all their groups at once, and members must not wait for that.
    fn pace(&self) -> Pace {
        let is_long_join = self.header.code == HEART_BEAT
            && self.frame.body.len() > SHORT_HEARTBEAT_BYTES
            && self.peer.filters.load().is_empty();
        match is_long_join {
            true => Pace::InTurn,
            false => Pace::Prompt,
        }
    }

    fn send(&self, shard: &mut Shard, reply: ReplyTo) -> Result<Option<Wait>, RequestError> {
        let (header, body) = (self.header, self.frame.body);
        let fields =
            SendFields::parse(header.code, &header.fields).map_err(RequestError::illegal)?;
        // Go clients give a limit of zero with every send, and mean it only in a retry.
        let is_limit_meant = header.language != Language::Go || fields.reconsume_times > 0;
        let request = SendRequest {
            topic: fields.topic,
            template_topic: fields.default_topic,
            template_queues: fields.default_queue_count,
            queue_id: fields.queue_id,
            flag: fields.flag,
            sys_flag: fields.sys_flag,
            born_at: Timestamp(fields.born_timestamp),
            properties: fields.properties.as_bytes(),
            reconsume_times: fields.reconsume_times,
            max_reconsume_times: fields.max_reconsume_times.filter(|_| is_limit_meant),
            body,
        };
        let mut entries = batch::entries(body).map(|entry| {
            let batch::BatchEntry {
                flag,
                body,
                properties,
            } = entry?;
            Ok(BatchEntry {
                flag,
                properties,
                body,
            })
        });
        Ok(
            match shard.send(reply, request, fields.batch.then_some(&mut entries))? {
                SendStep::Taken => None,
                SendStep::CreateTopic(topic) => Some(Wait::Topic(topic)),
                SendStep::WaitForDisk => Some(Wait::Disk),
            },
        )
    }

    /// Returns the sender's account if there are rights left to check.
    fn authenticate(&self) -> Result<Option<Arc<Account>>, RequestError> {
        let Self {
            front_end,
            peer,
            frame,
            header,
        } = *self;
        let Some(acl) = &front_end.guards.acl else {
            return Ok(None);
        };
        acl.admit(peer.address, &peer.was_refused, header, frame.body)
            .inspect_err(|error| {
                // A consumer with a wrong secret gets nothing, and `lag` is to say why.
                if header.code == HEART_BEAT
                    && frame.body.len() <= MAX_STRANGERS_HEARTBEAT_BYTES
                    && let Some(permit) = peer.try_admit(self.cost())
                {
                    let (peer, body, error) =
                        (Arc::clone(peer), frame.body.to_vec(), error.clone());
                    front_end.broker.spawn(async move |broker| {
                        control::note_refused_heartbeat(&broker, &peer, &body, &error);
                        drop(permit);
                    });
                }
            })
    }

    fn cost(&self) -> RequestCost {
        RequestCost {
            bytes: self.frame.wire_len(),
            is_urgent: matches!(
                self.header.code,
                HEART_BEAT | LOCK_BATCH_MQ | UNLOCK_BATCH_MQ | GET_CONSUMER_LIST_BY_GROUP
            ),
            is_copy: matches!(
                self.header.code,
                END_TRANSACTION | CONSUMER_SEND_MSG_BACK | RECALL_MESSAGE
            ),
        }
    }

    fn reply_to(&self) -> ReplyTo {
        let header = self.header;
        let kind = match header.code {
            SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE => RequestKind::Send,
            END_TRANSACTION => RequestKind::EndTransaction,
            UPDATE_CONSUMER_OFFSET | ACK_MESSAGE | BATCH_ACK_MESSAGE => RequestKind::CommitOffset,
            CONSUMER_SEND_MSG_BACK => RequestKind::SendBack,
            HEART_BEAT => RequestKind::Heartbeat,
            _ => RequestKind::Other,
        };
        // Go clients never mark a request as one-way, and throw these answers away.
        let is_one_way_in_go = kind != RequestKind::Other && header.code != SEND_MESSAGE_V2;
        ReplyTo {
            peer: Arc::clone(self.peer),
            request: request_id(self.frame.form, header),
            kind,
            one_way: header.is_one_way(),
            is_unheard: header.is_one_way()
                || kind == RequestKind::Heartbeat
                || header.language == Language::Go && is_one_way_in_go,
        }
    }
}

fn pull_request<'a>(fields: &'a Fields<'_>) -> Result<PullRequest<'a>, RequestError> {
    let (group, topic) = (fields.text("consumerGroup")?, fields.text("topic")?);
    let flags: i32 = fields.parse("sysFlag")?;
    let text = |name| fields.get(name).unwrap_or_default();
    // A number counts only if its flag is set and it is not negative.
    let flagged = |name, flag| {
        let number = fields.optional::<i64>(name)?.filter(|_| flags & flag != 0);
        Ok::<_, RequestError>(number.and_then(|number| u64::try_from(number).ok()))
    };
    let kind = text("expressionType");
    Ok(PullRequest {
        group,
        topic,
        queue_id: fields.parse("queueId")?,
        from: fields
            .parse::<i64>("queueOffset")?
            .try_into()
            .ok()
            .map(QueueOffset),
        max_messages: fields.parse::<i32>("maxMsgNums")?.max(1) as u32,
        filter: match flags & HAS_SUBSCRIPTION {
            0 => PullFilter::Subscribed(Claim {
                version: fields.optional("subVersion")?.unwrap_or(0),
                is_by_tags: matches!(kind, "" | "TAG"),
            }),
            _ => PullFilter::Given {
                kind,
                expression: text("subscription"),
            },
        },
        commit: flagged("commitOffset", COMMITS)?.map(QueueOffset),
        wait: Duration::from_millis(flagged("suspendTimeoutMillis", MAY_WAIT)?.unwrap_or(0)),
    })
}

/// Returns `None` if the producer does not know yet.
fn end_transaction(fields: &Fields<'_>) -> Result<Option<EndTransaction>, RequestError> {
    let resolution = match fields.parse("commitOrRollback")? {
        0 => return Ok(None),
        8 => Resolution::Commit,
        12 => Resolution::Rollback,
        other => {
            return Err(RequestError::invalid(format!(
                "commitOrRollback is {other}; give 8, 12, or 0 for unknown"
            )));
        }
    };
    Ok(Some(EndTransaction {
        group: fields.text("producerGroup")?.to_owned(),
        id: QueueOffset(fields.parse("tranStateTableOffset")?),
        log_offset: LogOffset(fields.parse("commitLogOffset")?),
        resolution,
    }))
}
