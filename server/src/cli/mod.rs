//! The command line: one module for each command, and a few that they share.

mod access;
mod api;
mod cluster;
mod completions;
mod config;
mod consume;
mod dlq;
mod doctor;
mod group;
mod lag;
mod logging;
mod message;
mod namesrv;
mod output;
mod reading;
mod ready;
mod reasons;
#[cfg(test)]
mod reference;
mod replicas;
mod reports;
mod retention;
mod send;
mod serve;
mod size;
mod store;
mod time;
mod topic;
mod tune;
mod user;

use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  ullage serve                Start a broker, and then in another terminal:
  ullage send orders hello    Send a message
  ullage consume orders       Read it back";

/// A drop-in RocketMQ broker and name server
///
/// Results go to stdout, and all else to stderr. Unless a command's help says otherwise, it exits
/// with 0 for success, 1 for failure and 2 for a wrong command line. Those that take a name server
/// also work on stock RocketMQ.
///
/// Tables escape control characters and bytes that are not UTF-8; `--json` is exact. Its fields
/// that end in `_ms` are milliseconds, since 1970 for a time; other times are RFC 3339. `--dry-run`
/// changes nothing. `--yes` skips a question; without it or a terminal, `topic`, `group`, `dlq`
/// and `user` fail rather than ask.
///
/// A duration is like `500ms`, `1h30m` or `2d`. A time is a duration ago, a local `2030-01-31` or
/// `'2030-01-31 08:00'`, `2030-01-31T08:00Z`, or milliseconds since 1970.
#[derive(Parser)]
#[command(name = "ullage", version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Namesrv(namesrv::Namesrv),
    Cluster(replicas::Replicas),
    Send(send::Send),
    Consume(consume::Consume),
    Message(message::Message),
    Topic(topic::Topic),
    Group(group::Group),
    Lag(lag::Lag),
    Size(size::Size),
    Dlq(dlq::Dlq),
    User(user::User),
    Retention(retention::Retention),
    Store(store::Store),
    Config(config::Config),
    Ready(ready::Ready),
    Doctor(doctor::Doctor),
    Tune(tune::Tune),
    Completions(completions::Completions),
    ManPages(completions::ManPages),
}

pub(crate) fn run() -> ExitCode {
    let command = Cli::parse().command;
    if matches!(
        command,
        Command::Serve(_) | Command::Namesrv(_) | Command::Store(_)
    ) {
        crate::serve::create_privately();
    }
    let outcome = match command {
        Command::Serve(serve) => serve.run(),
        Command::Namesrv(namesrv) => namesrv.run(),
        Command::Cluster(cluster) => block_on(cluster.run()),
        Command::Send(send) => block_on(send.run()),
        Command::Consume(consume) => block_on(consume.run()),
        Command::Message(message) => block_on(message.run()),
        Command::Topic(topic) => block_on(topic.run()),
        Command::Group(group) => block_on(group.run()),
        Command::Lag(lag) => return lag.run(),
        Command::Size(size) => return answer(size.run()),
        Command::Dlq(dlq) => block_on(dlq.run()),
        Command::User(user) => block_on(user.run()),
        Command::Retention(retention) => retention.run(),
        Command::Store(store) => return answer(store.run()),
        Command::Config(config) => return answer(config.run()),
        Command::Ready(ready) => ready.run(),
        Command::Doctor(doctor) => return answer(doctor.run()),
        Command::Tune(tune) => return answer(tune.run()),
        Command::Completions(completions) => completions.run(),
        Command::ManPages(pages) => pages.run(),
    };
    match outcome {
        Err(error) if !output::is_closed_pipe(&error) => {
            output::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Some commands answer yes or no. As with `diff`, 1 is an answer and 2 is trouble.
fn answer(outcome: anyhow::Result<bool>) -> ExitCode {
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("error: {error:#}"));
            ExitCode::from(2)
        }
    }
}

fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime
        .context("cannot start the runtime")?
        .block_on(command)
}
