//! `ullage completions` and `ullage man-pages`, both made from the definition of the commands.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, output};

const EXAMPLES: &str = "\
Examples:
  ullage completions bash > ~/.local/share/bash-completion/completions/ullage
  ullage completions fish > ~/.config/fish/completions/ullage.fish";

/// Print the script that completes these commands in a shell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Completions {
    /// The shell to write it for
    shell: Shell,
}

impl Completions {
    pub(super) fn run(self) -> anyhow::Result<()> {
        // Through a buffer, since the generator panics on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "ullage", &mut script);
        output::print(&String::from_utf8(script)?)
    }
}

/// Write a man page for each command
#[derive(clap::Args)]
pub(super) struct ManPages {
    /// Where to put them, such as ~/.local/share/man/man1
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

impl ManPages {
    pub(super) fn run(self) -> anyhow::Result<()> {
        fs::create_dir_all(&self.directory)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &self.directory))
            .with_context(|| format!("cannot write to {:?}", self.directory))
    }
}
