//! Draws results as SVG. The `plot` command draws those of the deletion scenario.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::HumanBytes;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use crate::output::figure;
use crate::report::Report;
use crate::report::deletion::Deletion;

/// These are from Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
];
const FONT: (&str, u32) = ("sans-serif", 16);
const WIDTH: u32 = 860;
const LEFT: i32 = 80;
const TITLE_HEIGHT: i32 = 40;
const CHART_HEIGHT: i32 = 350;
const ROW_HEIGHT: i32 = 22;
/// No run is this long, and a damaged file must not ask for an endless axis.
const MAX_SECONDS: f64 = 1e5;

type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type LatencyChart<'a, 'b, X> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<X, LogCoord<f64>>>;

#[derive(Args)]
pub(crate) struct Options {
    /// Files written by `deletion --json`, six at most
    #[arg(value_name = "RESULT", required = true, num_args = 1..=COLOURS.len())]
    pub results: Vec<PathBuf>,

    /// The SVG file to write
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
}

/// A line for each run, shifted so that its deletion begins at 0, and below a bar for its span.
pub(crate) fn run(options: &Options) -> Result<()> {
    let read = |path: &PathBuf| {
        read_deletion(path)
            .with_context(|| format!("cannot read {path:?} as a result of `deletion --json`"))
    };
    let runs = options
        .results
        .iter()
        .map(read)
        .collect::<Result<Vec<_>>>()?;
    let points = |deletion: &Deletion| {
        let series = deletion.series.iter();
        Vec::from_iter(series.map(|it| {
            (
                it.at - deletion.began_at,
                it.latency_us.map(|latency| latency.p99 as f64),
            )
        }))
    };
    let all = || runs.iter().flat_map(|(_, deletion)| points(deletion));
    let title = "Send latency while expired files are deleted: the p99 of each quarter second";
    draw(
        &options.output,
        title,
        CHART_HEIGHT + 2 * ROW_HEIGHT * runs.len() as i32,
        |canvas| {
            let (times, latencies) = (
                span(all().map(|it| it.0), 0.0..1.0),
                all().filter_map(|it| it.1),
            );
            let mut chart =
                latency_chart(canvas, times, "seconds since deletion began", latencies)?;
            for (((label, deletion), colour), row) in runs.iter().zip(COLOURS).zip(0..) {
                // The line breaks where no send succeeded.
                for stretch in points(deletion).split(|it| it.1.is_none()) {
                    let line = stretch
                        .iter()
                        .filter_map(|&(time, p99)| Some((time, p99?.max(1.0))));
                    chart.draw_series(LineSeries::new(line, colour.stroke_width(2)))?;
                }
                let top = CHART_HEIGHT + 2 * ROW_HEIGHT * row;
                write(
                    canvas,
                    &format!("{label}: {}", summary(deletion)),
                    (LEFT, top),
                    colour,
                )?;
                let [from, to] =
                    [0.0, deletion.seconds].map(|time| chart.backend_coord(&(time, 1e3)).0);
                canvas.draw(&Rectangle::new(
                    [(from, top + 19), (to.max(from + 3), top + 26)],
                    colour.filled(),
                ))?;
            }
            Ok(())
        },
    )
}

/// A line for each sweep: its p99 over the rate that was offered.
pub(crate) fn sweeps(path: &Path, reports: &[&Report]) -> Result<()> {
    let points = |report: &Report| {
        let steps = report.steps.iter();
        Vec::from_iter(steps.filter_map(|step| {
            Some((
                f64::from(step.rate?.max(1)),
                step.results.p99_us()?.max(1.0),
            ))
        }))
    };
    let all = || reports.iter().flat_map(|report| points(report));
    let title = "Send latency at rising rates: the p99, with a ring at the knee";
    draw(
        path,
        title,
        CHART_HEIGHT + ROW_HEIGHT * reports.len() as i32,
        |canvas| {
            let rates = decades(all().map(|it| it.0)).log_scale();
            let mut chart = latency_chart(
                canvas,
                rates,
                "sends offered a second",
                all().map(|it| it.1),
            )?;
            for ((report, &colour), row) in reports.iter().zip(COLOURS.iter().cycle()).zip(0..) {
                let knee = report.results.knee_per_second.map(f64::from);
                chart.draw_series(
                    LineSeries::new(points(report), colour.filled().stroke_width(2)).point_size(3),
                )?;
                let at_knee = points(report).into_iter().filter(|it| Some(it.0) == knee);
                chart.draw_series(at_knee.map(|point| Circle::new(point, 8, colour)))?;
                let knee = knee.map_or("no knee".into(), |rate| {
                    format!("knee at {} a second", figure(rate))
                });
                write(
                    canvas,
                    &format!("{}: {knee}", report.label()),
                    (LEFT, CHART_HEIGHT + ROW_HEIGHT * row),
                    colour,
                )?;
            }
            Ok(())
        },
    )
}

/// A bar for each result's rate. Each load has a scale of its own, and each label a colour.
pub(crate) fn rates(path: &Path, loads: &[&[Report]]) -> Result<()> {
    const BAR_LEFT: i32 = LEFT + 170;
    const LONGEST_BAR: f64 = 460.0;
    let rows: usize = loads.iter().map(|reports| 2 + reports.len()).sum();
    draw(
        path,
        "Messages a second, each load to its own scale",
        ROW_HEIGHT * rows as i32,
        |canvas| {
            let (mut top, mut labels) = (0, Vec::new());
            for reports in loads {
                write(
                    canvas,
                    &reports[0].title(),
                    (LEFT, top + ROW_HEIGHT / 2),
                    BLACK,
                )?;
                top += 2 * ROW_HEIGHT;
                let rates = Vec::from_iter(
                    reports
                        .iter()
                        .map(|report| report.results.messages_per_second),
                );
                let highest = span(rates.iter().copied(), 0.0..1.0).end;
                for (row, (report, rate)) in reports.iter().zip(&rates).enumerate() {
                    if !labels.contains(&report.label()) {
                        labels.push(report.label());
                    }
                    let earlier = labels.iter().take_while(|&&label| label != report.label());
                    let colour = COLOURS[earlier.count() % COLOURS.len()];
                    let (y, end) = (
                        top - ROW_HEIGHT / 2,
                        BAR_LEFT + (LONGEST_BAR * rate.max(0.0) / highest) as i32,
                    );
                    let ratio = (row > 0 && rates[0] > 0.0)
                        .then(|| format!(" ({}×)", figure(rate / rates[0])));
                    write(canvas, report.label(), (LEFT, y), colour)?;
                    canvas.draw(&Rectangle::new(
                        [(BAR_LEFT, y - 2), (end, y + 14)],
                        colour.filled(),
                    ))?;
                    write(
                        canvas,
                        &(figure(*rate) + &ratio.unwrap_or_default()),
                        (end + 6, y),
                        BLACK,
                    )?;
                    top += ROW_HEIGHT;
                }
            }
            Ok(())
        },
    )
}

fn draw(
    path: &Path,
    title: &str,
    height: i32,
    paint: impl FnOnce(&Canvas<'_>) -> Result<()>,
) -> Result<()> {
    let page = SVGBackend::new(path, (WIDTH, (TITLE_HEIGHT + height) as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    page.draw_text(
        title,
        &(FONT.0, 20, FontStyle::Bold).into_text_style(&page),
        (LEFT, 16),
    )?;
    paint(&page.split_vertically(TITLE_HEIGHT).1)?;
    page.present()
        .with_context(|| format!("cannot write {path:?}"))
}

/// Axes whose vertical one holds these latencies in microseconds, on a log scale.
fn latency_chart<'a, 'b, X>(
    canvas: &'a Canvas<'b>,
    x: X,
    x_name: &str,
    latencies: impl Iterator<Item = f64>,
) -> Result<LatencyChart<'a, 'b, X::CoordDescType>>
where
    X: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let mut chart = ChartBuilder::on(canvas)
        .margin_top(10)
        .margin_right(40)
        .margin_bottom(canvas.dim_in_pixel().1 as i32 - CHART_HEIGHT + 10)
        .x_label_area_size(45)
        .y_label_area_size(LEFT)
        .build_cartesian_2d(x, decades(latencies).log_scale())?;
    (chart.configure_mesh())
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .label_style(FONT)
        .x_desc(x_name)
        .x_label_formatter(&|x| x.to_string())
        .y_label_formatter(&|micros| format!("{} ms", micros / 1e3))
        .draw()?;
    Ok(chart)
}

/// The backend escapes markup, but passes on the characters that XML forbids.
fn write(canvas: &Canvas<'_>, text: &str, at: (i32, i32), colour: RGBColor) -> Result<()> {
    let text = text.replace(
        |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'),
        "\u{fffd}",
    );
    Ok(canvas.draw_text(&text, &FONT.into_font().color(&colour), at)?)
}

fn span(values: impl Iterator<Item = f64>, least: Range<f64>) -> Range<f64> {
    values.fold(least, |span, value| {
        span.start.min(value)..span.end.max(value)
    })
}

/// The whole powers of ten around the values, and around 1,000 and 10,000.
fn decades(values: impl Iterator<Item = f64>) -> Range<f64> {
    let powers = span(values.map(|value| value.max(1.0).log10()), 3.0..4.0);
    10f64.powf(powers.start.floor())..10f64.powf(powers.end.ceil())
}

fn read_deletion(path: &Path) -> Result<(String, Deletion)> {
    let report = Report::read(path)?;
    let label = report.label().into();
    let deletion = (report.results.deletion).context("it is of another scenario")?;
    let times = deletion.series.iter().map(|point| point.at);
    let mut times = times.chain([deletion.began_at, deletion.seconds]);
    ensure!(
        times.all(|time| time.abs() < MAX_SECONDS),
        "its times are out of range"
    );
    Ok((label, deletion))
}

fn summary(deletion: &Deletion) -> String {
    format!(
        "freed {} in {:.1} s; p99 {} ms before, {} ms during; {} refused",
        HumanBytes(deletion.freed_bytes),
        // It is an upper bound, and never zero.
        (deletion.seconds * 10.0).ceil() / 10.0,
        figure(deletion.before.p99_ms()),
        figure(deletion.during.p99_ms()),
        deletion.during.refused
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_log_axis_spans_whole_powers_of_ten() {
        assert_eq!(super::decades([450.0, 1_190_000.0].into_iter()), 1e2..1e7);
        assert_eq!(super::decades([0.0].into_iter()), 1.0..1e4);
    }
}
