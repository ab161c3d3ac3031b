//! One producer's or consumer's connection, whose calls are shaped like the Java SDK's.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use ullage_messaging::*;

const HOST: &str = "127.0.0.1";
pub(super) const ENDPOINT: &str = "127.0.0.1:8081";
pub(super) const INVISIBLE_TIME: Duration = Duration::from_secs(15);
const POLL_TIME: Duration = Duration::from_secs(20);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
const BATCH: i32 = 32;
const METADATA: [(&str, &str); 5] = [
    ("x-mq-language", "JAVA"),
    ("x-mq-client-version", "5.0.7"),
    ("x-mq-protocol", "v2"),
    (DATE_TIME, "20260101T000000Z"),
    ("grpc-timeout", "30S"),
];

pub(super) struct Session {
    client: Client,
    /// The topic and the group have this name.
    name: Option<Resource>,
    queue: Option<MessageQueue>,
}

impl Session {
    pub(super) async fn open(name: &str, client_type: ClientType) -> Result<Self> {
        let mut client = Client::connect(ENDPOINT, &format!("bench@{}", unique())).await?;
        for (key, value) in METADATA {
            client.metadata.insert(key, value.parse()?);
        }
        let name = Some(Resource::named(name));
        let endpoints = Some(Endpoints {
            scheme: AddressScheme::Ipv4.into(),
            addresses: vec![Address {
                host: HOST.into(),
                port: 8081,
            }],
        });
        let query = QueryRouteRequest {
            topic: name.clone(),
            endpoints: endpoints.clone(),
        };
        let route = client.call(query).await?;
        check("a route", route.status)?;

        let pub_sub = match client_type {
            ClientType::Producer => PubSub::Publishing(Publishing {
                topics: Vec::from_iter(name.clone()),
                ..Default::default()
            }),
            _ => PubSub::Subscription(Subscription {
                group: name.clone(),
                subscriptions: vec![SubscriptionEntry {
                    topic: name.clone(),
                    expression: every_tag(),
                }],
                ..Default::default()
            }),
        };
        let settings = TelemetryCommand {
            status: None,
            command: Some(Command::Settings(Settings {
                client_type: Some(client_type.into()),
                access_point: endpoints,
                request_timeout: Some(Duration::from_secs(3).into()),
                pub_sub: Some(pub_sub),
                ..Default::default()
            })),
        };
        let commands = stream::iter([settings]).chain(stream::pending());
        let mut telemetry = client.open(commands).await?;
        check(
            "the settings",
            telemetry.message().await?.and_then(|it| it.status),
        )?;
        // The broker knows a client for as long as this stream is open, and heartbeats come.
        tokio::spawn(telemetry.count());
        let heartbeat = HeartbeatRequest {
            group: name.clone().filter(|_| client_type != ClientType::Producer),
            client_type: client_type.into(),
        };
        let caller = client.clone();
        tokio::spawn(async move {
            while caller.call(heartbeat.clone()).await.is_ok() {
                tokio::time::sleep(HEARTBEAT_INTERVAL).await;
            }
        });
        Ok(Self {
            client,
            name,
            queue: route.message_queues.into_iter().next(),
        })
    }

    pub(super) async fn send(&self, body: Bytes) -> Result<()> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
        let message = Message {
            topic: self.name.clone(),
            system_properties: Some(SystemProperties {
                message_id: format!("01{:032X}", unique()),
                message_type: MessageType::Normal.into(),
                body_encoding: Encoding::Identity.into(),
                born_timestamp: Some(Timestamp::from_millis(now.as_millis() as i64)),
                born_host: HOST.into(),
                ..Default::default()
            }),
            body,
            ..Default::default()
        };
        let request = SendMessageRequest {
            messages: vec![message],
        };
        check("a send", self.caller()?.call(request).await?.status)
    }

    pub(super) async fn receive(&self) -> Result<Vec<Message>> {
        let request = ReceiveMessageRequest {
            group: self.name.clone(),
            message_queue: self.queue.clone(),
            filter_expression: every_tag(),
            batch_size: BATCH,
            invisible_duration: Some(INVISIBLE_TIME.into()),
            long_polling_timeout: Some(POLL_TIME.into()),
            ..Default::default()
        };
        let mut messages = Vec::new();
        for answer in self.caller()?.call_for_all(request).await? {
            match answer.content {
                Some(Content::Message(message)) => messages.push(message),
                Some(Content::Status(status)) if status.code() != Code::MessageNotFound => {
                    check("a receive", Some(status))?;
                }
                _ => {}
            }
        }
        Ok(messages)
    }

    pub(super) async fn ack(&self, message: Message) -> Result<()> {
        let properties = message.system_properties.unwrap_or_default();
        let entry = AckMessageEntry {
            message_id: properties.message_id,
            receipt_handle: properties
                .receipt_handle
                .context("a message has no handle")?,
        };
        let request = AckMessageRequest {
            group: self.name.clone(),
            topic: self.name.clone(),
            entries: vec![entry],
        };
        check("an ack", self.caller()?.call(request).await?.status)
    }

    /// Each call has an id of its own, which the compression of headers cannot leave out.
    fn caller(&self) -> Result<Client> {
        let mut client = self.client.clone();
        let id = format!("{:036x}", unique());
        client.metadata.insert("x-mq-request-id", id.parse()?);
        Ok(client)
    }
}

pub(super) fn unique() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn every_tag() -> Option<FilterExpression> {
    Some(FilterExpression {
        r#type: FilterType::Tag.into(),
        expression: "*".into(),
    })
}

fn check(what: &str, status: Option<Status>) -> Result<()> {
    let Some(Status { code, message }) = status else {
        bail!("the answer to {what} has no status");
    };
    ensure!(
        code == i32::from(Code::Ok),
        "the broker refused {what} with {code}: {message}"
    );
    Ok(())
}
