//! The name server's state, which all of its connections share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, Notify};
use ullage_protocol::body::{BrokerData, MASTER_ID, QueueData};

use super::key_values::KeyValues;
use super::routes::Routes;
use crate::audit::Requester;
use crate::config::Texts;
use crate::serving::answer::Answer;
use crate::serving::entrance::Side;
use crate::serving::guards::Guards;
use crate::serving::service::{Outcome, Request};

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
    /// These are the settings without what `updateNamesrvConfig` has changed.
    pub(super) written: RefCell<Texts>,
    /// Registrations are decoded one at a time, which bounds the memory that they take.
    pub(super) decoding: Mutex<()>,
    /// This wakes the route queries that wait for a new master.
    pub(super) master_registered: Notify,
    /// If this name server votes, these are the addresses of all voters.
    pub(super) controllers: Vec<String>,
    started: Instant,
}

/// The broker in whose process a name server runs. It does not register: its routes are read from
/// its topics, so they are never out of date.
pub(crate) trait LocalBroker: Send + Sync {
    fn describe(&self) -> BrokerData;
    /// Where slaves connect, if it has a port for them.
    fn ha_address(&self) -> Option<String>;
    fn outside_address(&self) -> Option<String>;
    fn queues(&self, topic: &str) -> Option<QueueData>;
    fn topic_names(&self) -> Vec<String>;
    fn system_topic_names(&self) -> Vec<String>;
}

impl NameServer {
    pub(crate) fn new(guards: Guards, key_values: KeyValues) -> Self {
        Self {
            guards,
            routes: RefCell::default(),
            key_values,
            local: None,
            is_local_drained: Cell::new(false),
            written: RefCell::default(),
            decoding: Mutex::new(()),
            master_registered: Notify::new(),
            controllers: Vec::new(),
            started: Instant::now(),
        }
    }

    pub(crate) fn beside(mut self, broker: Arc<dyn LocalBroker>, settings: Texts) -> Self {
        self.written = settings.into();
        self.local = Some(broker);
        self
    }

    pub(super) fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub(super) fn local_named(&self, name: &str) -> Option<&dyn LocalBroker> {
        (self.local.as_deref()).filter(|local| local.describe().broker_name == name)
    }

    /// The local broker, with the slaves that have registered under its name.
    pub(super) fn describe_local(&self) -> Option<BrokerData> {
        let mut broker = self.local.as_ref()?.describe();
        broker
            .broker_addrs
            .extend(self.routes.borrow().addresses(&broker.broker_name));
        Some(broker)
    }

    /// A broker or a replica that has no outside address keeps its own.
    pub(super) fn address_for(&self, side: Side, broker: &mut BrokerData) {
        if side == Side::Inside {
            return;
        }
        let (routes, name) = (self.routes.borrow(), &broker.broker_name);
        for (&id, address) in &mut broker.broker_addrs {
            let outside = match self.local_named(name).filter(|_| id == MASTER_ID) {
                Some(local) => local.outside_address(),
                None => routes.outside_address(name, address),
            };
            if let Some(outside) = outside {
                *address = outside;
            }
        }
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
