//! Asks brokers for a report, all at once. Each of them ends up with a report or with a reason.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use ullage_protocol::MessageId;
use ullage_protocol::body::BrokerData;
use ullage_protocol::client::{ClientError, Request};
use ullage_protocol::request::ULLAGE_REPORT;
use ullage_protocol::response::{NO_PERMISSION, REQUEST_CODE_NOT_SUPPORTED};

use crate::admin::replication;
use crate::dial::Dialer;
use crate::process::blocking;

const AT_ONCE: usize = 64;

/// A frozen broker is told from a busy one by a first request that costs nothing.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) sign_of_life: Duration,
    pub(crate) answer: Duration,
}

/// Both lists go by the brokers' names.
pub(crate) struct Survey<T> {
    pub(crate) reports: Vec<(String, T)>,
    pub(crate) silent: Vec<(String, Silence)>,
}

/// Why a broker gives no report. The text follows its name.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Silence {
    #[error("has no leader")]
    Leaderless,
    #[error("has left the name server")]
    Gone,
    #[error("does not answer at {address} ({cause})")]
    Unreachable { address: String, cause: String },
    #[error("is a stock RocketMQ, which has no such report")]
    Stock,
    #[error("runs an Ullage that is too old for this report")]
    Old,
    #[error("refuses: {0}")]
    Refused(String),
    #[error("cannot report: {0}")]
    Failed(String),
}

impl<T: DeserializeOwned + Send + 'static> Survey<T> {
    /// `path` is a route of [`crate::admin`].
    pub(crate) async fn take(
        dialer: &Dialer,
        brokers: &[BrokerData],
        path: &str,
        limits: Limits,
    ) -> Self {
        let asks = Vec::from_iter(brokers.iter().map(|it| ask(dialer, it, path, limits)));
        let outcomes: Vec<_> = stream::iter(asks).buffered(AT_ONCE).collect().await;
        let (mut reports, mut silent) = (Vec::new(), Vec::new());
        for (broker, outcome) in brokers.iter().zip(outcomes) {
            match outcome {
                Ok(report) => reports.push((broker.broker_name.clone(), report)),
                Err(why) => silent.push((broker.broker_name.clone(), why)),
            }
        }
        Self { reports, silent }
    }
}

impl<T> Survey<T> {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let silent = self.silent.iter().map(|(name, _)| &**name);
        self.reports.iter().map(|(name, _)| &**name).chain(silent)
    }
}

/// Says whether an id has this broker's address. After a failover, backlogs give ids with the new
/// leader's, though the messages have the old one's.
pub(crate) async fn names_broker(id: MessageId, address: &str) -> bool {
    let found = crate::resolve::resolve(address).await;
    found.is_ok_and(|it| it.contains(&id.host))
}

async fn ask<T: DeserializeOwned + Send + 'static>(
    dialer: &Dialer,
    broker: &BrokerData,
    path: &str,
    limits: Limits,
) -> Result<T, Silence> {
    let address = broker.master_address().ok_or(Silence::Leaderless)?;
    let request = |path: &str| Request::new(ULLAGE_REPORT).field("path", path);
    let greet = async {
        let connection = dialer.connect(address).await?;
        connection.ask(request(replication::STATUS)).await?;
        Ok(connection)
    };
    let explain = |error| Silence::of(address, error);
    let greeted = timeout(limits.sign_of_life, greet).await;
    let connection = greeted
        .map_err(|_| Silence::late(address, limits.sign_of_life))?
        .map_err(explain)?;
    let answer = connection.ask(request(path).timeout(limits.answer)).await;
    let body = answer.map_err(explain)?.body;
    let report = blocking(move || serde_json::from_slice(&body)).await;
    report
        .map_err(|error| Silence::Failed(format!("its version's answer cannot be read ({error})")))
}

impl Silence {
    pub(crate) fn of(address: &str, error: ClientError) -> Self {
        let unreachable = |cause| Self::Unreachable {
            address: address.to_owned(),
            cause,
        };
        match error {
            ClientError::Connect { cause, .. } => unreachable(cause.to_string()),
            ClientError::Closed { reason, .. } => unreachable(reason),
            ClientError::Timeout { timeout, .. } => Self::late(address, timeout),
            ClientError::Refused { code, remark } => match code {
                REQUEST_CODE_NOT_SUPPORTED if remark.contains("Ullage") => Self::Old,
                REQUEST_CODE_NOT_SUPPORTED => Self::Stock,
                NO_PERMISSION => Self::Refused(remark),
                _ => Self::Failed(remark),
            },
            other => Self::Failed(other.to_string()),
        }
    }

    pub(crate) fn late(address: &str, limit: Duration) -> Self {
        Self::Unreachable {
            address: address.to_owned(),
            cause: format!("silent for {} s", limit.as_secs()),
        }
    }
}
