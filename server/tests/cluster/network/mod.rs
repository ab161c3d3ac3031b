//! How clients and peers reach a broker: from outside, through balancers, by names, and by mistake.

mod balancers;
mod names;
mod outside;
mod wrong_port;

use ullage_testkit::{NameServer, wait_until};

use crate::kit::SCRATCH;

fn name_server() -> NameServer {
    NameServer::new(env!("CARGO_BIN_EXE_ullage"), SCRATCH)
}

/// Waits for a line that has all of the `parts`.
#[track_caller]
fn await_line(output: impl Fn() -> String, parts: &[&str]) {
    wait_until(&format!("{parts:?} in the log"), || {
        (output().lines()).any(|line| parts.iter().all(|part| line.contains(part)))
    });
}
