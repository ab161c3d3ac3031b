use std::fmt::Display;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::Host;
use crate::confine::Confinement;
use crate::ports::Ports;
use crate::process::{Exit, Process};
use crate::settings::Settings;
use crate::wait::WAIT_TIMEOUT;

/// An admin port that is not on loopback needs a token.
const HOST_TOKEN: &str = "the-token-of-a-test-host";

/// `ullage serve` on loopback, with two shards, and with ports and a store that stay the same
/// from one run to the next.
///
/// ```text
/// let mut broker = broker!().with("flushDiskType", "ASYNC_FLUSH").started();
/// broker.kill();
/// broker.set("shards", 3).start();
/// ```
pub struct Broker {
    // First, so that it has ended before its ports and files are given up.
    process: Option<Process>,
    binary: PathBuf,
    settings: Settings,
    confinement: Option<Confinement>,
    variables: Vec<(String, String)>,
    ports: Ports,
    directory: TempDir,
}

impl Broker {
    /// Not yet started. Its files go in a new directory under `parent`.
    /// To put the store elsewhere, set `storePathRootDir`.
    pub fn new(binary: impl Into<PathBuf>, parent: impl AsRef<Path>) -> Self {
        let broker = Self {
            process: None,
            binary: binary.into(),
            settings: Settings::default(),
            confinement: None,
            variables: Vec::new(),
            ports: Ports::claim(),
            directory: crate::scratch(parent.as_ref(), "broker-"),
        };
        let store = broker.directory().join("store");
        let (port, name_server_port) = (broker.address().port(), broker.name_server().port());
        let (admin_address, grpc_port) = (broker.admin_address(), broker.grpc_address().port());
        broker
            .with("grpcServerPort", grpc_port)
            .with("adminListenAddress", admin_address)
            .with("brokerIP1", "127.0.0.1")
            .with("bindAddress", "127.0.0.1")
            .with("listenPort", port)
            .with("namesrvListenPort", name_server_port)
            .with("storePathRootDir", store.display())
            .with("shards", 2)
    }

    pub fn with(mut self, key: &str, value: impl Display) -> Self {
        self.set(key, value);
        self
    }

    pub fn on(mut self, host: &Host) -> Self {
        self.ports.host = Some(host.clone());
        let admin_address = self.admin_address();
        self.with("brokerIP1", host.ip)
            .with("bindAddress", host.ip)
            .with("adminListenAddress", admin_address)
            .with("adminToken", HOST_TOKEN)
    }

    /// Confines every later start.
    pub fn confined(mut self, confinement: Confinement) -> Self {
        if let Confinement::User { .. } = confinement {
            // That user may be barred from the directories above, so every path is made relative.
            std::fs::hard_link(&self.binary, self.directory().join("ullage"))
                .and_then(|()| std::os::unix::fs::chown(self.directory(), Some(self.user()), None))
                .expect("cannot give the directory to the broker's user");
            self.binary = "./ullage".into();
            self.set("storePathRootDir", "store");
        }
        self.confinement = Some(confinement);
        self
    }

    #[track_caller]
    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    /// Changes a line of `broker.conf` for the next start.
    pub fn set(&mut self, key: &str, value: impl Display) -> &mut Self {
        self.settings.set(key, value);
        self
    }

    /// Removes a line of `broker.conf` for the next start.
    pub fn unset(&mut self, key: &str) -> &mut Self {
        self.settings.unset(key);
        self
    }

    /// Starts the broker, and waits until it says that it is ready.
    #[track_caller]
    pub fn start(&mut self) {
        assert!(self.try_start(), "the broker ended before it was ready");
    }

    /// Starts a broker that must refuse to run.
    #[track_caller]
    pub fn start_fails(&mut self) -> Exit {
        assert!(
            !self.try_start(),
            "the broker started, and should have refused"
        );
        let exit = self.wait();
        assert!(
            !exit.status.success(),
            "the broker refused with exit code 0"
        );
        exit
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait();
    }

    /// Sends SIGTERM, and waits for the end.
    pub fn terminate(&mut self) -> Exit {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Sets an environment variable for the next starts.
    pub fn set_variable(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.variables.push((name.to_owned(), value.to_string()));
        self
    }

    /// Stops the broker cleanly, and starts it with the settings as they are now.
    #[track_caller]
    pub fn restart(&mut self) {
        let status = self.terminate().status;
        assert!(status.success(), "SIGTERM ended the broker with {status}");
        self.start();
    }

    /// Writes the settings as they are now, sends SIGHUP, and returns what is logged of it.
    #[track_caller]
    pub fn reload(&mut self) -> String {
        self.settings.write(&self.directory().join("broker.conf"));
        self.process_mut().reload()
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process_mut().signal(signal);
    }

    /// Waits for the broker to end.
    pub fn wait(&mut self) -> Exit {
        self.process_mut().wait(WAIT_TIMEOUT)
    }

    pub fn is_running(&mut self) -> bool {
        self.process
            .as_mut()
            .is_some_and(|process| process.status().is_none())
    }

    pub fn pid(&self) -> u32 {
        self.process().pid()
    }

    /// What the latest run has printed so far, on stdout and stderr.
    pub fn output(&self) -> String {
        self.process().output()
    }

    /// `ullage` with these words, aimed at this broker and run in its directory, under its seccomp
    /// filter if it has one.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command
            .args(words.split(' '))
            .env("NAMESRV_ADDR", self.name_server().to_string())
            .env("ULLAGE_ADMIN", self.admin_address().to_string())
            .envs(
                self.ports
                    .host
                    .iter()
                    .map(|_| ("ULLAGE_ADMIN_TOKEN", HOST_TOKEN)),
            )
            .current_dir(self.directory());
        if let Some(filter @ (Confinement::NoIoUring | Confinement::BasicFileSystem)) =
            self.confinement
        {
            filter.apply(&mut command, self.user());
        }
        command
    }

    /// Runs [`command`](Self::command).
    #[track_caller]
    pub fn cli(&self, words: &str) -> crate::Ran {
        crate::run(&mut self.command(words))
    }

    /// Returns the status and the body of an answer from the admin port, if one comes.
    pub fn get(&self, path: &str) -> Option<(u16, String)> {
        self.get_within(path, WAIT_TIMEOUT)
    }

    /// Returns its part among its replicas, unless it is down, paused or between two roles.
    pub fn replication(&self) -> Option<serde_json::Value> {
        let (_, body) = self.get_within("/v1/replication", Duration::from_secs(2))?;
        serde_json::from_str(&body).ok()
    }

    fn get_within(&self, path: &str, limit: Duration) -> Option<(u16, String)> {
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(limit));
        let url = format!("http://{}{path}", self.admin_address());
        let mut request = ureq::Agent::from(config.build()).get(url);
        if self.ports.host.is_some() {
            request = request.header("Authorization", format!("Bearer {HOST_TOKEN}"));
        }
        let mut answer = request.call().ok()?;
        Some((
            answer.status().as_u16(),
            answer.body_mut().read_to_string().ok()?,
        ))
    }

    pub fn vip_address(&self) -> SocketAddr {
        self.ports.address(0)
    }

    /// Nothing listens here unless a test asks for it.
    pub fn spare_address(&self) -> SocketAddr {
        self.ports.address(1)
    }

    pub fn address(&self) -> SocketAddr {
        self.ports.address(2)
    }

    pub fn name_server(&self) -> SocketAddr {
        self.ports.address(4)
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.ports.address(5)
    }

    pub fn voter_address(&self) -> SocketAddr {
        self.ports.address(6)
    }

    pub fn grpc_address(&self) -> SocketAddr {
        self.ports.address(7)
    }

    /// The broker's working directory, which is removed with this guard.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn store(&self) -> PathBuf {
        self.directory()
            .join(self.settings.get("storePathRootDir").unwrap_or("store"))
    }

    /// Starts a broker that may refuse: true once it is ready, false if it ends first.
    #[track_caller]
    pub fn try_start(&mut self) -> bool {
        assert!(!self.is_running(), "the broker is already running");
        self.settings.write(&self.directory().join("broker.conf"));
        let mut command = Command::new(&self.binary);
        command
            .args(["serve", "-c", "broker.conf"])
            .env_remove("NAMESRV_ADDR")
            .envs(self.variables.iter().cloned())
            .current_dir(self.directory());
        if let Some(confinement) = self.confinement {
            confinement.apply(&mut command, self.user());
        }
        let log = self.directory().join("ullage.log");
        let process = self.ports.inside(|| Process::spawn(command, &log));
        self.process
            .insert(process)
            .prints("the broker to be ready", |line| line.starts_with("ready"))
    }

    /// Locked memory is counted by user, so each broker has its own. No other has this port.
    fn user(&self) -> u32 {
        self.address().port().into()
    }

    fn process(&self) -> &Process {
        self.process.as_ref().expect("the broker was never started")
    }

    fn process_mut(&mut self) -> &mut Process {
        self.process.as_mut().expect("the broker was never started")
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// The shell takes `serve` for the name of a script, and `$2` is then the configuration.
    const STAND_IN: &str = r#"
        cat "$2"
        grep -q refuse "$2" && exit 3
        trap 'exit 0' TERM
        echo ready
        while :; do sleep 0.01; done"#;

    #[test]
    fn each_start_sees_the_current_settings_and_the_same_ports() {
        let mut broker = Broker::new("sh", std::env::temp_dir());
        fs::write(broker.directory().join("serve"), STAND_IN).unwrap();
        let port = format!("listenPort={}\n", broker.address().port());
        broker.start();
        assert!(broker.output().contains(&port) && broker.output().contains("shards=2"));

        broker.set("shards", 3).restart();
        assert!(broker.output().contains(&port) && broker.output().contains("shards=3"));
        broker.kill();
        assert!(!broker.is_running());

        assert_eq!(
            broker.set("refuse", true).start_fails().status.code(),
            Some(3)
        );
        broker.unset("refuse").start();
        assert!(broker.terminate().status.success());
    }
}
