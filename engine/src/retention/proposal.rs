//! Works out who loses what with a decision, and cuts it short where that is forbidden.

use std::collections::BTreeMap;

use super::{Decision, Early, Inquiry, LogContents, Loss, Obstacle, Ranges, Reason, Rules};
use crate::FileStart;
use crate::deferred::records::is_carried_forward;

/// This is a decision, with what follows from it.
#[derive(Default)]
pub struct Proposal {
    pub decision: Decision,
    pub ranges: Ranges,
    pub losses: Vec<Loss>,
}

impl<C: LogContents> Inquiry<'_, C> {
    /// Asks afresh who reads what: a group may have joined or gone back since the decision.
    pub async fn propose(
        &self,
        rules: &Rules,
        mut decision: Decision,
    ) -> Result<Proposal, C::Error> {
        let (mut ranges, mut losses) = (Vec::new(), Vec::new());
        while !decision.retire.is_empty() {
            ranges = self.contents.ranges(&decision.files()).await?;
            let audience = self.contents.audience().await;
            let mut by_file = BTreeMap::<FileStart, Vec<_>>::new();
            for (file, queue, range) in &ranges {
                if !is_carried_forward(&queue.topic) && !audience.is_disposable(&queue.topic) {
                    by_file.entry(*file).or_default().push((queue, range));
                }
            }
            let forbidden = decision.retire.iter().enumerate().find_map(|(at, going)| {
                let must_be_read =
                    going.reason == Reason::DiskPressure && rules.early == Early::Read;
                for &(queue, range) in by_file.get(&going.file.start)? {
                    let lost = audience.unread(queue, range, going.reason, going.time);
                    if let Some(loss) = lost.first().filter(|_| rules.retain_unconsumed) {
                        let who = match &loss.group {
                            Some(group) => format!("group {}", group.escape_debug()),
                            None => "its first group".to_owned(),
                        };
                        return Some((at, Obstacle::Unread(format!("{who} on {queue}"))));
                    }
                    if let Some(holder) = audience.holder(queue, range.end).filter(|_| must_be_read)
                    {
                        self.note_held(going.file.start, queue, range.end);
                        return Some((at, Obstacle::Held(holder)));
                    }
                    losses.extend(lost);
                }
                None
            });
            let Some((at, obstacle)) = forbidden else {
                break;
            };
            // A file takes along what earlier files hold of its queues, so the rest is judged again.
            decision.retire.truncate(at);
            (decision.obstacle, decision.seal_open_files) = (Some(obstacle), false);
            (ranges, losses) = (Vec::new(), Vec::new());
        }
        Ok(Proposal {
            decision,
            ranges,
            losses: Loss::merged(losses),
        })
    }
}
