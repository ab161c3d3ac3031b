//! `ullage store fetch-users`.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::Context;

use crate::cli::access::Access;
use crate::cli::output;
use crate::human::counted;
use crate::migration::UserCopy;

const EXAMPLE: &str = "\
Example:
  ULLAGE_SECRET_KEY=… ullage store fetch-users mq1:10911 users.json --access-key rocketmq";

/// Copy a running RocketMQ's users and policies into a file, for `import --users`
///
/// Sign as a super user. The file holds the passwords, and only its owner can read it.
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub(super) struct FetchUsers {
    /// The broker, and not its name server
    #[arg(value_name = "HOST:PORT")]
    broker: String,
    /// A new file
    #[arg(value_name = "FILE")]
    file: PathBuf,
    #[command(flatten)]
    access: Access,
}

impl FetchUsers {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let broker = self.access.dialer()?.connect(&self.broker).await?;
        let (copy, path) = (UserCopy::fetch(&broker).await?, &self.file);
        let mut options = std::fs::File::options();
        let file = options.write(true).create_new(true).mode(0o600).open(path);
        file.and_then(|mut file| file.write_all(&copy.to_bytes()).and(file.sync_all()))
            .with_context(|| format!("cannot write the new file {path:?}"))?;
        let count = counted(copy.to_users()?.len() as u64, "user");
        output::say(format!(
            "Copied {count} to {path:?}. Delete it after the import."
        ))?;
        Ok(())
    }
}
