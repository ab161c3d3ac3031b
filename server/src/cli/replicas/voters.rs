//! `ullage cluster add-voter` and `remove-voter`.

use anyhow::ensure;

use super::find::Found;
use crate::cli::output::{note, say};
use crate::config::Peer;

/// Let a further name server, or broker, vote
///
/// Start it first, with an empty directory and with the present voters and itself as its peers. A
/// voter that has only lost its disk needs no command: it takes its old place by itself.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage cluster add-voter n3-10.0.0.8:9878")]
pub(super) struct AddVoter {
    /// The new voter, as its list of peers has it
    #[arg(value_name = "ID-HOST:PORT", value_parser = Peer::parse)]
    peer: Peer,
}

/// Take a voter out, whether or not it runs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage cluster remove-voter n3")]
pub(super) struct RemoveVoter {
    /// Its id, such as n2
    id: String,
}

impl AddVoter {
    pub(super) async fn run(self, found: Found) -> anyhow::Result<()> {
        report(&found.only_controller()?.add_voter(self.peer).await?)
    }
}

impl RemoveVoter {
    pub(super) async fn run(self, found: Found) -> anyhow::Result<()> {
        let client = found.only_controller()?;
        let voters = client.overview().await?.leader.voters;
        ensure!(
            voters.values().any(|it| it.name == self.id),
            "there is no voter {:?}; `ullage cluster status` lists their ids",
            self.id
        );
        report(&client.remove_voter(&self.id).await?)
    }
}

fn report(voters: &[Peer]) -> anyhow::Result<()> {
    let listed = Vec::from_iter(voters.iter().map(Peer::to_string)).join(";");
    say(format!("the voters are now {listed}"))?;
    note(
        "Write that in each voter's list of peers, and their addresses in each controllerAddr. A broker finds the controller as long as one voter that it lists runs.",
    );
    Ok(())
}
