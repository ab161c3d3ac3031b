//! RocketMQ's admin tool. Ask for [`Need::Mqadmin`](crate::Need::Mqadmin) first.

use std::io::{self, PipeWriter, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use crate::peers::stock_script;
use crate::process::Process;
use crate::wait::wait_until;

const PROMPT: &str = "\n>>> next\n";

/// One JVM that runs commands as they are given.
pub struct Mqadmin {
    process: Process,
    input: PipeWriter,
    commands_run: usize,
}

impl Mqadmin {
    /// `program` is `mqadmin` or `mqadmin4`. It works in `home`.
    pub fn start(program: &str, home: &Path, name_server: SocketAddr) -> Self {
        let mut command = Command::new(stock_script());
        command.arg(program).arg(home).arg(name_server.to_string());
        command.arg("--each").current_dir(home);
        // RocksDB would leave its library in /tmp.
        command.env("ROCKSDB_SHAREDLIB_DIR", home);
        let (reader, input) = io::pipe().expect("cannot make a pipe");
        Self {
            process: Process::spawn_with_input(command, reader.into(), &home.join("mqadmin.log")),
            input,
            commands_run: 0,
        }
    }

    /// Returns what the command printed. The tool reports a failure in no other way.
    #[track_caller]
    pub fn run(&mut self, command: &str) -> String {
        writeln!(self.input, "{command}").expect("mqadmin has ended");
        self.commands_run += 1;
        let mut printed = None;
        wait_until(command, || {
            assert_eq!(self.process.status(), None, "mqadmin has ended");
            let output = self.process.output();
            let mut sections = output.split(PROMPT).skip(self.commands_run);
            printed = (sections.next().zip(sections.next())).map(|(it, _)| it.to_owned());
            printed.is_some()
        });
        printed.expect("it was awaited")
    }
}

/// Runs commands that must all succeed, and returns what each printed, [`single_spaced`].
#[track_caller]
pub fn mqadmin(
    program: &str,
    home: &Path,
    name_server: SocketAddr,
    commands: &[&str],
) -> Vec<String> {
    let mut tool = Mqadmin::start(program, home, name_server);
    let printed = Vec::from_iter(commands.iter().map(|it| single_spaced(&tool.run(it))));
    let output = tool.process.output();
    assert!(!output.contains("Exception"), "{output}");
    printed
}

pub fn single_spaced(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}
