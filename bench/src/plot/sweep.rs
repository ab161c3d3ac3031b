//! A line for each sweep: its p99 over the rate that was offered. A ring marks the knee.

use std::fmt::{self, Display, Formatter};

use super::axes::LatencyAxis;
use super::svg::{self, COLOURS, INK, LEFT, RIGHT, escape, text};
use crate::report::Report;
use crate::table::figure;

const TOP: f64 = 56.0;
const BOTTOM: f64 = 320.0;
const KEY_TOP: f64 = BOTTOM + 62.0;
const KEY_ROW: f64 = 20.0;

pub(crate) struct Sweeps<'a> {
    reports: Vec<&'a Report>,
    latency: LatencyAxis,
    /// The powers of ten between which the rates lie.
    lowest_power: f64,
    highest_power: f64,
}

impl<'a> Sweeps<'a> {
    pub(crate) fn new(reports: Vec<&'a Report>) -> Self {
        let all = || reports.iter().copied().flat_map(points);
        let powers = || all().map(|(rate, _)| f64::from(rate).log10());
        Self {
            latency: LatencyAxis::holding(all().map(|(_, p99)| p99)),
            lowest_power: powers().fold(3.0, f64::min).floor(),
            highest_power: powers().fold(4.0, f64::max).ceil(),
            reports,
        }
    }

    fn x(&self, rate: f64) -> f64 {
        let share = (rate.log10() - self.lowest_power) / (self.highest_power - self.lowest_power);
        LEFT + share * (RIGHT - 16.0 - LEFT)
    }

    fn y(&self, micros: f64) -> f64 {
        BOTTOM - self.latency.share(micros) * (BOTTOM - TOP)
    }

    fn draw(&self, out: &mut Formatter<'_>, report: &Report, colour: &str) -> fmt::Result {
        let mut line = String::new();
        for (rate, p99) in points(report) {
            let (x, y) = (self.x(rate.into()), self.y(p99));
            line += &format!("{x:.1},{y:.1} ");
            writeln!(
                out,
                r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{colour}"/>"#
            )?;
            if report.results.knee_per_second == Some(rate) {
                writeln!(
                    out,
                    r#"<circle cx="{x:.1}" cy="{y:.1}" r="7" fill="none" stroke="{colour}"/>"#
                )?;
            }
        }
        writeln!(
            out,
            r#"<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="1.5"/>"#
        )
    }
}

impl Display for Sweeps<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let height = KEY_TOP + KEY_ROW * self.reports.len() as f64;
        svg::open(
            out,
            height,
            "Send latency at rising rates",
            "p99, log scales; a ring marks the knee",
        )?;
        svg::latency_grid(out, &self.latency, |micros| self.y(micros))?;
        for power in self.lowest_power as i32..=self.highest_power as i32 {
            let rate = 10f64.powi(power);
            let x = self.x(rate);
            writeln!(out, r#"<path d="M{x:.1} {BOTTOM}v5" stroke="{INK}"/>"#)?;
            text(out, (x, BOTTOM + 19.0), "middle", figure(rate))?;
        }
        text(
            out,
            (LEFT.midpoint(RIGHT), BOTTOM + 38.0),
            "middle",
            "sends offered a second",
        )?;
        for (row, report) in self.reports.iter().enumerate() {
            let colour = COLOURS[row % COLOURS.len()];
            self.draw(out, report, colour)?;
            let knee = match report.results.knee_per_second {
                Some(rate) => format!("knee at {} a second", figure(rate.into())),
                None => "no knee".into(),
            };
            let label = escape(report.label());
            let key =
                format!(r#"<tspan fill="{colour}" font-weight="bold">{label}</tspan>: {knee}"#);
            text(out, (LEFT, KEY_TOP + KEY_ROW * row as f64), "start", key)?;
        }
        writeln!(out, "</svg>")
    }
}

fn points(report: &Report) -> impl Iterator<Item = (u32, f64)> {
    let steps = report.steps.iter();
    steps.filter_map(|step| {
        step.rate
            .filter(|&rate| rate > 0)
            .zip(step.results.p99_us())
    })
}
