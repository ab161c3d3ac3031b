//! What the deletion scenario adds to a result. Its times count from the request to delete.

use std::fmt;

use indicatif::{HumanBytes, HumanCount};
use serde::{Deserialize, Serialize};

use crate::output::{Table, figure};
use crate::statistics::{self, Percentiles};

/// A broker that frees nothing for this long is idle, and not merely pacing itself.
const IDLE_SECONDS: f64 = 3.0;

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Deletion {
    pub began_at: f64,
    pub seconds: f64,
    pub longest_pause_seconds: f64,
    pub freed_bytes: u64,
    pub free_space_gained_bytes: i64,
    pub before: Phase,
    pub waiting: Phase,
    pub during: Phase,
    pub after: Phase,
    pub series: Vec<Point>,
}

/// The sends that fell due in one stretch of the run.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Phase {
    pub seconds: f64,
    pub messages: u64,
    pub refused: u64,
    pub latency_us: Option<Percentiles>,
    pub worst_second_p99_us: Option<u64>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Point {
    pub at: f64,
    pub messages: u64,
    pub refused: u64,
    pub latency_us: Option<Percentiles>,
    pub freed_bytes: u64,
}

impl Phase {
    /// The result is not a number if no send succeeded.
    pub(crate) fn p99_ms(&self) -> f64 {
        statistics::millis(self.latency_us, |it| it.p99)
    }
}

impl Deletion {
    pub(super) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.longest_pause_seconds > IDLE_SECONDS {
            warnings.push(format!(
                "deletion paused for {:.1} s, which dilutes the percentiles of \"during\"; go by \
                 its worst second",
                self.longest_pause_seconds
            ));
        }
        if self.free_space_gained_bytes < (self.freed_bytes / 2) as i64 {
            warnings.push(
                "the file system gained under half of what left the store; if the files are \
                 still open or have other links, their deletion was not measured"
                    .into(),
            );
        }
        warnings
    }
}

impl fmt::Display for Deletion {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "freed       {} in {:.1} s, beginning {:.1} s after the request\n",
            HumanBytes(self.freed_bytes),
            self.seconds,
            self.began_at
        )?;
        let headings = [
            "",
            "seconds",
            "p50 ms",
            "p99 ms",
            "max ms",
            "worst second's p99",
            "refused",
        ];
        let mut table = Table::new(&headings, 1);
        for (name, phase) in [
            ("before", &self.before),
            ("waiting", &self.waiting),
            ("during", &self.during),
            ("after", &self.after),
        ] {
            if phase.seconds == 0.0 {
                continue;
            }
            let figures = [
                phase.seconds,
                statistics::millis(phase.latency_us, |it| it.p50),
                phase.p99_ms(),
                statistics::millis(phase.latency_us, |it| it.max),
                (phase.worst_second_p99_us).map_or(f64::NAN, |it| it as f64 / 1e3),
            ];
            let cells = [name.into()].into_iter().chain(figures.map(figure));
            table.push(cells.chain([HumanCount(phase.refused).to_string()]));
        }
        write!(out, "{table}")
    }
}
