//! What a voter does unasked: it founds or rejoins the controller, and says what changes.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use tokio::time::sleep;

use super::client::Client;
use super::types::Node;
use super::voter::LocalVoter;

/// Peers are usually started together, so a newcomer looks for them often at first.
const FIRST_INTERVAL: Duration = Duration::from_millis(50);
const INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn keep_membership(voter: Rc<LocalVoter>) {
    let addresses = voter.settings.peers.iter().map(|peer| peer.address.clone());
    let client = Client::new(addresses.collect(), voter.dialer.clone());
    let (mut pause, mut reported) = (FIRST_INTERVAL, String::new());
    let votes = || voter.describe().voters.contains_key(&voter.id);
    loop {
        if voter.raft.is_leader() {
            // It is tried again in a moment, here or by the next leader.
            let _ = voter.finish_change().await;
        } else if !votes()
            && let Err(error) = join(&voter, &client).await
            // Just after a start, Raft has not yet said what its log holds.
            && !votes()
            && format!("{error:#}") != reported
        {
            reported = format!("{error:#}");
            tracing::warn!("this voter does not vote yet: {reported}");
        }
        sleep(pause).await;
        pause = INTERVAL.min(pause + FIRST_INTERVAL / 5);
    }
}

/// A controller is founded only if every listed voter says that it knows of none. A majority would
/// not do, since two emptied disks could then outvote the one that remembers.
async fn join(voter: &LocalVoter, client: &Client) -> anyhow::Result<()> {
    let settings = &voter.settings;
    let answers = join_all(
        settings
            .peers
            .iter()
            .map(|peer| client.describe(&peer.address)),
    )
    .await;
    if answers.iter().flatten().any(|its| its.founder.is_some()) {
        return client.rejoin(settings.own.clone()).await.map(drop);
    }
    let (keys, mut nodes) = (settings.keys, BTreeMap::new());
    for (peer, answer) in settings.peers.iter().zip(answers) {
        let its = answer
            .with_context(|| format!("all of {} must run for the first start", keys.peers))?;
        ensure!(
            (&its.own, &its.listed, &its.group) == (peer, &settings.peers, &settings.group),
            "the voter at {} is set up differently; give all the same {} and {}, and each its own {}",
            peer.address,
            keys.peers,
            keys.group,
            keys.own
        );
        nodes.insert(
            its.id,
            Node {
                peer: its.own,
                founder: voter.id,
            },
        );
    }
    ensure!(
        nodes.len() == settings.peers.len(),
        "two voters have copies of one directory; empty both"
    );
    // There is one founder, so that there is one first entry.
    if settings.peers.first() == Some(&settings.own) {
        voter.raft.initialize(nodes).await?;
    }
    Ok(())
}

pub(super) async fn report_changes(voter: Rc<LocalVoter>) {
    let (mut changes, mut reported) = (voter.raft.metrics(), None);
    loop {
        let (metrics, leader) = (voter.metrics(), voter.leader());
        match metrics.running_state {
            Ok(()) => {}
            Err(openraft::errors::Fatal::Stopped) => return,
            Err(cause) => {
                return tracing::error!(
                    "this voter has stopped: {cause}; repair the disk, and start it again"
                );
            }
        }
        let now = leader.map(|leader| (leader, metrics.current_term));
        if let Some((leader, term)) = now.as_ref().filter(|_| now != reported) {
            tracing::info!("voter {leader} leads the controller in term {term}");
            reported = now;
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}
