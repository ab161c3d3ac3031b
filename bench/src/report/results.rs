//! What one measurement found.

use std::fmt;

use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

use super::deletion::Deletion;
use crate::output::{self, optional};
use crate::statistics::{self, Percentiles};

/// Above this share of a core, a thread of the generator may be what limits the rate.
const BUSY_CORES: f64 = 0.9;
/// An open loop that is answered at this share of its rate is not falling behind.
const KEPT_UP_SHARE: f64 = 0.95;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Results {
    pub seconds: f64,
    pub messages: u64,
    pub messages_per_second: f64,
    pub body_bytes_per_second: f64,
    pub latency_us: Option<Percentiles>,
    pub send_delay_us: Option<Percentiles>,
    pub unsent: u64,
    /// Acknowledged, and not read back in time.
    pub undelivered: u64,
    pub refusals: Vec<Refusal>,
    /// The allowance of `--max-mib` ran out.
    pub cut_short: bool,
    pub generator_cores: f64,
    pub generator_threads: u32,
    pub broker_cores: Option<f64>,
    pub broker_cpu_us_per_message: Option<f64>,
    pub broker_disk_read_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub knee_per_second: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drained_after_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion: Option<Deletion>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Refusal {
    pub code: i32,
    pub count: u64,
    pub first_remark: String,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct Verification {
    pub acknowledged: u64,
    pub received: u64,
    pub lost: u64,
    pub repeated: u64,
    pub reordered: u64,
    pub damaged: u64,
}

impl Verification {
    pub(super) fn passed(&self) -> bool {
        [self.lost, self.repeated, self.reordered, self.damaged] == [0; 4]
    }
}

impl Results {
    pub(crate) const HEADINGS: [&str; 6] = [
        "messages/s",
        "p50 ms",
        "p99 ms",
        "p99.9 ms",
        "broker µs each",
        "load CPU",
    ];

    /// The main figures, under [`Self::HEADINGS`].
    pub(crate) fn cells(&self) -> [String; 6] {
        let millis = |pick| output::figure(self.millis(pick));
        [
            output::figure(self.messages_per_second),
            millis(|latency| latency.p50),
            millis(|latency| latency.p99),
            millis(|latency| latency.p999),
            optional(self.broker_cpu_us_per_message.map(output::figure)),
            format!("{:.0}%", self.generator_cores * 100.0),
        ]
    }

    /// One of the latencies, or not a number if nothing succeeded.
    pub(crate) fn millis(&self, pick: fn(Percentiles) -> u64) -> f64 {
        statistics::millis(self.latency_us, pick)
    }

    pub(crate) fn send_delay_p99_ms(&self) -> f64 {
        statistics::millis(self.send_delay_us, |delay| delay.p99)
    }

    pub(crate) fn p99_us(&self) -> Option<f64> {
        self.latency_us.map(|latency| latency.p99 as f64)
    }

    pub(crate) fn refused(&self) -> u64 {
        self.refusals.iter().map(|refusal| refusal.count).sum()
    }

    pub(crate) fn kept_up(&self, rate: u32) -> bool {
        self.refusals.is_empty() && self.messages_per_second >= KEPT_UP_SHARE * f64::from(rate)
    }

    pub(super) fn generator_warning(&self) -> Option<String> {
        (self.generator_cores > BUSY_CORES * f64::from(self.generator_threads.max(1)))
            .then(|| "the load generator used all of its CPU; the broker may be faster".into())
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.generator_warning());
        if self.unsent > 0 {
            warnings.push(format!(
                "{} messages fell due and were never sent, so latency is understated; lower \
                 --rate or raise --in-flight",
                HumanCount(self.unsent)
            ));
        } else if let Some((delay, latency)) = self.send_delay_us.zip(self.latency_us)
            && delay.p99 > latency.p99 / 2
        {
            warnings.push(
                "over half of the p99 passed before the sends set out: the load generator was \
                 late, or --in-flight was full"
                    .into(),
            );
        }
        if self.undelivered > 0 {
            let count = HumanCount(self.undelivered);
            warnings.push(format!(
                "{count} acknowledged messages were not read back within --patience"
            ));
        }
        if self.cut_short {
            warnings.push("the run ended early, at --max-mib".into());
        }
        warnings.extend(self.deletion.iter().flat_map(Deletion::warnings));
        warnings
    }
}

impl fmt::Display for Results {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(knee) = self.knee_per_second {
            writeln!(out, "knee        {} messages/s", HumanCount(knee.into()))?;
        }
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
            writeln!(out, "refused     {refusal}")?;
        }
        if let Some(verification) = &self.verification {
            writeln!(out, "verified    {verification}")?;
        }
        if let Some(seconds) = self.drained_after_seconds {
            writeln!(out, "drained     after {seconds:.1} s")?;
        }
        if let Some(deletion) = &self.deletion {
            write!(out, "{deletion}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{} with code {}: {:?}",
            HumanCount(self.count),
            self.code,
            self.first_remark
        )
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [acknowledged, lost, repeated, reordered, damaged] = [
            self.acknowledged,
            self.lost,
            self.repeated,
            self.reordered,
            self.damaged,
        ]
        .map(HumanCount);
        write!(
            out,
            "of {acknowledged} acknowledged, {lost} lost, {repeated} repeated, {reordered} \
             reordered, {damaged} damaged"
        )
    }
}
