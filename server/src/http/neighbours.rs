//! The other brokers of this cluster. A name server forgets a broker as soon as it stops, so they are
//! remembered here.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use ullage_protocol::body::BrokerData;

use crate::clock;
use crate::config::Settings;
use crate::dial::Dialer;
use crate::error::ErrorKind;
use crate::namesrv::RouteLookup;

const INTERVAL: Duration = Duration::from_secs(10);
const MEMORY: Duration = Duration::from_secs(24 * 3600);
/// Beyond so many, the brokers that left first are forgotten sooner.
const MAX_GONE: usize = 256;

pub(crate) struct Neighbours {
    cluster: String,
    own_name: String,
    lookup: RouteLookup,
    /// It signs as this broker does towards name servers and replicas.
    pub(super) dialer: Dialer,
    /// Each has the time when it was first missed, if it has left.
    known: Mutex<BTreeMap<String, (BrokerData, Option<Duration>)>>,
}

#[derive(Default)]
pub(super) struct Roll {
    pub(super) listed: Vec<BrokerData>,
    /// Each has the time since it left.
    pub(super) gone: Vec<(BrokerData, Duration)>,
    /// No name server answers, so this is what one said last.
    pub(super) is_stale: bool,
}

/// Lists this broker's name servers as `-n` takes them.
pub(super) fn name_servers(settings: &Settings) -> String {
    let own = format!("{}:{}", settings.advertised_host, settings.namesrv_port);
    let own = settings.name_servers.runs_embedded.then_some(own);
    Vec::from_iter(own.into_iter().chain(settings.name_servers.outside.clone())).join(";")
}

impl Neighbours {
    pub(crate) fn new(settings: &Settings, lookup: RouteLookup) -> anyhow::Result<Self> {
        Ok(Self {
            cluster: settings.cluster_name.clone(),
            own_name: settings.broker_name.clone(),
            lookup,
            dialer: Dialer::new(&settings.security.outbound)?,
            known: Mutex::default(),
        })
    }

    /// The page is opened after a broker has stopped, and must know of it by then.
    pub(crate) async fn keep_watching(self: Arc<Self>) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            self.roll().await;
        }
    }

    pub(super) async fn roll(&self) -> Roll {
        // Each broker has a topic with the name of its cluster.
        let listed = match self.lookup.route(&self.cluster).await {
            Ok(route) => Some(route.broker_datas),
            Err(error) => (error.kind == ErrorKind::NoTopic).then(Vec::new),
        };
        let (mut known, now) = (self.known.lock().await, clock::steady());
        let mut roll = Roll {
            is_stale: listed.is_none(),
            ..Roll::default()
        };
        if let Some(mut listed) = listed {
            known
                .values_mut()
                .for_each(|(_, left)| *left = left.or(Some(now)));
            listed.retain(|it| it.cluster == self.cluster && it.broker_name != self.own_name);
            known.extend(
                listed
                    .into_iter()
                    .map(|it| (it.broker_name.clone(), (it, None))),
            );
        }
        let mut departures = Vec::from_iter(known.values().filter_map(|(_, left)| *left));
        departures.sort_unstable();
        let crowded_out = departures.into_iter().rev().nth(MAX_GONE);
        known.retain(|_, (_, left)| {
            left.is_none_or(|it| now - it < MEMORY && Some(it) > crowded_out)
        });
        for (broker, left) in known.values() {
            match left {
                Some(left) => roll.gone.push((broker.clone(), now - *left)),
                None => roll.listed.push(broker.clone()),
            }
        }
        roll
    }
}
