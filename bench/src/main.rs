//! `ullage-bench`: a load generator for any broker that speaks RocketMQ's remoting protocol.
//!
//! A [`scenario`] finds its brokers through [`cluster`], has [`load`] drive the sockets, feeds a
//! [`meter`] and returns a [`report`].

mod cluster;
mod cpu;
mod load;
mod meter;
mod options;
mod report;
mod scenario;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};

use crate::scenario::{consume, produce};

const EXAMPLES: &str = "\
Examples:
  ullage-bench produce                           as fast as a local broker acknowledges
  ullage-bench produce -c 1 --in-flight 1        the latency of one send at a time
  ullage-bench produce --rate 10000 -d 1m        latency at a steady rate
  ullage-bench consume                           read back what was produced
  ullage-bench produce -n mq1:9876 --json        another cluster, for a script";

/// Loads a RocketMQ-protocol broker and reports throughput and latency
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    scenario: Scenario,

    /// Print the result as JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

#[derive(Subcommand)]
enum Scenario {
    /// Send messages, as fast as they are acknowledged or at a fixed rate
    Produce(produce::Options),
    /// Pull a topic's stored messages, from the start of every queue
    Consume(consume::Options),
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ullage-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    let report = match cli.scenario {
        Scenario::Produce(options) => produce::run(&options)?,
        Scenario::Consume(options) => consume::run(&options)?,
    };
    let text = match cli.json {
        true => serde_json::to_string_pretty(&report)? + "\n",
        false => report.to_string(),
    };
    io::stdout().write_all(text.as_bytes())?;
    for warning in report.warnings() {
        eprintln!("warning: {warning}");
    }
    ensure!(report.results.messages > 0, "no message went through");
    Ok(())
}
