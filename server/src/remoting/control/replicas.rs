//! `mqadmin haStatus` and `getBrokerEpoch`. A follower forwards these, so only a leader answers.

use serde_json::json;
use ullage_protocol::body::MASTER_ID;

use super::{Handler, Outcome};
use crate::serving::answer::Answer;

impl Handler<'_> {
    /// Several files grow at once, so a follower has a lag in bytes and no single offset.
    pub(super) async fn ha_status(&self) -> Outcome {
        let status = self.request.front_end.leader.status();
        let end = self.broker.retention.log_extent().await?.offsets.end;
        let connected = status.followers.iter().filter_map(|follower| {
            let lag = follower.lag_bytes?;
            Some(json!({
                "addr": follower.address,
                "diff": lag,
                "inSync": follower.in_sync,
                "slaveAckOffset": end.saturating_sub(lag),
            }))
        });
        Ok(Answer::json(&json!({
            "master": true,
            "masterCommitLogMaxOffset": end,
            "inSyncSlaveNums": status.followers_in_sync(),
            "haConnectionInfo": Vec::from_iter(connected),
        })))
    }

    /// Replicas compare files and not epochs, so none keeps a list of the earlier ones.
    pub(super) async fn epochs(&self) -> Outcome {
        let (settings, term) = (&self.settings.initial, &self.request.front_end.leader.term);
        let end = self.broker.retention.log_extent().await?.offsets.end;
        Ok(Answer::json(&json!({
            "clusterName": settings.cluster_name,
            "brokerName": settings.broker_name,
            "brokerId": MASTER_ID,
            "epochList": [{ "epoch": term.epoch, "startOffset": self.request.front_end.leader.first_offset }],
            "maxOffset": end,
        })))
    }
}
