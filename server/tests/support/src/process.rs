use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use rustix::process::{Pid, Signal};

use crate::wait::{wait_until, wait_within};

const LINES_SHOWN: usize = 100;

/// How a process ended, and all that it printed.
#[derive(Debug)]
pub struct Exit {
    pub status: ExitStatus,
    pub output: String,
}

/// A child that does not outlive its guard, nor the test process if that is killed.
pub struct Process {
    child: Child,
    log: PathBuf,
    _release_parent: mpsc::Sender<()>,
}

impl Process {
    /// Starts `command` with its stdout and stderr in the file `log`.
    pub fn spawn(command: Command, log: &Path) -> Self {
        Self::spawn_with_input(command, Stdio::null(), log)
    }

    pub(crate) fn spawn_with_input(mut command: Command, input: Stdio, log: &Path) -> Self {
        let file = File::create(log).expect("cannot create the log");
        let copy = file
            .try_clone()
            .expect("cannot duplicate the log's descriptor");
        command.stdin(input).stdout(file).stderr(copy);
        die_with_parent(&mut command);

        // The kernel takes the spawning thread for the parent. The caller's thread might end
        // before the guard does, so each child gets a thread of its own.
        let program = command.get_program().to_owned();
        let (send_child, child) = mpsc::channel();
        let (_release_parent, released) = mpsc::channel();
        thread::spawn(move || {
            send_child
                .send(command.spawn())
                .expect("the caller is waiting");
            let _ = released.recv();
        });
        let child = child.recv().expect("the spawning thread answers");
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot run {program:?}: {error}")),
            log: log.to_owned(),
            _release_parent,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("cannot ask after the child")
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once a child has been waited for, its pid may be someone else's.
        assert_eq!(self.status(), None, "the process had already ended");
        rustix::process::kill_process(Pid::from_child(&self.child), signal)
            .expect("cannot signal the child");
    }

    /// Sends a server SIGHUP, and returns what it has logged by the end of its reload.
    #[track_caller]
    pub(crate) fn reload(&mut self) -> String {
        let before = self.output().len();
        self.signal(Signal::HUP);
        wait_until("the reload", || {
            assert_eq!(self.status(), None, "SIGHUP has ended the process");
            let logged = self.output().split_off(before);
            logged.contains("SIGHUP: reloaded") || logged.contains("SIGHUP: keeping")
        });
        self.output().split_off(before)
    }

    /// Waits for a line of output that passes `wanted`; false if the process ends without one.
    pub fn prints(&mut self, what: &str, wanted: impl Fn(&str) -> bool) -> bool {
        let mut printed = false;
        wait_until(what, || {
            let ended = self.status().is_some();
            printed = self.output().lines().any(&wanted);
            printed || ended
        });
        printed
    }

    pub(crate) fn wait(&mut self, limit: Duration) -> Exit {
        wait_within(limit, "the process to end", || self.status().is_some());
        Exit {
            status: self.status().expect("it has ended"),
            output: self.output(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let earlier = self.child.try_wait().ok().flatten();
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let state = earlier.map_or("was running".to_owned(), |status| status.to_string());
            let output = self.output();
            let skipped = output.lines().count().saturating_sub(LINES_SHOWN);
            eprintln!("---- {} ({state})", self.log.display());
            output
                .lines()
                .skip(skipped)
                .for_each(|line| eprintln!("{line}"));
        }
    }
}

#[allow(unsafe_code)]
fn die_with_parent(command: &mut Command) {
    let ask = || {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
            .map_err(io::Error::from)
    };
    // SAFETY: Between fork and exec only async-signal-safe work is allowed. `ask` makes one
    // system call, and neither allocates nor locks.
    unsafe { command.pre_exec(ask) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_outlives_the_thread_that_started_it_but_not_its_guard() {
        let directory = tempfile::tempdir().unwrap();
        let log = directory.path().join("log");
        let mut command = Command::new("sh");
        command.args(["-c", "sleep 0.1; echo alive >&2; exec sleep 60"]);
        let mut process = thread::spawn(move || Process::spawn(command, &log))
            .join()
            .unwrap();
        assert!(process.prints("a sign of life", |line| line == "alive"));

        let entry = PathBuf::from(format!("/proc/{}", process.pid()));
        assert!(entry.exists());
        drop(process);
        assert!(!entry.exists());
    }
}
