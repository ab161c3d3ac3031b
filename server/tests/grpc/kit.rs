//! The calls that SDKs make.

use std::time::Duration;

use tokio::sync::mpsc;
use tonic::Streaming;
use ullage_messaging::*;
pub(crate) use ullage_messaging::{Client, Code, Message, Resource, Status};
use ullage_protocol::body::GroupConfig;
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::{json, request};
use ullage_testkit::Broker;
pub(crate) use ullage_testkit::talk::{self, DEAD_TOPIC, GROUP, TOPIC, eventually, now_ms};

pub(crate) const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
pub(crate) const MINUTE: Duration = Duration::from_secs(60);

pub(crate) async fn connect(broker: &Broker, client_id: &str) -> Client {
    Client::connect(&broker.grpc_address().to_string(), client_id)
        .await
        .unwrap()
}

pub(crate) fn named(name: &str) -> Option<Resource> {
    Some(Resource::named(name))
}

#[track_caller]
pub(crate) fn assert_status(status: &Option<Status>, code: Code, cause: &str) {
    let status = status.as_ref().unwrap();
    assert!(
        status.code() == code && status.message.contains(cause),
        "wanted {code:?} for {cause:?}, and got {status:?}"
    );
}

#[track_caller]
pub(crate) fn assert_ok(status: &Option<Status>) {
    assert_status(status, Code::Ok, "");
}

/// Its body is also its id.
pub(crate) fn message(body: &str) -> Message {
    message_with(body, |_| {})
}

pub(crate) fn message_with(body: &str, change: impl FnOnce(&mut SystemProperties)) -> Message {
    let mut system = SystemProperties {
        message_id: body.into(),
        ..SystemProperties::default()
    };
    change(&mut system);
    Message {
        topic: named(TOPIC),
        system_properties: Some(system),
        body: body.to_owned().into(),
        ..Message::default()
    }
}

pub(crate) fn system(message: &Message) -> &SystemProperties {
    message.system_properties.as_ref().unwrap()
}

pub(crate) fn bodies(messages: &[Message]) -> Vec<&str> {
    messages
        .iter()
        .map(|it| str::from_utf8(&it.body).unwrap())
        .collect()
}

pub(crate) async fn try_send(
    client: &Client,
    messages: impl Into<Vec<Message>>,
) -> SendMessageResponse {
    client
        .call(SendMessageRequest {
            messages: messages.into(),
        })
        .await
        .unwrap()
}

pub(crate) async fn send(client: &Client, message: Message) -> SendResultEntry {
    let mut answer = try_send(client, [message]).await;
    assert_ok(&answer.status);
    answer.entries.remove(0)
}

pub(crate) fn own_endpoints() -> Option<Endpoints> {
    let addresses = vec![Address {
        host: "mq.example".into(),
        port: 443,
    }];
    Some(Endpoints {
        scheme: AddressScheme::DomainName.into(),
        addresses,
    })
}

pub(crate) async fn route(client: &Client, topic: &str) -> QueryRouteResponse {
    client
        .call(QueryRouteRequest {
            topic: named(topic),
            endpoints: own_endpoints(),
        })
        .await
        .unwrap()
}

/// A simple consumer's receive from [`TOPIC`], which waits for a minute and hides for ten.
pub(crate) fn receiving() -> ReceiveMessageRequest {
    receiving_from(TOPIC)
}

pub(crate) fn receiving_from(topic: &str) -> ReceiveMessageRequest {
    ReceiveMessageRequest {
        group: named(GROUP),
        message_queue: Some(MessageQueue {
            topic: named(topic),
            ..MessageQueue::default()
        }),
        batch_size: 32,
        invisible_duration: Some((10 * MINUTE).into()),
        long_polling_timeout: Some(MINUTE.into()),
        ..ReceiveMessageRequest::default()
    }
}

pub(crate) fn at_once(request: ReceiveMessageRequest) -> ReceiveMessageRequest {
    ReceiveMessageRequest {
        long_polling_timeout: Some(Duration::ZERO.into()),
        ..request
    }
}

pub(crate) async fn try_receive(
    client: &Client,
    request: ReceiveMessageRequest,
) -> (Option<Status>, Vec<Message>) {
    let (mut status, mut messages) = (None, Vec::new());
    for part in client.call_for_all(request).await.unwrap() {
        match part.content.unwrap() {
            Content::Status(it) => status = Some(it),
            Content::Message(it) => messages.push(it),
            Content::DeliveryTimestamp(_) => {}
        }
    }
    (status, messages)
}

/// Receives until so many messages have come.
pub(crate) async fn receive(
    client: &Client,
    request: ReceiveMessageRequest,
    count: usize,
) -> Vec<Message> {
    let mut all = Vec::new();
    while all.len() < count {
        let (status, messages) = try_receive(client, request.clone()).await;
        assert_ok(&status);
        all.extend(messages);
    }
    assert_eq!(all.len(), count);
    all
}

pub(crate) async fn assert_nothing(client: &Client, request: ReceiveMessageRequest) {
    assert_status(
        &try_receive(client, at_once(request)).await.0,
        Code::MessageNotFound,
        "",
    );
}

pub(crate) fn acking<'a>(handles: impl IntoIterator<Item = &'a str>) -> AckMessageRequest {
    let entry = |it: &str| AckMessageEntry {
        receipt_handle: it.into(),
        ..AckMessageEntry::default()
    };
    AckMessageRequest {
        group: named(GROUP),
        topic: named(TOPIC),
        entries: handles.into_iter().map(entry).collect(),
    }
}

pub(crate) async fn ack(client: &Client, messages: &[Message]) {
    let request = acking(messages.iter().map(|it| system(it).receipt_handle()));
    assert_ok(&client.call(request).await.unwrap().status);
}

pub(crate) fn hiding(message: &Message, span: Duration) -> ChangeInvisibleDurationRequest {
    ChangeInvisibleDurationRequest {
        group: named(GROUP),
        topic: named(TOPIC),
        receipt_handle: system(message).receipt_handle().into(),
        invisible_duration: Some(span.into()),
        ..Default::default()
    }
}

pub(crate) async fn set_group(admin: &Connection, change: impl FnOnce(&mut GroupConfig)) {
    let mut group = GroupConfig::new(GROUP);
    change(&mut group);
    let request = Request::new(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP);
    talk::ask(admin, request.body(json::to_vec(&group))).await;
}

/// An open telemetry stream.
pub(crate) struct Telemetry {
    _commands: mpsc::UnboundedSender<TelemetryCommand>,
    pub(crate) answers: Streaming<TelemetryCommand>,
}

impl Telemetry {
    /// Returns the broker's settings too.
    pub(crate) async fn open(
        client: &Client,
        kind: ClientType,
        role: PubSub,
    ) -> tonic::Result<(Self, Settings)> {
        let settings = Settings {
            client_type: Some(kind.into()),
            pub_sub: Some(role),
            ..Settings::default()
        };
        let (commands, mut outbox) = mpsc::unbounded_channel();
        commands
            .send(TelemetryCommand {
                status: None,
                command: Some(Command::Settings(settings)),
            })
            .unwrap();
        let answers = client
            .open(futures_util::stream::poll_fn(move |it| {
                outbox.poll_recv(it)
            }))
            .await?;
        let mut telemetry = Self {
            _commands: commands,
            answers,
        };
        let Command::Settings(settings) = telemetry.next().await? else {
            panic!("the settings must come first")
        };
        Ok((telemetry, settings))
    }

    pub(crate) async fn of_producer(
        client: &Client,
        topics: &[&str],
    ) -> tonic::Result<(Self, Settings)> {
        let topics = topics.iter().map(|&it| Resource::named(it)).collect();
        Self::open(
            client,
            ClientType::Producer,
            PubSub::Publishing(Publishing {
                topics,
                ..Default::default()
            }),
        )
        .await
    }

    pub(crate) async fn of_consumer(
        client: &Client,
        (group, topic): (&str, &str),
    ) -> tonic::Result<(Self, Settings)> {
        let subscriptions = vec![SubscriptionEntry {
            topic: named(topic),
            expression: None,
        }];
        let role = Subscription {
            group: named(group),
            subscriptions,
            ..Default::default()
        };
        Self::open(client, ClientType::PushConsumer, PubSub::Subscription(role)).await
    }

    pub(crate) async fn next(&mut self) -> tonic::Result<Command> {
        let answer = tokio::time::timeout(MINUTE, self.answers.message())
            .await
            .unwrap()?
            .unwrap();
        assert_ok(&answer.status);
        Ok(answer.command.unwrap())
    }
}

/// The ids of [`GROUP`]'s members, as `mqadmin consumerConnection` gets them.
pub(crate) async fn members(admin: &Connection) -> Vec<String> {
    let request = Request::new(request::GET_CONSUMER_CONNECTION_LIST).field("consumerGroup", GROUP);
    let Ok(answer) = admin.ask(request).await else {
        return Vec::new();
    };
    let listed: ullage_protocol::body::ConsumerConnection = answer.json().unwrap();
    listed
        .connection_set
        .into_iter()
        .map(|it| it.client_id)
        .collect()
}
