use std::fmt::Display;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::Host;
use crate::confine::Confinement;
use crate::ports::Ports;
use crate::process::{Exit, Process};
use crate::settings::Settings;
use crate::wait::WAIT_TIMEOUT;

/// `ullage namesrv`, with a port and a directory that stay the same from one run to the next. It
/// is always denied io_uring, which it must not need.
pub struct NameServer {
    // This comes first, so that it has ended before its port and files are given up.
    process: Option<Process>,
    binary: PathBuf,
    settings: Settings,
    ports: Ports,
    directory: TempDir,
}

impl NameServer {
    /// Its files go in a new directory under `parent`, which is also its home.
    pub fn new(binary: impl Into<PathBuf>, parent: impl AsRef<Path>) -> Self {
        let server = Self {
            process: None,
            binary: binary.into(),
            settings: Settings::default(),
            ports: Ports::claim(),
            directory: crate::scratch(parent.as_ref(), "namesrv-"),
        };
        let port = server.address().port();
        server.with("listenPort", port)
    }

    pub fn with(mut self, key: &str, value: impl Display) -> Self {
        self.settings.set(key, value);
        self
    }

    pub fn on(mut self, host: &Host) -> Self {
        self.ports.host = Some(host.clone());
        self.with("bindAddress", host.ip)
    }

    /// Returns true once it is ready, and false if it ends first.
    pub fn try_start(&mut self) -> bool {
        self.settings.write(&self.directory().join("namesrv.conf"));
        let mut command = Command::new(&self.binary);
        command
            .args(["namesrv", "-c", "namesrv.conf"])
            .env("HOME", self.directory())
            .current_dir(self.directory());
        Confinement::NoIoUring.apply(&mut command, 0);
        let log = self.directory().join("namesrv.log");
        let process = self.ports.inside(|| Process::spawn(command, &log));
        let is_ready = |line: &str| line.starts_with("ready");
        (self.process.insert(process)).prints("the name server to be ready", is_ready)
    }

    #[track_caller]
    pub fn started(mut self) -> Self {
        assert!(
            self.try_start(),
            "the name server ended before it was ready"
        );
        self
    }

    /// Sends the signal, and waits for the end.
    pub fn stop(&mut self, signal: Signal) -> Exit {
        let process = self.process.as_mut().expect("it was never started");
        process.signal(signal);
        process.wait(WAIT_TIMEOUT)
    }

    /// Sets a key, sends SIGHUP, and returns what is logged of it.
    #[track_caller]
    pub fn reload_with(&mut self, key: &str, value: impl Display) -> String {
        self.settings.set(key, value);
        self.settings.write(&self.directory().join("namesrv.conf"));
        let process = self.process.as_mut().expect("it was never started");
        process.reload()
    }

    pub fn output(&self) -> String {
        self.process
            .as_ref()
            .expect("it was never started")
            .output()
    }

    pub fn address(&self) -> SocketAddr {
        self.ports.address(0)
    }

    pub fn voter_address(&self) -> SocketAddr {
        self.ports.address(1)
    }

    /// Nothing listens here unless a test asks for it.
    pub fn spare_address(&self) -> SocketAddr {
        self.ports.address(2)
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }
}
