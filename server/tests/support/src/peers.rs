use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::process::Process;

/// A backstop: scenarios have deadlines of their own, which say what they were waiting for.
const RUN_LIMIT: Duration = Duration::from_secs(240);

/// An official RocketMQ client, driven by the scenario programs in `server/tests/peers`.
#[derive(Clone, Copy, Debug)]
pub enum Client {
    Java4,
    /// Java 4.9 with binary headers in place of JSON.
    Java4Binary,
    Java5,
    /// Java 5 with binary headers in place of JSON.
    Java5Binary,
    /// A Spring Boot application on rocketmq-spring-boot-starter.
    Spring,
    Go,
}

impl Client {
    /// Runs `scenarios` side by side in one process, and panics unless they all pass. The client's
    /// home is a new directory under `parent`, which is kept for its logs if a scenario fails.
    ///
    /// Ask for [`Need::Client`](crate::Need::Client) first.
    #[track_caller]
    pub fn run(self, name_server: SocketAddr, scenarios: &[&str], parent: impl AsRef<Path>) {
        let mut home = crate::scratch(parent.as_ref(), "client-");
        home.disable_cleanup(true);
        let mut command = self.command(home.path());
        command.arg(name_server.to_string()).args(scenarios);
        command
            .env("HOME", home.path())
            .env("STOCK", stock_script())
            .env("NAMESRV_ADDR", name_server.to_string());
        let mut process = Process::spawn(command, &home.path().join("scenarios.log"));
        let exit = process.wait(RUN_LIMIT);
        assert!(
            exit.status.success(),
            "the {self:?} client failed; its own logs are in {}/logs",
            home.path().display()
        );
        print!("{}", exit.output);
        home.disable_cleanup(false);
    }

    /// What `make peers` builds for this client.
    pub(crate) fn program(self) -> &'static str {
        match self {
            Self::Java4 | Self::Java4Binary => "java4.jar",
            Self::Java5 | Self::Java5Binary => "java5.jar",
            Self::Spring => "spring.jar",
            Self::Go => "go",
        }
    }

    fn command(self, home: &Path) -> Command {
        let program = built(self.program());
        let (jars, headers) = match self {
            Self::Java4 => ("client4", "JSON"),
            Self::Java4Binary => ("client4", "ROCKETMQ"),
            Self::Java5 => ("client5", "JSON"),
            Self::Java5Binary => ("client5", "ROCKETMQ"),
            Self::Spring => ("spring", "JSON"),
            Self::Go => return Command::new(program),
        };
        let mut command = Command::new("java");
        command
            .args([
                "-Xmx512m",
                "-XX:+UseSerialGC",
                "-XX:TieredStopAtLevel=1",
                "-XX:-UsePerfData",
            ])
            .arg("-Dfile.encoding=UTF-8")
            .arg("-Drocketmq.client.rebalance.lockInterval=1000")
            .arg("-Drocketmq.client.rebalance.minInterval=100")
            .arg(format!("-Drocketmq.serialize.type={headers}"))
            .arg(format!("-Duser.home={}", home.display()))
            .arg("-cp")
            .arg(format!(
                "{}:{}/{jars}/*",
                program.display(),
                built("jars").display()
            ))
            .arg(if matches!(self, Self::Spring) {
                "peers.SpringApp"
            } else {
                "peers.Main"
            });
        command
    }
}

pub(crate) fn built(path: &str) -> PathBuf {
    workspace().join("target/peers").join(path)
}

pub(crate) fn stock_script() -> PathBuf {
    workspace().join("server/tests/peers/stock")
}

fn workspace() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package
        .ancestors()
        .nth(3)
        .expect("the package is server/tests/support")
}
