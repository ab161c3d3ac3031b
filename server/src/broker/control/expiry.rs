//! Expiry that an operator asks for, by either port.

use super::Control;
use crate::admin::retention::{Deletion, Run};
use crate::broker::audit::Requester;
use crate::broker::refused::Refused;
use crate::human::counted;

impl Control {
    pub(in crate::broker) async fn force_expiry(
        &self,
        run: Run,
        by: &Requester,
    ) -> Result<Deletion, Refused> {
        if run.dry_run {
            return self.retention_run(run).await;
        }
        // It is logged first, since it may delete files and then fail.
        by.has(match run.trust_clock {
            true => "forced expiry, and released what was held for the clock",
            false => "forced expiry",
        });
        let deletion = self.retention_run(run).await?;
        let unread: u64 = deletion.losses.iter().map(|loss| loss.messages).sum();
        by.has(format_args!(
            "has had {} bytes of the log deleted, with {}",
            deletion.bytes,
            counted(unread, "unread message")
        ));
        Ok(deletion)
    }
}
