//! `ullage completions` and `ullage man-pages`, both made from the definition of the commands.

use std::path::PathBuf;
use std::{fs, io};

use anyhow::Context;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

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
#[command(after_help = "Example:\n  ullage man-pages ~/.local/share/man/man1")]
pub(super) struct ManPages {
    /// Where to put them
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

impl ManPages {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let mut command = Cli::command().disable_help_subcommand(true);
        command.build();
        fs::create_dir_all(&self.directory)
            .and_then(|()| self.write(&command))
            .with_context(|| format!("cannot write to {:?}", self.directory))
    }

    /// The command's page, and those of the commands under it.
    fn write(&self, command: &Command) -> io::Result<()> {
        let page = Man::new(command.clone().after_help(None::<&str>))
            .source(concat!("Ullage ", env!("CARGO_PKG_VERSION")))
            .manual("Ullage Manual");
        let mut text = Vec::new();
        page.render(&mut text)?;
        // The generator would run the examples together into one paragraph.
        if let Some(help) = command.get_after_help().map(ToString::to_string) {
            let mut examples = Roff::new();
            examples.control("SH", ["EXAMPLES"]).control("nf", []);
            for line in help.lines().filter(|line| !line.starts_with("Example")) {
                examples.text([roman(line.strip_prefix("  ").unwrap_or(line))]);
            }
            examples.control("fi", []).to_writer(&mut text)?;
        }
        fs::write(self.directory.join(page.get_filename()), text)?;
        let mut shown = command.get_subcommands().filter(|it| !it.is_hide_set());
        shown.try_for_each(|command| self.write(command))
    }
}
