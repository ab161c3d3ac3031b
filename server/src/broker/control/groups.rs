//! Creating, changing and deleting consumer groups.

use std::sync::Arc;

use ullage_protocol::Fields;
use ullage_protocol::body::GroupConfig;

use super::Control;
use super::requests::Outcome;
use super::table::put;
use crate::broker::names;
use crate::broker::peer::Answer;
use crate::broker::refused::Refused;

const MAX_RETRY_QUEUES: u32 = 1024;

impl Control {
    /// Saves a group that is new, if groups are made on demand.
    pub(super) async fn ensure_group(&self, name: &str) -> Result<Arc<GroupConfig>, Refused> {
        let (name, config) = self.node.group(name)?;
        if !self.node.groups.load().contains_key(&name) {
            let row = GroupConfig::clone(&config);
            self.groups
                .change(move |groups| {
                    if groups.contains_key(&name) {
                        Ok(())
                    } else {
                        put(groups, &name, row)
                    }
                })
                .await?;
        }
        Ok(config)
    }

    pub(super) async fn update_group(&self, config: GroupConfig) -> Outcome {
        names::check_group(&config.group_name)?;
        if config.retry_queue_nums > MAX_RETRY_QUEUES {
            return Err(Refused::invalid(format!(
                "retryQueueNums may be at most {MAX_RETRY_QUEUES}"
            )));
        }
        self.groups
            .change(|groups| put(groups, &config.group_name.clone(), config))
            .await?;
        Ok(Answer::success())
    }

    pub(super) async fn delete_group(&self, fields: &Fields<'_>) -> Outcome {
        let name: Arc<str> = fields.text("groupName")?.into();
        // 4.9's tools call it `removeOffset`.
        let cleans = fields
            .optional("cleanOffset")?
            .or(fields.optional("removeOffset")?);
        let doomed = Arc::clone(&name);
        self.groups
            .change(move |groups| {
                groups.remove(&doomed);
                Ok(())
            })
            .await?;
        if cleans == Some(true) {
            self.subscriptions.forget(&name);
            self.node
                .on_every_shard(move |shard| shard.offsets.remove(|group, _| *group == *name))
                .await;
            self.save_offsets().await?;
        }
        Ok(Answer::success())
    }
}
