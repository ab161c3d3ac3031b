//! The name server's state, which all of its connections share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use ullage_protocol::Header;
use ullage_protocol::body::{BrokerData, QueueData};

use super::key_values::KeyValues;
use super::routes::Routes;
use crate::audit::Requester;
use crate::error::RequestError;
use crate::serving::answer::Answer;
use crate::serving::guards::Guards;

/// Its keys are topics, and its values list their queues in order.
pub(super) const ORDER_NAMESPACE: &str = "ORDER_TOPIC_CONFIG";

/// It lives on one thread, whose tasks share it. No borrow lives across a wait.
pub(crate) struct NameServer {
    pub(super) guards: Guards,
    pub(super) routes: RefCell<Routes>,
    pub(super) key_values: KeyValues,
    pub(super) local: Option<Arc<dyn LocalBroker>>,
    /// Whether the local broker's routes are given out without write permission.
    pub(super) is_local_drained: Cell<bool>,
    /// Whether a route includes its topic's value in [`ORDER_NAMESPACE`].
    pub(super) gives_order: bool,
    /// Registrations are decoded one at a time, which bounds the memory that they take.
    pub(super) decoding: Mutex<()>,
    started: Instant,
}

/// The broker in whose process a name server runs. It does not register: its routes are read from
/// its topics, so they are never out of date.
pub(crate) trait LocalBroker: Send + Sync {
    fn describe(&self) -> BrokerData;
    fn queues(&self, topic: &str) -> Option<QueueData>;
    fn topic_names(&self) -> Vec<String>;
    fn system_topic_names(&self) -> Vec<String>;
}

pub(super) struct Request<'a> {
    pub(super) connection: u64,
    pub(super) from: SocketAddr,
    pub(super) header: &'a Header<'a>,
    pub(super) body: &'a [u8],
}

pub(super) type Outcome = Result<Answer, RequestError>;

impl NameServer {
    pub(crate) fn new(guards: Guards, key_values: KeyValues) -> Self {
        Self {
            guards,
            routes: RefCell::default(),
            key_values,
            local: None,
            is_local_drained: Cell::new(false),
            gives_order: false,
            decoding: Mutex::new(()),
            started: Instant::now(),
        }
    }

    pub(crate) fn beside(mut self, broker: Arc<dyn LocalBroker>) -> Self {
        self.local = Some(broker);
        self
    }

    pub(super) fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub(super) fn local_named(&self, name: &str) -> Option<&dyn LocalBroker> {
        (self.local.as_deref()).filter(|local| local.describe().broker_name == name)
    }

    pub(super) fn list_values(&self, namespace: &str) -> Outcome {
        let values = self.key_values.list(namespace)?;
        Ok(Answer::json(&BTreeMap::from([("table", values)])))
    }

    pub(super) fn requester(&self, request: &Request<'_>) -> Requester {
        let Request { header, body, .. } = request;
        let port = "the name server port";
        self.guards.requester((request.from, port), header, body)
    }
}
