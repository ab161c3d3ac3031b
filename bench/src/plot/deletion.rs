//! A line for each run, shifted so that its deletion begins at 0, and below a bar for its span.

use std::fmt::{self, Display, Formatter};

use indicatif::HumanBytes;

use super::Run;
use super::axes::{LatencyAxis, TimeAxis};
use super::svg::{self, COLOURS, GRID, INK, LEFT, RIGHT, escape, text};
use crate::report::deletion::Phase;

const TOP: f64 = 64.0;
const BOTTOM: f64 = 340.0;
const KEY_TOP: f64 = BOTTOM + 66.0;
const KEY_ROW: f64 = 36.0;

pub(super) struct Picture {
    runs: Vec<Run>,
    time: TimeAxis,
    latency: LatencyAxis,
}

impl Picture {
    pub(super) fn new(runs: Vec<Run>) -> Self {
        let points = || runs.iter().flat_map(points);
        Self {
            time: TimeAxis::holding(points().map(|(time, _)| time)),
            latency: LatencyAxis::holding(points().filter_map(|(_, p99)| p99)),
            runs,
        }
    }

    fn x(&self, time: f64) -> f64 {
        LEFT + self.time.share(time) * (RIGHT - LEFT)
    }

    fn y(&self, micros: f64) -> f64 {
        BOTTOM - self.latency.share(micros) * (BOTTOM - TOP)
    }

    fn draw_axes(&self, out: &mut Formatter<'_>) -> fmt::Result {
        svg::latency_grid(out, &self.latency, |micros| self.y(micros))?;
        for time in self.time.ticks() {
            let x = self.x(time);
            writeln!(out, r#"<path d="M{x:.1} {BOTTOM}v5" stroke="{INK}"/>"#)?;
            text(out, (x, BOTTOM + 19.0), "middle", time)?;
        }
        let (middle, zero) = ((LEFT + RIGHT) / 2.0, self.x(0.0));
        text(
            out,
            (middle, BOTTOM + 38.0),
            "middle",
            "seconds since deletion began",
        )?;
        writeln!(
            out,
            r#"<path d="M{LEFT} {BOTTOM}H{RIGHT}" stroke="{INK}"/>"#
        )?;
        writeln!(
            out,
            r#"<path d="M{zero:.1} {TOP}V{BOTTOM}" stroke="{INK}" stroke-dasharray="3 4"/>"#
        )?;
        text(out, (zero, TOP - 7.0), "middle", "deletion begins")
    }

    /// The line breaks where no send succeeded.
    fn draw_line(&self, out: &mut Formatter<'_>, run: &Run, colour: &str) -> fmt::Result {
        write!(
            out,
            r#"<path fill="none" stroke="{colour}" stroke-width="1.5" "#
        )?;
        write!(out, r#"stroke-linejoin="round" stroke-linecap="round" d=""#)?;
        let mut drawing = false;
        for (time, p99) in points(run) {
            match p99.map(|p99| (self.x(time), self.y(p99))) {
                Some((x, y)) if drawing => write!(out, "L{x:.1} {y:.1}")?,
                Some((x, y)) => write!(out, "M{x:.1} {y:.1}h0")?,
                None => {}
            }
            drawing = p99.is_some();
        }
        writeln!(out, r#""/>"#)
    }

    fn draw_key(&self, out: &mut Formatter<'_>, run: &Run, colour: &str, y: f64) -> fmt::Result {
        let (deletion, label) = (&run.deletion, escape(&run.label));
        let label = format!(r#"<tspan fill="{colour}" font-weight="bold">{label}</tspan>"#);
        text(out, (LEFT, y), "start", label)?;
        let mut summary = format!(
            "freed {} in {:.1} s; p99 {} before, {} during",
            HumanBytes(deletion.freed_bytes),
            // It is an upper bound, and never zero.
            (deletion.seconds * 10.0).ceil() / 10.0,
            p99(&deletion.before),
            p99(&deletion.during)
        );
        if deletion.during.refused > 0 {
            summary += &format!("; {} refused", deletion.during.refused);
        }
        text(out, (RIGHT, y), "end", summary)?;
        let (y, zero) = (y + 10.0, self.x(0.0));
        let end = self.x(deletion.seconds).max(zero + 3.0);
        writeln!(out, r#"<path d="M{LEFT} {y}H{RIGHT}" stroke="{GRID}"/>"#)?;
        writeln!(
            out,
            r#"<path d="M{zero:.1} {y}H{end:.1}" stroke="{colour}" stroke-width="7"/>"#
        )
    }
}

impl Display for Picture {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        svg::open(
            out,
            KEY_TOP + KEY_ROW * self.runs.len() as f64,
            "Send latency while expired files are deleted",
            "p99 of each quarter second, log scale",
        )?;
        self.draw_axes(out)?;
        for (row, (run, colour)) in self.runs.iter().zip(COLOURS).enumerate() {
            self.draw_line(out, run, colour)?;
            self.draw_key(out, run, colour, KEY_TOP + KEY_ROW * row as f64)?;
        }
        writeln!(out, "</svg>")
    }
}

/// Seconds since the deletion began, and the p99 then.
fn points(run: &Run) -> impl Iterator<Item = (f64, Option<f64>)> {
    run.deletion.series.iter().map(|point| {
        let p99 = point.latency_us.as_ref().map(|latency| latency.p99 as f64);
        (point.at - run.deletion.began_at, p99)
    })
}

fn p99(phase: &Phase) -> String {
    match phase
        .latency_us
        .as_ref()
        .map(|latency| latency.p99 as f64 / 1e3)
    {
        Some(millis) if millis < 100.0 => format!("{millis:.1} ms"),
        Some(millis) => format!("{millis:.0} ms"),
        None => "unknown".into(),
    }
}
