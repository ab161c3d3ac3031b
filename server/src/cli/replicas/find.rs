//! Finds the controllers and the brokers.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::future::join_all;
use ullage_protocol::body::BrokerData;
use ullage_protocol::client::{Request, Response};
use ullage_protocol::request::GET_BROKER_CONFIG;

use crate::cli::cluster::NameServers;
use crate::config::{Peer, parse_changes};
use crate::controller::Client;
use crate::dial::Dialer;

/// A replica that is stopped must not hold up a command about it.
const BROKER_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Found {
    pub(super) dialer: Dialer,
    /// With DLedger's keys, each broker name has a controller of its own.
    pub(super) controllers: Vec<Controller>,
    /// These have registered with the name server. The flag says whether one names a controller.
    pub(super) brokers: Vec<(BrokerData, bool)>,
}

pub(super) struct Controller {
    pub(super) addresses: BTreeSet<String>,
    pub(super) client: Client,
}

impl Found {
    pub(super) async fn find(
        name_servers: &NameServers,
        named: Option<&str>,
    ) -> anyhow::Result<Self> {
        let mut found = Self {
            dialer: name_servers.dialer()?,
            controllers: Vec::new(),
            brokers: Vec::new(),
        };
        if let Some(named) = named {
            found.add(split(named).map(String::from).collect());
            ensure!(
                !found.controllers.is_empty(),
                "--controller is empty; give it HOST:PORT"
            );
            return Ok(found);
        }
        let cluster = name_servers.connect().await?;
        let brokers = cluster.members().await?.broker_addr_table;
        found.add(cluster.controllers().await.into_iter().collect());
        let theirs = join_all(brokers.values().map(|it| controller_of(&found.dialer, it))).await;
        for (broker, addresses) in brokers.into_values().zip(theirs) {
            found.brokers.push((broker, !addresses.is_empty()));
            found.add(addresses);
        }
        Ok(found)
    }

    /// Lists that share a voter stand for one controller.
    fn add(&mut self, mut addresses: BTreeSet<String>) {
        self.controllers.retain(|known| {
            let is_other = known.addresses.is_disjoint(&addresses);
            if !is_other {
                addresses.extend(known.addresses.iter().cloned());
            }
            is_other
        });
        if !addresses.is_empty() {
            let client = Client::new(addresses.iter().cloned().collect(), self.dialer.clone());
            self.controllers.push(Controller { addresses, client });
        }
    }

    pub(super) fn require_controller(&self) -> anyhow::Result<()> {
        ensure!(
            !self.controllers.is_empty(),
            "no controller was found, and fixed roles change only in broker.conf; if there is one, name it with --controller HOST:PORT"
        );
        Ok(())
    }

    pub(super) fn only_controller(&self) -> anyhow::Result<&Client> {
        self.require_controller()?;
        match &self.controllers[..] {
            [only] => Ok(&only.client),
            _ => bail!(
                "this cluster has several controllers; choose one with --controller HOST:PORT"
            ),
        }
    }
}

pub(super) async fn ask_broker(
    dialer: &Dialer,
    address: &str,
    code: i32,
) -> anyhow::Result<Response> {
    let asked = async { dialer.connect(address).await?.ask(Request::new(code)).await };
    let answered = tokio::time::timeout(BROKER_TIMEOUT, asked).await.ok();
    Ok(answered.with_context(|| format!("{address} does not answer"))??)
}

/// The settings of any replica that answers will do.
async fn controller_of(dialer: &Dialer, broker: &BrokerData) -> BTreeSet<String> {
    for address in broker.broker_addrs.values() {
        let Ok(answer) = ask_broker(dialer, address, GET_BROKER_CONFIG).await else {
            continue;
        };
        let Ok(texts) = parse_changes(&answer.body) else {
            continue;
        };
        let text = |key: &str| texts.get(key).map_or("", String::as_str);
        return match (text("enableControllerMode"), text("enableDLegerCommitLog")) {
            ("true", _) => split(text("controllerAddr")).map(String::from).collect(),
            (_, "true") => split(text("dLegerPeers"))
                .flat_map(Peer::parse)
                .map(|it| it.address)
                .collect(),
            _ => BTreeSet::new(),
        };
    }
    BTreeSet::new()
}

fn split(list: &str) -> impl Iterator<Item = &str> {
    list.split(';').map(str::trim).filter(|it| !it.is_empty())
}
