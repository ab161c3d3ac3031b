use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::process::Process;
use crate::settings::Settings;
use crate::wait::{WAIT_TIMEOUT, wait_until};
use crate::{network, peers};

/// Apache RocketMQ's name server and broker. They listen on every interface, so they run in a
/// network namespace that has loopback alone; reach them through [`Stock::inside`].
///
/// Ask for [`Need::Stock`](crate::Need::Stock) first.
pub struct Stock {
    broker: Option<Process>,
    _name_server: Process,
    namespace: File,
    directory: TempDir,
}

impl Stock {
    /// Starts both, with their files in a new directory under `parent`, and with `extra` lines in
    /// `broker.conf`.
    pub fn start(parent: impl AsRef<Path>, extra: &[(&str, &str)]) -> Self {
        let mut stock = Self::start_name_server(parent);
        stock.start_broker(extra);
        stock
    }

    pub fn start_name_server(parent: impl AsRef<Path>) -> Self {
        Self::start_name_server_with(parent, &[])
    }

    /// `lines` go into the name server's file.
    pub fn start_name_server_with(parent: impl AsRef<Path>, lines: &[&str]) -> Self {
        let directory = crate::scratch(parent.as_ref(), "stock-");
        let mut command = Command::new("unshare");
        command
            .args([
                "--net",
                "sh",
                "-c",
                r#"ip link set lo up && exec "$0" namesrv "$@""#,
            ])
            .arg(peers::stock_script())
            .arg(directory.path())
            .arg("9876")
            .args(lines);
        let name_server = boot(command, &directory.path().join("namesrv.log"));
        let namespace = File::open(format!("/proc/{}/ns/net", name_server.pid()));
        Self {
            broker: None,
            _name_server: name_server,
            namespace: namespace.expect("cannot open the name server's network namespace"),
            directory,
        }
    }

    pub fn start_broker(&mut self, extra: &[(&str, &str)]) {
        let log = self.directory.path().join("logs/rocketmqlogs/namesrv.log");
        let registrations = || {
            let text = fs::read_to_string(&log).unwrap_or_default();
            let lines = text.lines();
            lines
                .filter(|it| it.contains("new broker registered") && it.contains(":10911"))
                .count()
        };
        let before = registrations();
        self.broker = Some(self.inside(|| self.boot_broker(self.directory(), extra)));
        // A broker that boots before its first connection is up registers only ten seconds later.
        wait_until("the broker to register with the name server", || {
            registrations() > before
        });
    }

    /// Starts a further broker, at home in the directory `name`. `extra` must give it its own ports.
    pub fn start_other_broker(&self, name: &str, extra: &[(&str, &str)]) -> Process {
        let home = self.directory().join(name);
        fs::create_dir(&home).expect("cannot make the broker's home");
        self.inside(|| self.boot_broker(&home, extra))
    }

    pub fn signal_broker(&self, signal: Signal) {
        let broker = self.broker.as_ref().expect("the broker was not started");
        let pid = Pid::from_raw(broker.pid() as i32).expect("a child has a pid");
        kill_process(pid, signal).expect("cannot signal the broker");
    }

    /// Waits for its end.
    pub fn stop_broker(&mut self, signal: Signal) {
        let mut broker = self.broker.take().expect("the broker was not started");
        broker.signal(signal);
        broker.wait(WAIT_TIMEOUT);
    }

    /// Unless `storePathRootDir` says otherwise, the store is `store` in here.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Valid only [`inside`](Self::inside).
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, 10911).into()
    }

    /// Valid only [`inside`](Self::inside).
    pub fn name_server(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, 9876).into()
    }

    /// Runs `work` on a thread in the namespace, as are the sockets and processes that it makes.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        network::inside(&self.namespace, work)
    }

    fn boot_broker(&self, home: &Path, extra: &[(&str, &str)]) -> Process {
        let mut settings = Settings::default();
        settings.set("namesrvAddr", self.name_server());
        settings.set("brokerIP1", "127.0.0.1");
        settings.set("brokerName", "broker-a");
        settings.set("mappedFileSizeCommitLog", 64 << 20);
        // A cold JVM on a busy machine would otherwise turn sends away as overdue.
        settings.set("brokerFastFailureEnable", false);
        settings.set("osPageCacheBusyTimeOutMills", 60_000);
        for (key, value) in extra {
            settings.set(key, value);
        }
        settings.write(&home.join("broker.conf"));
        let mut command = Command::new(peers::stock_script());
        command
            .arg("broker")
            .arg(home)
            .arg(home.join("broker.conf"));
        boot(command, &home.join("broker.log"))
    }
}

/// Apache RocketMQ's gRPC proxy, in front of whichever brokers a name server knows.
pub struct Proxy {
    _process: Process,
    _directory: TempDir,
}

impl Proxy {
    pub const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8081);

    /// It listens on every interface, so call this only in a network namespace. The `settings` are
    /// a JSON object.
    pub fn start(parent: impl AsRef<Path>, name_server: SocketAddr, settings: &Value) -> Self {
        let directory = crate::scratch(parent.as_ref(), "proxy-");
        let settings = settings.as_object().expect("the settings are an object");
        let mut command = Command::new(peers::stock_script());
        command
            .arg("proxy")
            .arg(directory.path())
            .arg(name_server.to_string())
            .args((settings.iter()).map(|(key, value)| format!("{key:?}: {value}")));
        Self {
            _process: boot(command, &directory.path().join("proxy.log")),
            _directory: directory,
        }
    }
}

fn boot(command: Command, log: &Path) -> Process {
    let mut process = Process::spawn(command, log);
    let up = process.prints("RocketMQ to boot", |line| {
        line.contains("boot success") || line.contains("startup successfully")
    });
    assert!(up, "RocketMQ ended before it had booted");
    process
}
