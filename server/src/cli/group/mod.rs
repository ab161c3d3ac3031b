//! `ullage group`.

mod delete;
mod report;
mod reset;
mod update;

pub(super) use report::progress;

use super::cluster::NameServers;

const EXAMPLES: &str = "\
Examples:
  ullage group list                             See which there are
  ullage group show billing                     See how far one has read
  ullage group reset billing orders --to 2h     Have it read the last two hours again
  ullage group reset billing orders --to end    Have it skip its backlog
  ullage group update billing --ordered true    Have it get FIFO messages in order
  ullage group delete billing                   Forget a group that is no longer used";

/// Inspect, set up and delete consumer groups, and move their offsets
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Group {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    name_servers: NameServers,
}

#[derive(clap::Subcommand)]
enum Action {
    List(report::List),
    Show(report::Show),
    Update(update::Update),
    Reset(reset::Reset),
    Delete(delete::Delete),
}

impl Group {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let cluster = self.name_servers.connect().await?;
        match self.action {
            Action::List(list) => list.run(&cluster).await,
            Action::Show(show) => show.run(&cluster).await,
            Action::Update(update) => update.run(&cluster).await,
            Action::Reset(reset) => reset.run(&cluster).await,
            Action::Delete(delete) => delete.run(&cluster).await,
        }
    }
}
