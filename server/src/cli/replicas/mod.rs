//! `ullage cluster`.

mod change;
mod child;
mod find;
mod status;
mod takeover;
mod trial;
mod voters;

use super::cluster::NameServers;
use find::Found;

const EXAMPLES: &str = "\
Examples:
  ullage cluster try                          Run a replicated cluster on this machine
  ullage cluster status                       See who leads, and how far behind the others are
  ullage cluster switch --to 10.0.0.6:10911   Hand the lead to that replica
  ullage cluster remove 10.0.0.5:10911        Forget a replica that is gone for good
  ullage cluster add-voter n3-10.0.0.8:9878   Let a further name server vote
  ullage cluster takeover                     Take the place of a stopped RocketMQ master";

/// See and change who leads each broker, and who votes
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Replicas {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    name_servers: NameServers,
    /// The controller's voters, separated by ';'; without it, the name server and the brokers say
    #[arg(
        long,
        global = true,
        env = "ULLAGE_CONTROLLER",
        value_name = "HOST:PORT",
        display_order = 101
    )]
    controller: Option<String>,
}

#[derive(clap::Subcommand)]
enum Action {
    Status(status::Status),
    Switch(change::Switch),
    Remove(change::Remove),
    AddVoter(voters::AddVoter),
    RemoveVoter(voters::RemoveVoter),
    Takeover(takeover::Takeover),
    Try(trial::Try),
}

impl Replicas {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let find = Found::find(&self.name_servers, self.controller.as_deref());
        match self.action {
            Action::Status(status) => status.run(find.await?).await,
            Action::Switch(switch) => switch.run(find.await?).await,
            Action::Remove(remove) => remove.run(find.await?).await,
            Action::AddVoter(add) => add.run(find.await?).await,
            Action::RemoveVoter(remove) => remove.run(find.await?).await,
            Action::Takeover(takeover) => takeover.run(),
            Action::Try(trial) => trial.run().await,
        }
    }
}
