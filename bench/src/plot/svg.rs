//! What all the pictures share: size, colours, the heading and text.

use std::fmt::{self, Display, Formatter};

use super::axes::LatencyAxis;

/// From Okabe and Ito's palette, which colour-blind readers can tell apart.
pub(super) const COLOURS: [&str; 6] = [
    "#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9",
];
pub(super) const INK: &str = "#1f2328";
pub(super) const GRID: &str = "#e3e6ea";

const WIDTH: f64 = 860.0;
pub(super) const LEFT: f64 = 72.0;
pub(super) const RIGHT: f64 = WIDTH - 24.0;

pub(super) fn open(out: &mut Formatter<'_>, height: f64, title: &str, note: &str) -> fmt::Result {
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">
<rect width="100%" height="100%" rx="6" fill="white"/>
<text x="{LEFT}" y="30" font-size="16" font-weight="bold">{title}</text>"#
    )?;
    text(out, (RIGHT, 30.0), "end", note)
}

pub(super) fn latency_grid(
    out: &mut Formatter<'_>,
    axis: &LatencyAxis,
    y: impl Fn(f64) -> f64,
) -> fmt::Result {
    for micros in axis.ticks() {
        let y = y(micros);
        writeln!(out, r#"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="{GRID}"/>"#)?;
        let name = match micros < 1e6 {
            true => format!("{} ms", micros / 1e3),
            false => format!("{} s", micros / 1e6),
        };
        text(out, (LEFT - 8.0, y + 4.0), "end", name)?;
    }
    Ok(())
}

pub(super) fn text(
    out: &mut Formatter<'_>,
    (x, y): (f64, f64),
    anchor: &str,
    markup: impl Display,
) -> fmt::Result {
    writeln!(
        out,
        r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{markup}</text>"#
    )
}

pub(super) fn escape(label: &str) -> String {
    let not_xml = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    let label = label.replace(not_xml, "\u{fffd}").replace('&', "&amp;");
    label.replace('<', "&lt;").replace('>', "&gt;")
}
