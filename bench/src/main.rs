//! `ullage-bench`: a load generator for any broker that speaks RocketMQ's remoting protocol.
//!
//! A [`scenario`] finds its brokers through [`cluster`], has [`load`] drive the sockets, feeds a
//! [`meter`] and returns a [`report`], which [`comparison`] sets beside others and [`plot`] draws.
//! A [`suite`] starts brokers of its own, and runs scenarios against them.

mod cluster;
mod comparison;
mod load;
mod meter;
mod options;
mod output;
mod plot;
mod report;
mod scenario;
mod statistics;
mod suite;
mod usage;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Parser, Subcommand};

use crate::output::print;
use crate::scenario::{
    catch_up, consume, deletion, end_to_end, group, many_queues, produce, sweep,
};

const EXAMPLES: &str = "\
Examples:
  ullage-bench produce                           as fast as a local broker acknowledges
  ullage-bench produce -c 1 --in-flight 1        the latency of one send at a time
  ullage-bench produce --rate 10000 -d 1m        latency at a steady rate
  ullage-bench consume                           read back what was produced
  ullage-bench end-to-end --verify               from producer to consumer, losing nothing
  ullage-bench sweep --p99-limit 10ms            the highest rate that is served promptly
  ullage-bench group --time 50ms --threads 20    consumers with a slow handler
  ullage-bench produce -n mq1:9876 --json        another cluster, for a script
  ullage-bench deletion --store ./store --json   latency while expired files are deleted
  ullage-bench plot a.json b.json -o plot.svg    draw such results
  ullage-bench compare a.json b.json             any results, side by side
  ullage-bench report *.json -o report           the same as a page, with plots
  ullage-bench suite versus-rocketmq             start both brokers, and give them one load";

/// Loads a RocketMQ-protocol broker and reports throughput and latency
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print the result as JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Send messages, as fast as they are acknowledged or at a fixed rate
    Produce(produce::Options),
    /// Pull a topic's stored messages, from the start of every queue
    Consume(consume::Options),
    /// Send at a fixed rate, and time each message until a consumer has it
    EndToEnd(end_to_end::Options),
    /// Write a backlog over one topic or many, and read it back a topic at a time
    CatchUp(catch_up::Options),
    /// Send as fast as possible to topics of more and more queues
    ManyQueues(many_queues::Options),
    /// Send at rising rates, to find the highest that is served promptly
    Sweep(sweep::Options),
    /// Consume as a group whose handler takes a set time for each message
    Group(group::Options),
    /// Send at a fixed rate, and meanwhile have the broker delete its expired files
    Deletion(deletion::Options),
    /// Draw results of `deletion` as latency over time
    Plot(plot::Options),
    /// Print results side by side, with their ratios
    Compare(comparison::Files),
    /// Write results as a Markdown page with plots
    Report(comparison::PageOptions),
    /// Start brokers in a private network, and run a whole benchmark on them
    ///
    /// A suite needs two idle CPUs, and root or user namespaces. Its exit status is 1 if it misses
    /// a target.
    Suite(suite::Options),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match &cli.command {
        Command::Suite(options) if !cli.json => suite::run(options),
        _ => run(cli).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("ullage-bench: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(cli: Cli) -> Result<()> {
    let report = match cli.command {
        Command::Produce(options) => produce::run(&options)?,
        Command::Consume(options) => consume::run(&options)?,
        Command::EndToEnd(options) => end_to_end::run(&options)?,
        Command::CatchUp(options) => catch_up::run(&options)?,
        Command::ManyQueues(options) => many_queues::run(&options)?,
        Command::Sweep(options) => sweep::run(&options)?,
        Command::Group(options) => group::run(&options)?,
        Command::Deletion(options) => deletion::run(&options)?,
        Command::Plot(options) if !cli.json => return plot::run(&options),
        Command::Compare(files) if !cli.json => return print(&comparison::tables(&files.results)?),
        Command::Report(options) if !cli.json => {
            let page = comparison::write_page(&options.files.results, &options.output)?;
            return print(&format!("wrote {page:?}\n"));
        }
        _ => bail!("--json applies only to the commands that make one measurement"),
    };
    let text = match cli.json {
        true => serde_json::to_string_pretty(&report)? + "\n",
        false => report.to_string(),
    };
    print(&text)?;
    for warning in &report.warnings {
        eprintln!("warning: {warning}");
    }
    report.ensure_passed()
}
