//! The admin API's reports on the broker port. There a signature stands in for `adminToken`, which
//! so never goes to an address that a name server has given.

use serde::Serialize;

use super::{Handler, Outcome};
use crate::admin::{GRPC_SETTINGS, lag, replication, retention, summary};
use crate::error::{RequestError, quote};
use crate::fleet::summarise;
use crate::process::blocking;
use crate::serving::answer::Answer;

impl Handler<'_> {
    pub(super) async fn report(&self, path: &str) -> Outcome {
        let (route, query) = path.split_once('?').unwrap_or((path, ""));
        let query = || lag::Query::parse(query).map_err(RequestError::invalid);
        let (broker, leader) = (self.broker, &self.request.front_end.leader);
        match route {
            lag::LAG => answer(broker.backlogs.lag(query()?).await).await,
            retention::STATUS => answer(broker.retention.status().await?).await,
            retention::PLAN => answer(broker.retention.plan().await?).await,
            retention::LOSSES => answer(broker.retention.losses()).await,
            replication::STATUS => answer(leader.status()).await,
            GRPC_SETTINGS => {
                let (mut texts, _) = broker.configuration.texts().await;
                texts.retain(|key, _| key == "grpcServerPort" || key == "outsideGrpcAddress");
                answer(texts).await
            }
            summary::SUMMARY => {
                let found = summarise(broker, self.settings, &leader.status(), query()?).await;
                answer(found.0).await
            }
            _ => Err(RequestError::invalid(format!(
                "there is no report {}; use the same version of ullage as the broker",
                quote(route)
            ))),
        }
    }
}

/// Thousands of rows take a while to write, so that is done off the thread that answers heartbeats.
async fn answer(report: impl Serialize + Send + 'static) -> Outcome {
    let body = blocking(move || serde_json::to_vec(&report)).await;
    body.map(Answer::body).map_err(RequestError::failed)
}
