//! One of the processes of `ullage cluster try`.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

use crate::cli::output::say;

const SETTINGS_FILE: &str = "ullage.conf";
/// A replica would go on forwarding its clients for half a minute, and a kill loses nothing.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Only so much of a log is read, from where this run's part begins.
const LOG_BYTES: u64 = 64 << 10;
const LINES_SHOWN: usize = 5;

pub(super) struct Child {
    pub(super) name: String,
    pub(super) address: String,
    command: &'static str,
    directory: PathBuf,
    log_start: u64,
    state: State,
}

enum State {
    Running(process::Child),
    Ended(Instant),
}

impl Child {
    pub(super) fn start(
        parent: &Path,
        name: String,
        command: &'static str,
        port: u16,
        settings: &str,
    ) -> anyhow::Result<Self> {
        let directory = parent.join(&name);
        fs::create_dir_all(&directory)
            .and_then(|()| fs::write(directory.join(SETTINGS_FILE), settings))
            .with_context(|| format!("cannot write in {directory:?}; give another --dir"))?;
        let mut child = Self {
            name,
            address: format!("127.0.0.1:{port}"),
            command,
            directory,
            log_start: 0,
            state: State::Ended(Instant::now()),
        };
        child.spawn()?;
        Ok(child)
    }

    pub(super) fn log(&self) -> PathBuf {
        self.directory.join("log")
    }

    pub(super) fn pid(&self) -> Option<u32> {
        match &self.state {
            State::Running(process) => Some(process.id()),
            State::Ended(_) => None,
        }
    }

    /// Fails if the process has ended.
    pub(super) fn is_ready(&mut self) -> anyhow::Result<bool> {
        if let State::Running(process) = &mut self.state
            && process.try_wait()?.is_none()
        {
            return Ok(self.output()?.lines().any(|line| line == "ready"));
        }
        self.fail()
    }

    /// Starts it again after `delay` if a signal has ended it, and fails if it gave up by itself.
    pub(super) fn keep_running(&mut self, delay: Duration) -> anyhow::Result<()> {
        match &mut self.state {
            State::Running(process) => match process.try_wait()? {
                None => Ok(()),
                Some(status) if status.code().is_some_and(|code| code != 0) => self.fail(),
                Some(_) => {
                    self.state = State::Ended(Instant::now());
                    say(format!(
                        "{} has ended, and starts again in {delay:?}",
                        self.name
                    ))
                }
            },
            State::Ended(at) if at.elapsed() < delay => Ok(()),
            State::Ended(_) => {
                let pid = self.spawn()?;
                say(format!("{} runs again, as process {pid}", self.name))
            }
        }
    }

    pub(super) async fn stop(&mut self) {
        let State::Running(process) = &mut self.state else {
            return;
        };
        let (pid, deadline) = (Pid::from_child(process), Instant::now() + STOP_TIMEOUT);
        // Once a child has been waited for, its id may be another process's.
        if matches!(process.try_wait(), Ok(None)) {
            let _ = kill_process(pid, Signal::TERM);
        }
        while matches!(process.try_wait(), Ok(None)) {
            if Instant::now() > deadline {
                let _ = process.kill();
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn spawn(&mut self) -> anyhow::Result<u32> {
        let failed = format!("cannot start {} in {:?}", self.name, self.directory);
        let log = File::options().create(true).append(true).open(self.log());
        let log = log.with_context(|| failed.clone())?;
        self.log_start = log.metadata()?.len();
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args([self.command, "-c", SETTINGS_FILE])
            .current_dir(&self.directory)
            .env_remove("NOTIFY_SOCKET")
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            // Ctrl-C then reaches only the parent, which stops its children in order.
            .process_group(0);
        // Those would beat each child's own file, and give all the same ports and store.
        for (name, _) in std::env::vars_os().filter(|(name, _)| crate::config::is_setting(name)) {
            command.env_remove(name);
        }
        end_with_parent(&mut command);
        let process = command.spawn().context(failed)?;
        let pid = process.id();
        self.state = State::Running(process);
        Ok(pid)
    }

    fn output(&self) -> io::Result<String> {
        let (mut log, mut bytes) = (File::open(self.log())?, Vec::new());
        log.seek(SeekFrom::Start(self.log_start))?;
        log.take(LOG_BYTES).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn fail<T>(&self) -> anyhow::Result<T> {
        let output = self.output()?;
        let last = output
            .lines()
            .skip(output.lines().count().saturating_sub(LINES_SHOWN));
        bail!(
            "{} has ended; if a port is taken or the disk is unfit, give another --port or --dir. {:?} says:\n{}",
            self.name,
            self.log(),
            Vec::from_iter(last).join("\n")
        )
    }
}

#[allow(unsafe_code)]
fn end_with_parent(command: &mut Command) {
    let ask = || set_parent_process_death_signal(Some(Signal::TERM)).map_err(io::Error::from);
    // SAFETY: Between fork and exec only async-signal-safe work is allowed. `ask` makes one
    // system call, and neither allocates nor locks.
    unsafe { command.pre_exec(ask) };
}
