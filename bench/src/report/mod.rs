//! A run's result, as text and as JSON. docs/benchmarks.md describes the fields.

pub(crate) mod deletion;

use std::fmt;

use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

use self::deletion::Deletion;
use crate::options::HeaderForm;

/// Rises when a field is removed or changes its meaning, but not when one is added.
pub(crate) const FORMAT_VERSION: u32 = 1;
/// Above this share of a core, the generator may be what limits the rate.
const BUSY_CORES: f64 = 0.9;

#[derive(Serialize)]
pub(crate) struct Report {
    format_version: u32,
    settings: Settings,
    pub results: Results,
}

#[derive(Serialize)]
pub(crate) struct Settings {
    pub topic: String,
    pub brokers: usize,
    /// Over all brokers, as is `connections`.
    pub queues: usize,
    pub connections: usize,
    pub header: HeaderForm,
    #[serde(flatten)]
    pub scenario: ScenarioSettings,
}

#[derive(Serialize)]
#[serde(tag = "scenario", rename_all = "lowercase")]
pub(crate) enum ScenarioSettings {
    Produce {
        in_flight: u32,
        body_bytes: u32,
        rate: Option<u32>,
        warm_up_seconds: f64,
    },
    Consume {
        batch: u32,
    },
    Deletion {
        label: Option<String>,
        in_flight: u32,
        body_bytes: u32,
        rate: u32,
        warm_up_seconds: f64,
        tail_seconds: f64,
    },
}

#[derive(Serialize)]
pub(crate) struct Results {
    pub seconds: f64,
    pub messages: u64,
    pub messages_per_second: f64,
    pub body_bytes_per_second: f64,
    pub latency_us: Option<Percentiles>,
    pub send_delay_us: Option<Percentiles>,
    pub unsent: u64,
    pub refusals: Vec<Refusal>,
    pub generator_cores: f64,
    pub broker_cpu_us_per_message: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion: Option<Deletion>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Percentiles {
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
}

#[derive(Serialize)]
pub(crate) struct Refusal {
    pub code: i32,
    pub count: u64,
    pub first_remark: String,
}

impl Report {
    pub(crate) fn new(settings: Settings, results: Results) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            settings,
            results,
        }
    }

    /// Reasons not to take the figures at face value.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.results.generator_cores > BUSY_CORES {
            warnings
                .push("the load generator used all of its core; the broker may be faster".into());
        }
        if self.results.unsent > 0 {
            warnings.push(format!(
                "{} messages fell due and were never sent, so latency is understated; lower \
                 --rate or raise --in-flight",
                HumanCount(self.results.unsent)
            ));
        }
        warnings.extend(self.results.deletion.iter().flat_map(Deletion::warnings));
        warnings
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.settings, self.results)
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            brokers,
            queues,
            connections,
            ..
        } = self;
        let topic = self.topic.escape_debug();
        writeln!(
            out,
            "topic       {topic} (brokers: {brokers}, queues: {queues})"
        )?;
        match self.scenario {
            ScenarioSettings::Produce {
                in_flight,
                body_bytes,
                rate,
                ..
            } => {
                write!(
                    out,
                    "produce     {body_bytes}-byte bodies, {connections} × {in_flight} in flight, "
                )?;
                match rate {
                    Some(rate) => writeln!(out, "open loop at {}/s", HumanCount(rate.into())),
                    None => writeln!(out, "closed loop"),
                }
            }
            ScenarioSettings::Deletion {
                in_flight,
                body_bytes,
                rate,
                ..
            } => writeln!(
                out,
                "deletion    {body_bytes}-byte bodies, {connections} × {in_flight} in flight, \
                 open loop at {}/s",
                HumanCount(rate.into())
            ),
            ScenarioSettings::Consume { batch } => {
                writeln!(
                    out,
                    "consume     up to {batch} a pull (connections: {connections})"
                )
            }
        }
    }
}

impl fmt::Display for Results {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "throughput  {} messages/s, {:.1} MiB/s of bodies ({} in {:.1} s)",
            HumanCount(self.messages_per_second.round() as u64),
            self.body_bytes_per_second / f64::from(1 << 20),
            HumanCount(self.messages),
            self.seconds,
        )?;
        if let Some(latency) = &self.latency_us {
            writeln!(out, "latency     {latency}")?;
        }
        if let Some(delay) = &self.send_delay_us {
            writeln!(out, "send delay  {delay}  (part of the latency)")?;
        }
        write!(out, "CPU         ")?;
        if let Some(micros) = self.broker_cpu_us_per_message {
            write!(out, "broker {micros:.2} µs a message, ")?;
        }
        let percent = self.generator_cores * 100.0;
        writeln!(out, "load generator {percent:.0}% of a core")?;
        for refusal in &self.refusals {
            let (count, code) = (HumanCount(refusal.count), refusal.code);
            let remark = &refusal.first_remark;
            writeln!(out, "refused     {count} with code {code}: {remark:?}")?;
        }
        if let Some(deletion) = &self.deletion {
            write!(out, "{deletion}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Percentiles {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [p50, p90, p99, p999, max] =
            [self.p50, self.p90, self.p99, self.p999, self.max].map(|micros| micros as f64 / 1e3);
        write!(
            out,
            "p50 {p50:.3}  p90 {p90:.3}  p99 {p99:.3}  p99.9 {p999:.3}  max {max:.3} ms"
        )
    }
}
