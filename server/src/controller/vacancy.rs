//! Brings Raft's election forward when the leading voter's process has ended.
//!
//! Raft waits about a second for a leader that may only be slow. With DLedger's keys the broker's
//! leader often ends with it, and its sends would wait that long too.

use std::rc::Rc;
use std::time::Duration;

use openraft::raft::TransferLeaderRequest;
use tokio::time::sleep;

use super::link::Link;
use super::voter::LocalVoter;

/// The other voters may notice a moment later. After these tries it is left to Raft's timers.
const TRIES: u32 = 10;
/// Each pause is this much longer than the last, so that distant voters can answer too.
const PAUSE_STEP: Duration = Duration::from_millis(5);

pub(super) async fn replace_ended_leaders(voter: Rc<LocalVoter>) {
    loop {
        voter.leader_connection.closed().await;
        let vote = voter.metrics().vote;
        let Some(leader) = voter.leader().filter(|_| !voter.raft.is_leader()) else {
            continue;
        };
        let link = Link::new(&leader.address, &voter.dialer);
        for tried in 0..TRIES {
            if voter.metrics().vote != vote || link.describe().await.is_ok() {
                break;
            }
            if tried == 0 {
                tracing::info!("the leading voter {leader} has gone, so the others elect at once");
            }
            // A handover to the leader itself only ends its lease here, and no read relies on that.
            let release = TransferLeaderRequest::new(vote, vote.leader_id.node_id, None);
            let _ = voter.raft.handle_transfer_leader(release).await;
            // A pre-vote fails while a majority hears the leader, so a lone doubt disturbs nobody.
            let _ = voter.raft.trigger().elect(true).await;
            sleep(PAUSE_STEP * (tried + 1)).await;
        }
    }
}
