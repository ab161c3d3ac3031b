//! The `ullage` binary: the broker, its name server, and the commands that talk to them.

mod account;
mod admin;
mod advice;
mod audit;
mod broker;
mod certificates;
mod cli;
mod clock;
mod compression;
mod config;
mod controller;
mod dial;
mod error;
mod files;
mod fleet;
mod grpc;
mod http;
mod human;
mod migration;
mod name_map;
mod names;
mod namesrv;
mod process;
mod remoting;
mod replication;
mod resolve;
mod serve;
mod serving;
mod shell;
mod sizing;
mod sql;
mod ttl;

fn main() -> std::process::ExitCode {
    // A panic is a bug. One shard must not die while the others keep acknowledging. The release
    // profile sees to that too, but in a debug build it would have every crate compiled twice.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort()
    }));
    cli::run()
}
