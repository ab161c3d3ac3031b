//! Expiry that an operator asks for, by either port.

use super::Retention;
use crate::admin::retention::{Deletion, Run};
use crate::audit::Requester;
use crate::error::RequestError;
use crate::human::counted;

impl Retention {
    pub(crate) async fn force_expiry(
        &self,
        run: Run,
        by: &Requester,
    ) -> Result<Deletion, RequestError> {
        if run.dry_run {
            return self.run(run).await;
        }
        // It is logged first, since it may delete files and then fail.
        by.has(match run.trust_clock {
            true => "forced expiry, and released what was held for the clock",
            false => "forced expiry",
        });
        let deletion = self.run(run).await?;
        let unread: u64 = deletion.losses.iter().map(|loss| loss.messages).sum();
        by.has(format_args!(
            "has had {} bytes of the log deleted, with {}",
            deletion.bytes,
            counted(unread, "unread message")
        ));
        Ok(deletion)
    }
}
