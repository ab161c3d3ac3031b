//! Finds the other brokers that hold a topic: their queues from the name servers, and the gRPC port of
//! each from that broker itself. This runs on the main thread.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::timeout;
use ullage_protocol::body::{QueueData, TopicRoute};
use ullage_protocol::client::Request;
use ullage_protocol::request::ULLAGE_REPORT;

use crate::admin::GRPC_SETTINGS;
use crate::broker::settings::LiveSettings;
use crate::clock;
use crate::config::Texts;
use crate::dial::Dialer;
use crate::error::{ErrorKind, RequestError};
use crate::namesrv::RouteLookup;
use crate::serving::entrance::Side;

/// Clients give a route three seconds in all.
const NAME_SERVER_TIMEOUT: Duration = Duration::from_secs(1);
const BROKER_TIMEOUT: Duration = Duration::from_millis(700);
const PORT_LIFETIME: Duration = Duration::from_secs(30);

pub(crate) struct Directory {
    settings: Arc<LiveSettings>,
    lookup: RouteLookup,
    dialer: Dialer,
    /// The name servers have listed another broker in this run.
    has_seen_others: AtomicBool,
    /// By the address of a broker that a name server has listed lately.
    ports: Mutex<HashMap<String, Arc<Port>>>,
}

/// All who need a broker's port at once share one question.
struct Port {
    asked_at: Duration,
    before: Option<Listening>,
    answer: OnceCell<Listening>,
}

/// A broker's `grpcServerPort` and `outsideGrpcAddress`.
#[derive(Clone)]
pub(super) struct Listening {
    pub(super) port: u16,
    pub(super) outside_address: Option<String>,
}

impl Listening {
    /// `host` is the broker's own. There is no endpoint if it does not serve gRPC.
    pub(super) fn endpoint(&self, host: &str, side: Side) -> Option<(String, u16)> {
        let (host, port) = match (side, &self.outside_address) {
            (Side::Outside, Some(address)) => {
                let (host, port) = address.rsplit_once(':')?;
                (host, port.parse().ok()?)
            }
            _ => (host, self.port),
        };
        (port != 0).then(|| (host.to_owned(), port))
    }
}

/// What the name servers know of a topic, without this broker's part.
#[derive(Default)]
pub(super) struct Others {
    /// There are more brokers in this cluster, whether or not they hold the topic.
    pub(super) exist: bool,
    /// Some hold the topic, whether or not they serve gRPC.
    pub(super) hold_topic: bool,
    pub(super) by_name: BTreeMap<String, Holder>,
}

pub(super) struct Holder {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) queues: QueueData,
}

impl Directory {
    pub(crate) fn new(settings: &Arc<LiveSettings>, lookup: RouteLookup) -> anyhow::Result<Self> {
        Ok(Self {
            dialer: Dialer::new(&settings.initial.security.outbound)?,
            settings: Arc::clone(settings),
            lookup,
            has_seen_others: AtomicBool::new(false),
            ports: Mutex::default(),
        })
    }

    pub(super) async fn others(&self, topic: &str, side: Side) -> Result<Others, RequestError> {
        // Each broker has a topic with the name of its cluster.
        let cluster = self.route(&self.settings.initial.cluster_name);
        let (cluster, route) = match tokio::try_join!(cluster, self.route(topic)) {
            Ok(routes) => routes,
            // With a part of its route, a client would stop reading the other brokers.
            Err(error) if self.has_seen_others.load(Relaxed) => return Err(error),
            Err(_) => return Ok(Others::default()),
        };
        let (exist, hold_topic) = (
            !cluster.queue_datas.is_empty(),
            !route.queue_datas.is_empty(),
        );
        self.has_seen_others.fetch_or(exist || hold_topic, Relaxed);
        let holders = route
            .queue_datas
            .iter()
            .map(|queues| self.holder(&route, queues, side));
        let by_name = join_all(holders).await.into_iter().flatten();
        let by_name = by_name
            .map(|it| (it.queues.broker_name.clone(), it))
            .collect();
        Ok(Others {
            exist,
            hold_topic,
            by_name,
        })
    }

    /// Leaves this broker's own queues out.
    async fn route(&self, topic: &str) -> Result<TopicRoute, RequestError> {
        let silence = "no name server answers, so the other brokers are not known; try again";
        let outcome = timeout(NAME_SERVER_TIMEOUT, self.lookup.route(topic)).await;
        let mut route = match outcome.map_err(|_| RequestError::unavailable(silence))? {
            Err(error) if error.kind == ErrorKind::NoTopic => TopicRoute::default(),
            outcome => outcome?,
        };
        (route.queue_datas).retain(|it| it.broker_name != self.settings.initial.broker_name);
        Ok(route)
    }

    async fn holder(&self, route: &TopicRoute, queues: &QueueData, side: Side) -> Option<Holder> {
        let broker = (route.broker_datas.iter()).find(|it| it.broker_name == queues.broker_name)?;
        let address = broker.master_address()?;
        let (host, port) =
            (self.port_of(address).await).endpoint(address.rsplit_once(':')?.0, side)?;
        Some(Holder {
            host,
            port,
            queues: queues.clone(),
        })
    }

    /// A broker that does not say is taken to have its last port, or else the same as this one.
    async fn port_of(&self, address: &str) -> Listening {
        let (mut ports, now) = (self.ports.lock().await, clock::steady());
        if (ports.get(address)).is_none_or(|it| now >= it.asked_at + PORT_LIFETIME) {
            let before = ports.get(address).and_then(|it| it.answer.get().cloned());
            ports.retain(|_, it| now < it.asked_at + 10 * PORT_LIFETIME);
            let port = Port {
                asked_at: now,
                before,
                answer: OnceCell::new(),
            };
            ports.insert(address.to_owned(), port.into());
        }
        let port = Arc::clone(&ports[address]);
        drop(ports);
        let ask = async || {
            let said = timeout(BROKER_TIMEOUT, self.ask_port(address))
                .await
                .ok()
                .flatten();
            said.or(port.before.clone()).unwrap_or_else(|| {
                let port = self.settings.initial.grpc_port;
                tracing::warn!(
                    "the broker at {address:?} does not say its grpcServerPort, so routes name port {port}; \
                     if that is wrong, check innerClientAuthenticationCredentials and tls.enable"
                );
                Listening { port, outside_address: None }
            })
        };
        port.answer.get_or_init(ask).await.clone()
    }

    async fn ask_port(&self, address: &str) -> Option<Listening> {
        let connection = self.dialer.connect(address).await.ok()?;
        let request = Request::new(ULLAGE_REPORT).field("path", GRPC_SETTINGS);
        let answer = connection.ask(request).await.ok()?;
        let mut settings: Texts = serde_json::from_slice(&answer.body).ok()?;
        Some(Listening {
            port: settings.get("grpcServerPort")?.parse().ok()?,
            outside_address: settings.remove("outsideGrpcAddress"),
        })
    }
}
