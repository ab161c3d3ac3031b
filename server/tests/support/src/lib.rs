//! Real processes for the server's tests: Ullage, stock RocketMQ and the official clients.
//!
//! Everything here panics on failure, since its callers are tests. A guard ends its process when
//! dropped, and shows the process's output if the test is failing.

mod accounts;
mod broker;
mod certificates;
mod cluster;
mod command;
mod confine;
mod disk;
mod mqadmin;
mod name_server;
mod needs;
mod network;
mod peers;
mod ports;
mod process;
mod reference;
mod settings;
mod stock;
pub mod talk;
mod wait;

pub use accounts::{ACCOUNTS, USER_SETTINGS, credentials};
pub use broker::Broker;
pub use certificates::issue;
pub use cluster::Cluster;
pub use command::{Ran, run};
pub use confine::Confinement;
pub use disk::Disk;
pub use mqadmin::{Mqadmin, mqadmin, single_spaced};
pub use name_server::NameServer;
pub use needs::{Need, needs};
pub use network::{Host, in_new_network, lan, with_own_names};
pub use peers::{Client, Running, grpc_descriptors, python_with_grpc_sdk};
pub use process::{Exit, Process};
pub use reference::check_reference;
pub use rustix::process::Signal;
pub use stock::{Proxy, Stock};
pub use wait::wait_until;

/// A [`Broker`] for this package's binary, not yet started, with its files under `target/tmp`.
#[macro_export]
macro_rules! broker {
    () => {
        $crate::Broker::new(env!("CARGO_BIN_EXE_ullage"), env!("CARGO_TARGET_TMPDIR"))
    };
}

/// Returns the local hour after so many more. With a distant one as `deleteWhen`, expired files stay
/// until a test asks, whenever it runs.
pub fn hour_in(hours: i8) -> i8 {
    let now = jiff::tz::TimeZone::system().to_datetime(jiff::Timestamp::now());
    (now.hour() + hours) % 24
}

fn scratch(parent: &std::path::Path, prefix: &str) -> tempfile::TempDir {
    std::fs::create_dir_all(parent)
        .and_then(|()| tempfile::TempDir::with_prefix_in(prefix, parent))
        .unwrap_or_else(|error| panic!("cannot make a directory in {}: {error}", parent.display()))
}
