//! The settings of a running broker, and what follows from them. Every thread may read them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use ullage_dialect::{PERM_INHERIT, PERM_WRITE};
use ullage_engine::Options;
use ullage_engine::record::properties;

use crate::clock;
use crate::config::Settings;
use crate::error::RequestError;

pub(crate) const REGION: &str = "DefaultRegion";
/// Producers look at their routes every 30 seconds, so by then all have left a drained broker.
const DRAIN_TIME: Duration = Duration::from_secs(120);

pub(crate) struct LiveSettings {
    pub(crate) initial: Settings,
    /// These include what `updateBrokerConfig` has changed since the start.
    pub(crate) current: ArcSwap<Settings>,
    pub(crate) options: Options,
    store_host: ArcSwap<SocketAddr>,
    /// Every message gets these. Replies need the cluster, and Java 5 traces nothing without the region.
    pub(crate) added_properties: Vec<u8>,
    /// This is `brokerPermission`, where a pull can read it for nothing.
    permission: AtomicU32,
    /// Without write permission, sends are taken until this second of the steady clock.
    drained_at: AtomicU64,
}

impl LiveSettings {
    pub(crate) fn new(settings: Settings, options: Options) -> Self {
        let mut added_properties = Vec::new();
        properties::push(&mut added_properties, "CLUSTER", &settings.cluster_name);
        properties::push(&mut added_properties, "MSG_REGION", REGION);
        if !settings.features.tracing {
            properties::push(&mut added_properties, "TRACE_ON", "false");
        }
        // This stands in for `brokerIP1` until that has been resolved.
        let bound = Some(settings.bind_address).filter(|ip| !ip.is_unspecified());
        let ip = bound.unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST));
        Self {
            current: ArcSwap::from_pointee(settings.clone()),
            options,
            store_host: ArcSwap::from_pointee(SocketAddr::new(ip, settings.listen_port)),
            added_properties,
            permission: settings.permission.into(),
            drained_at: AtomicU64::new(0),
            initial: settings,
        }
    }

    /// Message ids name this address, and clients send their look-ups to it.
    pub(crate) fn store_host(&self) -> SocketAddr {
        **self.store_host.load()
    }

    pub(crate) fn set_store_host(&self, address: SocketAddr) {
        self.store_host.store(Arc::new(address));
    }

    /// The permissions that a topic on this broker can have.
    pub(crate) fn perm_mask(&self) -> u32 {
        self.permission.load(Ordering::Relaxed) | PERM_INHERIT
    }

    pub(crate) fn set_permission(&self, permission: u32) {
        if self.perm_mask() & PERM_WRITE != 0 {
            let end = clock::steady() + DRAIN_TIME;
            self.drained_at.store(end.as_secs(), Ordering::Relaxed);
        }
        self.permission.store(permission, Ordering::Release);
    }

    /// Sends go on for a while after write permission is taken away, so that draining a broker
    /// fails none. An ordered topic's must stop at once, as in RocketMQ.
    pub(crate) fn check_open_to_sends(
        &self,
        is_ordered: bool,
        now: Duration,
    ) -> Result<(), RequestError> {
        if self.permission.load(Ordering::Acquire) & PERM_WRITE == 0
            && (is_ordered || now.as_secs() >= self.drained_at.load(Ordering::Relaxed))
        {
            let remark = "this broker is closed to producers; set brokerPermission to 6";
            return Err(RequestError::forbidden(remark));
        }
        Ok(())
    }
}
