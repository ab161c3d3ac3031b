//! The `ullage` binary: the broker, its name server, and the commands that talk to them.

mod admin;
mod broker;
mod certificates;
mod cli;
mod config;
mod dial;
mod human;
mod sizing;
mod sql;
mod ttl;

fn main() -> std::process::ExitCode {
    cli::run()
}
