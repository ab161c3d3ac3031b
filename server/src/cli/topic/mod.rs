//! `ullage topic`.

mod change;
mod report;

use super::cluster::NameServers;

const EXAMPLES: &str = "\
Examples:
  ullage topic create orders --queues 16    Make a topic
  ullage topic list                         See which there are
  ullage topic show orders                  See what each queue holds
  ullage topic update orders --queues 32    Give it more queues
  ullage topic update quotes --ttl 10m      Let consumers skip what is older
  ullage topic delete orders --yes          Delete it without being asked";

/// Create, inspect and delete topics
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Topic {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    name_servers: NameServers,
}

#[derive(clap::Subcommand)]
enum Action {
    Create(change::Create),
    Update(change::Update),
    List(report::List),
    Show(report::Show),
    Delete(change::Delete),
}

impl Topic {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let cluster = self.name_servers.connect().await?;
        match self.action {
            Action::Create(create) => create.run(&cluster).await,
            Action::Update(update) => update.run(&cluster).await,
            Action::List(list) => list.run(&cluster).await,
            Action::Show(show) => show.run(&cluster).await,
            Action::Delete(delete) => delete.run(&cluster).await,
        }
    }
}
