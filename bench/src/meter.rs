//! Measures a run while it lasts.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use ullage_protocol::Header;

use crate::report::{Refusal, Results};
use crate::statistics::Latencies;
use crate::usage;

const REDRAW_INTERVAL: Duration = Duration::from_millis(250);
const BAR_STEPS: u64 = 1000;
/// The protocol has fewer codes, so a peer that exceeds this is not a broker.
const MAX_REFUSAL_CODES: usize = 100;
const MAX_REMARK_CHARS: usize = 200;

/// Counts what happens in the measured window, and shows progress on a terminal.
///
/// Throughput counts answers that arrive within the window. Latency and refusals also count
/// those that arrive after it, or a stall at the very end would go unseen.
pub(crate) struct Meter {
    window: Range<Instant>,
    messages: u64,
    body_bytes: u64,
    latency: Latencies,
    send_delay: Latencies,
    refusals: BTreeMap<i32, Refusal>,
    broker_pid: Option<u32>,
    at_start: Option<Sample>,
    at_end: Option<Sample>,
    bar: ProgressBar,
    drawn: Instant,
    messages_since_drawn: u64,
    /// What the meters of other threads leave for this one's bar. They have none.
    undrawn: Arc<AtomicU64>,
    threads: u32,
}

#[derive(Clone, Copy)]
struct Sample {
    own_cpu: Duration,
    broker_cpu: Option<Duration>,
    broker_read_bytes: Option<u64>,
}

impl Meter {
    pub(crate) fn new(window: Range<Instant>, broker_pid: Option<u32>) -> Result<Self> {
        let style = ProgressStyle::with_template("{prefix:9} {wide_bar} {elapsed:>4} {msg:>22}")?;
        let meter = Self {
            window,
            messages: 0,
            body_bytes: 0,
            latency: Latencies::with_digits(3),
            send_delay: Latencies::with_digits(3),
            refusals: BTreeMap::new(),
            broker_pid,
            at_start: None,
            at_end: None,
            bar: ProgressBar::new(BAR_STEPS)
                .with_style(style)
                .with_finish(ProgressFinish::AndClear),
            drawn: Instant::now(),
            messages_since_drawn: 0,
            undrawn: Arc::default(),
            threads: 1,
        };
        // A wrong process id should not take a whole warm-up to show.
        meter.sample()?;
        Ok(meter)
    }

    /// A meter for another thread of the same run.
    pub(crate) fn sibling(&self) -> Result<Self> {
        let mut sibling = Self::new(self.window.clone(), None)?;
        sibling.bar.set_draw_target(ProgressDrawTarget::hidden());
        sibling.undrawn = Arc::clone(&self.undrawn);
        Ok(sibling)
    }

    pub(crate) fn merge(&mut self, sibling: Self) {
        self.threads += sibling.threads;
        self.messages += sibling.messages;
        self.body_bytes += sibling.body_bytes;
        self.latency.add(&sibling.latency);
        self.send_delay.add(&sibling.send_delay);
        for (code, refusal) in sibling.refusals {
            let count = refusal.count;
            let known = self.refusals.entry(code);
            known
                .and_modify(|known| known.count += count)
                .or_insert(refusal);
        }
    }

    pub(crate) fn record(
        &mut self,
        at: Instant,
        latency: Duration,
        messages: u64,
        body_bytes: u64,
    ) {
        self.messages_since_drawn += messages;
        if at >= self.window.start {
            self.latency.record(latency);
        }
        if self.window.contains(&at) {
            self.messages += messages;
            self.body_bytes += body_bytes;
        }
    }

    pub(crate) fn record_refusal(&mut self, at: Instant, answer: &Header<'_>) -> Result<()> {
        if at < self.window.start {
            return Ok(());
        }
        let code = answer.code;
        let remark = answer.remark.as_deref().unwrap_or_default();
        let refusal = self.refusals.entry(code).or_insert_with(|| Refusal {
            code,
            count: 0,
            first_remark: remark.chars().take(MAX_REMARK_CHARS).collect(),
        });
        refusal.count += 1;
        ensure!(
            self.refusals.len() <= MAX_REFUSAL_CODES,
            "the broker has answered with over {MAX_REFUSAL_CODES} different codes"
        );
        Ok(())
    }

    /// Notes how long after it was due a request set out.
    pub(crate) fn record_send_delay(&mut self, due: Instant, now: Instant) {
        if now >= self.window.start {
            self.send_delay.record(now - due);
        }
    }

    /// Does what is due by `now`, and returns when to call again at the latest.
    pub(crate) fn tick(&mut self, now: Instant, progress: impl Fn() -> f64) -> Result<Instant> {
        if self.at_start.is_none() && now >= self.window.start {
            self.at_start = Some(self.sample()?);
        }
        if self.at_end.is_none() && now >= self.window.end {
            self.at_end = Some(self.sample()?);
        }
        let (phase, phase_end) = match (self.at_start, self.at_end) {
            (None, _) => ("warm-up", Some(self.window.start)),
            (_, None) => ("measuring", Some(self.window.end)),
            _ => ("draining", None),
        };
        if now >= self.drawn + REDRAW_INTERVAL {
            self.undrawn
                .fetch_add(self.messages_since_drawn, Ordering::Relaxed);
            if !self.bar.is_hidden() {
                let messages = self.undrawn.swap(0, Ordering::Relaxed);
                let rate = messages as f64 / (now - self.drawn).as_secs_f64();
                self.bar.set_prefix(phase);
                self.bar
                    .set_message(format!("{} messages/s", HumanCount(rate as u64)));
                self.bar
                    .set_position((progress() * BAR_STEPS as f64) as u64);
            }
            (self.drawn, self.messages_since_drawn) = (now, 0);
        }
        let redraw = self.drawn + REDRAW_INTERVAL;
        Ok(phase_end.map_or(redraw, |end| end.min(redraw)))
    }

    /// The window ends `now` if the work ran out before it was over.
    pub(crate) fn finish(self, now: Instant) -> Result<Results> {
        let at_end = self.at_end.map_or_else(|| self.sample(), Ok)?;
        let at_start = self.at_start.unwrap_or(at_end);
        let seconds = (now.min(self.window.end) - self.window.start).as_secs_f64();
        let per_second = |amount: f64| if seconds > 0.0 { amount / seconds } else { 0.0 };
        let broker_cpu = at_end.broker_cpu.zip(at_start.broker_cpu);
        let broker_cpu = broker_cpu.map(|(end, start)| end.saturating_sub(start));
        let broker_reads = at_end.broker_read_bytes.zip(at_start.broker_read_bytes);
        Ok(Results {
            seconds,
            messages: self.messages,
            messages_per_second: per_second(self.messages as f64),
            body_bytes_per_second: per_second(self.body_bytes as f64),
            latency_us: self.latency.percentiles(),
            send_delay_us: self.send_delay.percentiles(),
            refusals: self.refusals.into_values().collect(),
            generator_cores: per_second((at_end.own_cpu - at_start.own_cpu).as_secs_f64()),
            generator_threads: self.threads,
            broker_cores: broker_cpu.map(|cpu| per_second(cpu.as_secs_f64())),
            broker_cpu_us_per_message: broker_cpu
                .filter(|_| self.messages > 0)
                .map(|cpu| cpu.as_micros() as f64 / self.messages as f64),
            broker_disk_read_bytes: broker_reads.map(|(end, start)| end.saturating_sub(start)),
            ..Results::default()
        })
    }

    fn sample(&self) -> Result<Sample> {
        Ok(Sample {
            own_cpu: usage::cpu_time(std::process::id())?,
            broker_cpu: self.broker_pid.map(usage::cpu_time).transpose()?,
            broker_read_bytes: self
                .broker_pid
                .and_then(|pid| usage::io_bytes(pid, "read_bytes")),
        })
    }
}
