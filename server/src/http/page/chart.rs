//! A chart of lines over time. The plot is an SVG that stretches, and the labels are HTML that does not.

use std::fmt::Write;
use std::time::Duration;

use maud::{Markup, html};

use super::figures::local;
use crate::broker::control::Overview;
use crate::broker::traffic::Point;
use crate::clock::civil;

/// Of the plot's own coordinates, both ways.
const SIZE: f64 = 1000.0;
const BANDS: u32 = 4;
/// A broker that has just started gets a shorter axis than the hour.
const AXES_MINUTES: [u32; 5] = [4, 12, 20, 40, 60];

pub(super) struct Line {
    pub(super) name: &'static str,
    /// `None` leaves a gap.
    pub(super) value: fn(&Point) -> Option<f64>,
}

pub(super) fn chart(overview: &Overview, unit: &str, lines: [Line; 2], when_empty: &str) -> Markup {
    let (points, now) = (&overview.history.points, overview.now);
    let values = lines
        .iter()
        .flat_map(|line| points.iter().filter_map(line.value));
    let peak = values.fold(0.0, f64::max);
    if peak == 0.0 {
        return html! { p.empty.tall { (when_empty) } };
    }
    let band = round_up(peak / f64::from(BANDS));
    let axes = AXES_MINUTES.map(|minutes| Duration::from_secs(60) * minutes);
    let axis = axes
        .into_iter()
        .find(|&axis| axis >= now.steady)
        .unwrap_or(axes[axes.len() - 1]);
    let place = |point: &Point, value: f64| {
        let age = now.steady.saturating_sub(point.end).div_duration_f64(axis);
        (
            SIZE * (1.0 - age).max(0.0),
            SIZE * (1.0 - value / band / f64::from(BANDS)),
        )
    };
    let path = |line: &Line| {
        let (mut path, mut is_drawing) = (String::new(), false);
        for point in points {
            let place = (line.value)(point).map(|value| place(point, value));
            if let Some((x, y)) = place {
                // A stroke of no length shows a lone point as a dot.
                let _ = match is_drawing {
                    true => write!(path, "L{x:.1} {y:.0}"),
                    false => write!(path, "M{x:.1} {y:.0}h0"),
                };
            }
            is_drawing = place.is_some();
        }
        path
    };
    let classes = ["first", "second"];
    html! {
        p.legend.quiet {
            span.unit { (unit) }
            @for (line, class) in lines.iter().zip(classes) { span.key.(class) { (line.name) } }
        }
        div.chart {
            div.y.quiet aria-hidden="true" {
                @for step in (0..=BANDS).rev() { span { (short(band * f64::from(step))) } }
            }
            svg viewBox={ "0 0 " (SIZE) " " (SIZE) } preserveAspectRatio="none" role="img"
                aria-label={ (lines[0].name) " and " (lines[1].name) " in " (unit) ", at most " (short(peak)) } {
                @for step in 0..=BANDS {
                    path.grid d={ "M0 " (SIZE * f64::from(step) / f64::from(BANDS)) "H" (SIZE) } {}
                }
                @for (line, class) in lines.iter().zip(classes).rev() { path.line.(class) d=(path(line)) {} }
            }
            div.x.quiet aria-hidden="true" {
                @for step in (0..=4).rev() { span { (local(civil(now.wall - axis * step / 4), "%R")) } }
            }
        }
    }
}

/// To a number that is easy to count in.
fn round_up(value: f64) -> f64 {
    let power = 10_f64.powf(value.log10().floor());
    let mut steps = [1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 8.0]
        .into_iter()
        .map(|step| step * power);
    steps.find(|&step| step >= value).unwrap_or(10.0 * power)
}

fn short(value: f64) -> String {
    let (amount, suffix) = match value {
        1e6.. => (value / 1e6, "M"),
        1e3.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    format!("{}{suffix}", (amount * 1000.0).round() / 1000.0)
}
