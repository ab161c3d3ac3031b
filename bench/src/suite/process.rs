//! Runs other programs, and scenarios of this one.

use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::report::Report;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A child that is killed when it is dropped. Stores are thrown away, so none needs a clean stop.
pub(super) struct Process {
    pub child: Child,
    /// A process that ends with this one, as RocketMQ's name server does with its broker.
    pub companion: Option<Box<Process>>,
}

impl Process {
    pub(super) fn spawn(command: &mut Command) -> Result<Self> {
        let child = command.spawn().with_context(|| cannot_run(command))?;
        Ok(Self {
            child,
            companion: None,
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The `words` are split at spaces, so paths and users' text are added as arguments afterwards.
pub(super) fn command(words: &str) -> Command {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).stdin(Stdio::null());
    command
}

/// What a program prints. It must succeed.
pub(super) fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| cannot_run(command))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        complaint.trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// What a scenario found, whether or not it passed.
pub(super) fn report(scenario: &mut Command) -> Result<Report> {
    let output = scenario.output().with_context(|| cannot_run(scenario))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let report = serde_json::from_slice(&output.stdout).ok();
    report.with_context(|| format!("{scenario:?} failed: {}", complaint.trim()))
}

/// What a scenario found, provided that it passed with nothing refused.
pub(super) fn measure(scenario: &mut Command) -> Result<Report> {
    let report = report(scenario)?;
    ensure_accepted(&report)?;
    report.ensure_passed()?;
    Ok(report)
}

pub(super) fn ensure_accepted(report: &Report) -> Result<()> {
    let refusals = &report.results.refusals;
    ensure!(
        refusals.is_empty(),
        "the broker refused {}, so the figures of `{}` would mean nothing",
        refusals[0],
        report.title()
    );
    Ok(())
}

pub(super) fn wait_until(
    what: &str,
    limit: Duration,
    mut holds: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let deadline = Instant::now() + limit;
    while !holds()? {
        ensure!(Instant::now() < deadline, "waited {limit:?} for {what}");
        thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

fn cannot_run(command: &Command) -> String {
    format!("cannot run {:?}; is it installed?", command.get_program())
}
