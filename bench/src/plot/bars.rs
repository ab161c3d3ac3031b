//! A bar for each result's rate. Each load has a scale of its own, and each label a colour.

use std::fmt::{self, Display, Formatter};

use super::svg::{self, COLOURS, LEFT, RIGHT, escape, text};
use crate::comparison::Comparison;
use crate::table::figure;

const TOP: f64 = 44.0;
const HEADING: f64 = 30.0;
const ROW: f64 = 19.0;
const BAR_LEFT: f64 = LEFT + 170.0;
const LONGEST_BAR: f64 = RIGHT - BAR_LEFT - 120.0;

pub(crate) struct Bars<'a>(pub Vec<&'a Comparison>);

impl Display for Bars<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let heights = self
            .0
            .iter()
            .map(|comparison| HEADING + ROW * comparison.reports.len() as f64);
        let height = TOP + heights.sum::<f64>() + ROW;
        svg::open(
            out,
            height,
            "Messages a second",
            "each load to its own scale",
        )?;
        let (mut y, mut labels) = (TOP, Vec::new());
        for comparison in &self.0 {
            y += HEADING;
            text(
                out,
                (LEFT, y - 5.0),
                "start",
                format!(
                    r#"<tspan font-weight="bold">{}</tspan>"#,
                    escape(&comparison.title)
                ),
            )?;
            let rates = comparison
                .reports
                .iter()
                .map(|report| report.results.messages_per_second);
            let (first, highest) = (rates.clone().next(), rates.clone().fold(1.0, f64::max));
            for (row, (report, rate)) in comparison.reports.iter().zip(rates).enumerate() {
                if !labels.contains(&report.label()) {
                    labels.push(report.label());
                }
                let earlier = labels.iter().take_while(|&&label| label != report.label());
                let colour = COLOURS[earlier.count() % COLOURS.len()];
                let length = LONGEST_BAR * rate.max(0.0) / highest;
                text(
                    out,
                    (BAR_LEFT - 8.0, y + 13.0),
                    "end",
                    escape(report.label()),
                )?;
                writeln!(
                    out,
                    r#"<rect x="{BAR_LEFT}" y="{:.1}" width="{length:.1}" height="14" fill="{colour}"/>"#,
                    y + 2.0
                )?;
                let ratio = first
                    .filter(|&first| row > 0 && first > 0.0)
                    .map(|first| format!(" ({}×)", figure(rate / first)));
                text(
                    out,
                    (BAR_LEFT + length + 6.0, y + 13.0),
                    "start",
                    figure(rate) + &ratio.unwrap_or_default(),
                )?;
                y += ROW;
            }
        }
        writeln!(out, "</svg>")
    }
}
