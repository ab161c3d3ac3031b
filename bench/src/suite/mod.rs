//! Whole benchmarks: each starts its own brokers on a [`testbed`], runs scenarios against them, and
//! holds the figures to their targets.

mod all;
mod cgroup;
mod client;
mod costs;
mod deletion;
mod drain;
mod findings;
mod flood;
mod grpc;
mod image;
mod journeys;
mod process;
mod replay;
mod replicas;
mod rocketmq;
mod scale;
mod soak;
mod targets;
mod testbed;
mod versus_rocketmq;
mod versus_ullage;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};

use self::testbed::Testbed;
use crate::report::Host;

#[derive(Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    suite: Suite,

    #[command(flatten)]
    testbed: testbed::TestbedOptions,
}

#[derive(Subcommand)]
enum Suite {
    /// Every speed target: targets, replay, deletion, replicas, grpc and soak (two hours)
    ///
    /// It needs root, fio, Java, Maven, 40 GiB of disk, and Ullage's source as the current directory.
    All(all::Options),
    /// RocketMQ, Ullage and the disk under every load, against the speed targets (twenty minutes)
    ///
    /// It needs fio, Java, a cgroup to limit memory in, and disk space for 30 seconds of writing at
    /// full speed.
    Targets(targets::Options),
    /// RocketMQ and then Ullage under one load of your choice
    VersusRocketmq(versus_rocketmq::Options),
    /// Two replicas of RocketMQ and then of Ullage: their rate, and how soon they fail over
    ///
    /// It needs Java, 6 GiB of memory, and disk space for 25 seconds of writing at full speed.
    Replicas(replicas::Options),
    /// RocketMQ with its proxy and then Ullage, over gRPC: sends, acks and latency (six minutes)
    ///
    /// It needs Java, and disk space for 15 seconds of writing at full speed.
    Grpc(grpc::Options),
    /// Two builds or two settings of Ullage, in alternating rounds
    VersusUllage(versus_ullage::Options),
    /// What producers feel while RocketMQ and Ullage delete three 1 GiB files
    ///
    /// Each run has a fresh ext4 image. It needs root and 8 GiB of disk.
    Deletion(deletion::Options),
    /// What a producer feels while a consumer replays an old topic from the disk
    ///
    /// It needs 250 times the budget in disk space.
    Replay(replay::Options),
    /// Whether latency and memory stay flat on a disk 70% full, while files expire (an hour)
    ///
    /// It runs on a fresh ext4 image, and needs root and 16 GiB of disk.
    Soak(soak::Options),
    /// Memory, descriptors and the time of a start, at ten times the usual size
    ///
    /// It needs 15 times the budget in disk space.
    Scale(scale::Options),
    /// Whether costs stay in proportion to their jobs, and clients are answered meanwhile
    ///
    /// It needs 4 GiB of memory and 4 GiB of disk.
    Costs(costs::Options),
    /// Whether a backlog ends when `ullage lag` said that it would (two minutes)
    Drain,
}

pub(crate) fn run(options: &Options) -> Result<ExitCode> {
    if let Suite::All(all) = &options.suite {
        return all::run(&options.testbed, all);
    }
    let Some(mut bed) = Testbed::enter(&options.testbed)? else {
        let uses_rocketmq = match &options.suite {
            Suite::Targets(targets) => targets.check_host().map(|()| true)?,
            Suite::VersusRocketmq(versus) => versus.uses_rocketmq(),
            Suite::Deletion(deletion) => {
                deletion.check_host().map(|()| deletion.uses_rocketmq())?
            }
            Suite::Soak(_) => image::check_host().map(|()| false)?,
            Suite::Replicas(replicas) => !replicas.only_ullage,
            Suite::Grpc(grpc) => !grpc.only_ullage,
            _ => false,
        };
        if uses_rocketmq {
            rocketmq::fetch(&options.testbed.stock)?;
        }
        return testbed::run_isolated(&options.testbed);
    };
    let findings = match &options.suite {
        Suite::All(_) => unreachable!("it has no testbed of its own"),
        Suite::Soak(options) => soak::run(&bed, options),
        Suite::Targets(options) => targets::run(&mut bed, options),
        Suite::VersusRocketmq(options) => versus_rocketmq::run(&mut bed, options),
        Suite::Replicas(options) => replicas::run(&bed, options),
        Suite::Grpc(options) => grpc::run(&bed, options),
        Suite::VersusUllage(options) => versus_ullage::run(&mut bed, options),
        Suite::Deletion(options) => deletion::run(&bed, options),
        Suite::Replay(options) => replay::run(&mut bed, options),
        Suite::Scale(options) => scale::run(&mut bed, options),
        Suite::Costs(options) => costs::run(&mut bed, options),
        Suite::Drain => drain::run(&bed),
    }?;
    let host = Host::this(Some(&bed.work));
    crate::output::print(&format!("\nhost  {host}\n{bed}\n\n{findings}"))?;
    ensure!(
        findings.missed() == 0,
        "targets missed: {}",
        findings.missed()
    );
    Ok(ExitCode::SUCCESS)
}
