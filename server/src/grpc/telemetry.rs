//! A client's settings, its heartbeats and its end, and the checks of its transactions.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, LocalBoxStream};
use tokio::sync::mpsc;
use ullage_dialect::{GroupConfig, GroupRetryPolicy, RetryPolicyType};
use ullage_messaging::{
    ClientType, Code, Command, CustomizedBackoff, ExponentialBackoff, FilterExpression, FilterType,
    HeartbeatRequest, HeartbeatResponse, Language, Method, Metric, NotifyClientTerminationRequest,
    NotifyClientTerminationResponse, PubSub, Publishing, RecoverOrphanedTransactionCommand,
    RetryPolicy, Settings, Status, Strategy, Subscription, TelemetryCommand,
};

use super::ack::MAX_INVISIBLE;
use super::answer::{Answer, Chunk};
use super::call::Call;
use super::delivery;
use super::inbound::Inbound;
use super::session::{Check, Session};
use super::status::{Outcome, bad_request, group_name, topic_name};

/// A consumer receives at most so many messages at once.
pub(super) const MAX_BATCH: i32 = 32;
/// A consumer that names no time waits this long for a message.
pub(super) const LONG_POLL: Duration = Duration::from_secs(20);
/// Unless its group says otherwise, a push consumer waits so many seconds before each retry.
const RETRY_SECONDS: [u64; 18] = [
    1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200,
];

/// An exponential backoff is spelled out for so many retries, and SDKs repeat the last step.
const MAX_STEPS: u32 = 32;

/// One open stream.
struct Telemetry {
    call: Call,
    session: Rc<Session>,
    commands: LocalBoxStream<'static, Outcome<TelemetryCommand>>,
    checks: mpsc::UnboundedReceiver<Check>,
}

pub(super) async fn open(call: Call, inbound: Inbound) -> Outcome<Answer> {
    let session = call.session()?;
    let commands = stream::unfold(inbound, async |mut it| {
        Some((it.next().await.transpose()?, it))
    });
    let telemetry = Telemetry {
        checks: session.open_stream(),
        commands: commands.boxed_local(),
        call,
        session,
    };
    Ok(Answer::many(stream::unfold(telemetry, async |mut it| {
        Some((it.next().await.map_err(failure).transpose()?, it))
    })))
}

/// SDKs look at no status in this stream, and do report gRPC's own.
pub(super) fn failure(status: Status) -> tonic::Status {
    let code = match status.code() {
        Code::Unauthorized | Code::Forbidden => tonic::Code::PermissionDenied,
        Code::TooManyRequests | Code::PayloadTooLarge => tonic::Code::ResourceExhausted,
        Code::InternalServerError => tonic::Code::Unavailable,
        _ => tonic::Code::InvalidArgument,
    };
    tonic::Status::new(code, status.message)
}

impl Telemetry {
    /// Returns what the client is told next, or `None` at the stream's end.
    async fn next(&mut self) -> Outcome<Option<Chunk>> {
        let link = Rc::clone(&self.call.link);
        let (command, permit) = loop {
            tokio::select! {
                command = self.commands.next() => match command.transpose()?.map(|it| it.command) {
                    Some(Some(Command::Settings(settings))) => {
                        break (Command::Settings(self.settle(settings).await?), None);
                    }
                    Some(_) => tokio::task::coop::consume_budget().await,
                    None => return Ok(None),
                },
                check = self.checks.recv() => {
                    let Some(check) = check else { return Ok(None) };
                    let (message, permit) = delivery::message(&link, check.record.clone()).await;
                    let command = RecoverOrphanedTransactionCommand {
                        message: Some(message),
                        transaction_id: check.id.encode(),
                    };
                    break (Command::RecoverOrphanedTransactionCommand(command), permit);
                }
                () = link.stopping() => return Ok(None),
            }
        };
        let command = TelemetryCommand {
            status: Some(Status::ok()),
            command: Some(command),
        };
        let mut chunk = Chunk::of(&link, &command);
        chunk.permit = permit;
        Ok(Some(chunk))
    }

    /// Notes a client's settings, and returns them with the broker's part filled in.
    async fn settle(&mut self, mut settings: Settings) -> Outcome<Settings> {
        let polls = settings.client_type() != ClientType::PushConsumer;
        let language = settings.user_agent.as_ref().map(|it| it.language());
        let policy = match &mut settings.pub_sub {
            Some(PubSub::Publishing(it)) => self.publish(it, settings.backoff_policy.take())?,
            Some(PubSub::Subscription(it)) => self.subscribe(it, polls, language)?,
            None => {
                return Err(bad_request(
                    "the settings are neither a producer's nor a consumer's",
                ));
            }
        };
        // A group that refuses the client says so at each heartbeat and receive, where SDKs show it.
        let _ = self.session.announce(&self.call.link).await;
        Ok(Settings {
            backoff_policy: Some(policy),
            metric: Some(Metric::default()),
            ..settings
        })
    }

    fn publish(
        &self,
        publishing: &mut Publishing,
        own: Option<RetryPolicy>,
    ) -> Outcome<RetryPolicy> {
        for topic in &publishing.topics {
            let topic = Some(topic.clone());
            let topic = topic_name(&topic)?;
            self.call.check_send(topic)?;
            self.session.publish(topic)?;
        }
        publishing.max_body_size =
            self.call.link.context().settings.initial.max_message_bytes as i32;
        publishing.validate_message_type = true;
        let backoff = ExponentialBackoff {
            initial: Some(Duration::from_millis(10).into()),
            max: Some(Duration::from_secs(1).into()),
            multiplier: 2.0,
        };
        Ok(RetryPolicy {
            max_attempts: own
                .map(|it| it.max_attempts)
                .filter(|&it| it > 0)
                .unwrap_or(3),
            strategy: Some(Strategy::ExponentialBackoff(backoff)),
        })
    }

    fn subscribe(
        &self,
        subscription: &mut Subscription,
        polls: bool,
        language: Option<Language>,
    ) -> Outcome<RetryPolicy> {
        let (group, mut topics) = (group_name(&subscription.group)?, BTreeSet::new());
        self.call.check_group(group)?;
        for entry in &subscription.subscriptions {
            let topic = topic_name(&entry.topic)?;
            self.call.check_consume(topic, group)?;
            topics.insert(topic);
        }
        self.session.join(group, polls)?;
        self.session.keep_subscriptions(&topics);
        for entry in &subscription.subscriptions {
            (self.session).subscribe(topic_name(&entry.topic)?, filter(&entry.expression))?;
        }
        let config = self.call.link.context().view.group_popping(group, topics);
        let config = config.map_or_else(|_| GroupConfig::new(group).into(), |(_, it)| it);
        subscription.fifo = Some(config.consume_message_orderly);
        subscription.receive_batch_size = Some(MAX_BATCH);
        subscription.long_polling_timeout = Some(LONG_POLL.into());
        Ok(RetryPolicy {
            max_attempts: config.retry_max_times.max(0).saturating_add(1),
            strategy: Some(backoff(&config.group_retry_policy, language)),
        })
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        self.checks.close();
        self.session.note_closed_stream(&self.call.link);
    }
}

/// Node's SDK reads only an exponential backoff, and Python's only a list of steps.
fn backoff(policy: &GroupRetryPolicy, language: Option<Language>) -> Strategy {
    let (steps, multiplier) = match (
        policy.kind,
        &policy.exponential_retry_policy,
        &policy.customized_retry_policy,
    ) {
        (RetryPolicyType::Exponential, Some(it), _) => {
            let step = |retry| {
                it.initial
                    .saturating_mul(it.multiplier.saturating_pow(retry))
                    .min(it.max)
            };
            (
                Vec::from_iter((0..MAX_STEPS).map(step)),
                it.multiplier as f32,
            )
        }
        (RetryPolicyType::Customized, _, Some(it)) if !it.next.is_empty() => (it.next.clone(), 2.0),
        _ => (RETRY_SECONDS.map(|it| it * 1000).into(), 2.0),
    };
    let next = Vec::from_iter(
        steps
            .into_iter()
            .map(|it| Duration::from_millis(it).min(MAX_INVISIBLE).into()),
    );
    match language {
        Some(Language::NodeJs) => Strategy::ExponentialBackoff(ExponentialBackoff {
            initial: next.first().copied(),
            max: next.last().copied(),
            multiplier,
        }),
        _ => Strategy::CustomizedBackoff(CustomizedBackoff { next }),
    }
}

/// Returns the kind and the expression, as the core names them.
pub(super) fn filter(filter: &Option<FilterExpression>) -> (&'static str, &str) {
    match filter {
        Some(it) if it.r#type() == FilterType::Sql => ("SQL92", &it.expression),
        Some(it) => ("TAG", &it.expression),
        None => ("TAG", "*"),
    }
}

pub(super) async fn heartbeat(
    call: &Call,
    request: HeartbeatRequest,
) -> Outcome<HeartbeatResponse> {
    let session = call.session()?;
    if let kind @ (ClientType::PushConsumer | ClientType::SimpleConsumer) = request.client_type() {
        let group = group_name(&request.group)?;
        call.check_group(group)?;
        session.join(group, kind == ClientType::SimpleConsumer)?;
    }
    session.announce(&call.link).await?;
    Ok(HeartbeatRequest::answer(Status::ok()))
}

pub(super) async fn terminate(
    call: &Call,
    _: NotifyClientTerminationRequest,
) -> Outcome<NotifyClientTerminationResponse> {
    call.end_session()?;
    Ok(NotifyClientTerminationRequest::answer(Status::ok()))
}
