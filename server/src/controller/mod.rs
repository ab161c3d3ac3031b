//! The controller: a few voters that agree, through `openraft`, on the commands for each broker
//! name's [`ReplicaSet`](ullage_engine::replication::ReplicaSet).
//!
//! It knows nothing of who is alive, and no message passes through it. A voter runs inside a name
//! server or a broker, on a thread and a port of its own. Replicas and operators use a [`Client`].

mod client;
mod disk;
mod leader_connection;
mod link;
mod log;
mod machine;
mod membership;
mod messages;
mod network;
mod requests;
mod sets;
mod state;
mod tools;
mod types;
mod upkeep;
mod vacancy;
mod voter;

use std::rc::Rc;

use tokio::task::spawn_local;

pub(crate) use client::Client;
pub(crate) use messages::Description;
pub(crate) use tools::choose_successor;

use crate::config::VoterSettings;
use crate::dial::Dialer;
use crate::serving::entrance::Port;
use crate::serving::guards::Guards;
use crate::serving::listener::{Capacity, bind};
use crate::serving::thread::{ServerThread, listen};
use disk::Directory;
use voter::LocalVoter;

/// A voter that runs. Dropping this stops it.
pub(crate) type Voter = ServerThread;

/// Returns once the voter listens, which is before it has met the others.
pub(crate) fn start_voter(
    settings: &VoterSettings,
    guards: Guards,
    dialer: Dialer,
) -> anyhow::Result<Voter> {
    let socket = bind(settings.listen_address, settings.keys.peers)?;
    let address = settings.listen_address.ip();
    if !address.to_canonical().is_loopback() && guards.acl.is_none() {
        tracing::warn!(
            "voting on {address} with no ACL: any client that gets in can choose who leads a broker; \
             set authenticationEnabled=true, or let only replicas and voters reach that port"
        );
    }
    let (directory, settings) = (Directory::lock(settings)?, settings.clone());
    ServerThread::start("ullage-voter", async move |lifetime| {
        let voter = Rc::new(LocalVoter::open(settings, directory, guards, dialer).await?);
        listen(
            Rc::clone(&voter),
            vec![(socket, Port::Controller)],
            Capacity::default(),
        )?;
        spawn_local(upkeep::report_changes(Rc::clone(&voter)));
        spawn_local(upkeep::keep_membership(Rc::clone(&voter)));
        spawn_local(vacancy::replace_ended_leaders(Rc::clone(&voter)));
        lifetime.wait().await;
        voter.stop().await;
        Ok(())
    })
}
