use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, io, thread};

use crate::peers::{self, Client};

/// Something that a test needs beyond a Rust toolchain.
#[derive(Clone, Copy, Debug)]
pub enum Need<'a> {
    Root,
    Client(Client),
    /// RocketMQ's servers, and root for their network namespace.
    Stock,
    /// Both versions of RocketMQ's tool.
    Mqadmin,
    /// A program that `make tools` installs.
    Tool(&'static str),
    /// A program of another crate, which `cargo test -p` does not build.
    Built(&'a Path),
}

/// Whether the test can run. If not, it says why on the terminal, and the test should return.
///
/// The test fails instead if a peer is missing under `ULLAGE_TEST_ALL`, or root under `CI`.
#[must_use]
#[track_caller]
pub fn needs(needs: &[Need<'_>]) -> bool {
    let Some(missing) = needs.iter().find_map(|need| need.missing()) else {
        return true;
    };
    let (reason, required) = match missing {
        Missing::Root => ("it needs root".to_owned(), is_set("CI")),
        Missing::Tool(name) => (
            format!("it needs {name}, which `make tools` installs"),
            is_set("ULLAGE_TEST_ALL"),
        ),
        Missing::Built(path) => (
            format!("it needs {path:?}, which `cargo test --workspace` builds"),
            is_set("ULLAGE_TEST_ALL"),
        ),
        Missing::Peer(name) => (
            format!("it needs {name}, which `make peers` builds"),
            is_set("ULLAGE_TEST_ALL"),
        ),
    };
    assert!(!required, "this test may not be skipped, and {reason}");
    // Not `eprintln!`, which the harness captures and shows only for a failing test.
    let line = format!(
        "SKIPPED {}: {reason}\n",
        thread::current().name().unwrap_or("a test")
    );
    let _ = io::stderr().write_all(line.as_bytes());
    false
}

enum Missing {
    Root,
    Built(PathBuf),
    Peer(String),
    Tool(&'static str),
}

impl Need<'_> {
    fn missing(self) -> Option<Missing> {
        let peer = |name: String, path: &str| {
            (!peers::built(path).exists()).then_some(Missing::Peer(name))
        };
        match self {
            Self::Root => (!rustix::process::geteuid().is_root()).then_some(Missing::Root),
            Self::Client(client) => peer(format!("the {client:?} client"), client.program()),
            Self::Stock => peer("stock RocketMQ".to_owned(), "jars/stock5/profile")
                .or_else(|| Self::Root.missing()),
            Self::Mqadmin => peer("mqadmin".to_owned(), "jars/tools4/profile"),
            Self::Built(path) => (!path.exists()).then(|| Missing::Built(path.to_owned())),
            Self::Tool(name) => {
                let path = env::var_os("PATH").unwrap_or_default();
                let is_there = env::split_paths(&path).any(|dir| dir.join(name).is_file());
                (!is_there).then_some(Missing::Tool(name))
            }
        }
    }
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
}
