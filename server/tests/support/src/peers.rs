use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use crate::process::Process;

/// A backstop: scenarios have deadlines of their own, which say what they were waiting for.
const RUN_LIMIT: Duration = Duration::from_secs(240);

/// A RocketMQ client, driven by the scenario programs in `server/tests/peers`.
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
    /// Apache's C++ client, through PyPI's `rocketmq`.
    Python,
    /// This and those below speak gRPC. They take its address in place of a name server's.
    GrpcJava,
    GrpcJava50,
    GrpcSpring,
    /// It opens a socket to a public address to learn its own, so run it in a network namespace.
    GrpcPython,
    GrpcNode,
}

impl Client {
    /// Runs `scenarios` side by side, and panics unless they all pass.
    #[track_caller]
    pub fn run(self, name_server: SocketAddr, scenarios: &[&str], parent: impl AsRef<Path>) {
        self.start(name_server, scenarios, parent, &[]).finish();
    }

    /// The client's home is a new directory under `parent`, which is kept for its logs if the test
    /// fails. `environment` is described in docs/testing.md.
    ///
    /// Ask for [`Need::Client`](crate::Need::Client) first.
    pub fn start(
        self,
        name_server: SocketAddr,
        scenarios: &[&str],
        parent: impl AsRef<Path>,
        environment: &[(&str, &str)],
    ) -> Running {
        let home = crate::scratch(parent.as_ref(), "client-");
        let mut command = self.command(home.path());
        command.arg(name_server.to_string()).args(scenarios);
        command
            .envs(environment.iter().copied())
            .env("HOME", home.path())
            .env("STOCK", stock_script())
            .env("NAMESRV_ADDR", name_server.to_string());
        Running {
            process: Process::spawn(command, &home.path().join("scenarios.log")),
            home,
        }
    }

    /// What `make peers` builds for this client.
    pub(crate) fn program(self) -> &'static str {
        match self {
            Self::Java4 | Self::Java4Binary => "java4.jar",
            Self::Java5 | Self::Java5Binary => "java5.jar",
            Self::Spring => "spring.jar",
            Self::Go => "go",
            Self::Python => "python/installed",
            Self::GrpcJava => "grpc.jar",
            Self::GrpcJava50 => "grpc50.jar",
            Self::GrpcSpring => "grpc-spring.jar",
            Self::GrpcPython => "python-grpc/installed",
            Self::GrpcNode => "node/main.js",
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
            Self::GrpcJava => ("grpc", "JSON"),
            Self::GrpcJava50 => ("grpc50", "JSON"),
            Self::GrpcSpring => ("grpc-spring", "JSON"),
            Self::GrpcPython => {
                let mut command = python_with_grpc_sdk();
                let sources = workspace().join("server/tests/peers/python");
                command.env("PYTHONPATH", sources).args(["-m", "grpc_sdk"]);
                return command;
            }
            Self::GrpcNode => {
                let mut command = Command::new("node");
                command.arg(program);
                return command;
            }
            Self::Go => return Command::new(program),
            Self::Python => {
                let mut command = Command::new(built("python/bin/python"));
                let main = workspace().join("server/tests/peers/python/main.py");
                command.arg("-B").arg(main);
                return command;
            }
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
            .arg(if matches!(self, Self::Spring | Self::GrpcSpring) {
                "peers.SpringApp"
            } else {
                "peers.Main"
            });
        command
    }
}

/// A client that is at its scenarios. It is killed when this is dropped.
pub struct Running {
    process: Process,
    home: TempDir,
}

impl Running {
    /// Waits until it prints this line.
    #[track_caller]
    pub fn reaches(&mut self, step: &str) {
        let is_reached = self.process.prints(step, |line| line == step);
        assert!(is_reached, "the client ended before {step:?}");
    }

    #[track_caller]
    pub fn finish(mut self) {
        let exit = self.process.wait(RUN_LIMIT);
        assert!(exit.status.success(), "the client failed");
        print!("{}", exit.output);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.home.disable_cleanup(true);
            eprintln!(
                "the client's own logs are in {}/logs",
                self.home.path().display()
            );
        }
    }
}

/// Returns the fields and constants of the gRPC service, as the Java SDK's descriptors have them.
pub fn grpc_descriptors() -> String {
    let mut command = Command::new("java");
    command.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp"]);
    command.arg(built("jars/grpc/*"));
    command.arg(workspace().join("server/tests/peers/java/tools/Descriptors.java"));
    crate::run(&mut command).exits(0).out
}

/// Ask for [`Client::GrpcPython`] first.
pub fn python_with_grpc_sdk() -> Command {
    let mut command = Command::new(built("python-grpc/bin/python"));
    command.arg("-B");
    command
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
