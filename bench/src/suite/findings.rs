//! What a suite prints: tables of figures, some beside their targets, and notes.

use std::fmt::{self, Display};

use crate::output::{Table, figure};

#[derive(Clone, Copy)]
pub(super) enum Target {
    None,
    AtLeast(f64),
    AtMost(f64),
}

pub(super) struct Findings {
    table: Table,
    notes: Vec<String>,
    missed: usize,
}

impl Findings {
    /// A column for the targets follows the `headings`, of which the first `word_columns` hold words.
    pub(super) fn new(headings: &[&str], word_columns: usize) -> Self {
        Self {
            table: Table::new(&[headings, &["Target"]].concat(), word_columns),
            notes: Vec::new(),
            missed: 0,
        }
    }

    /// Adds a row whose last figure is held to the target. One that is not a number misses it.
    pub(super) fn push(&mut self, words: &[&str], figures: &[f64], target: Target) {
        let last = figures.last().copied().unwrap_or(f64::NAN);
        let verdict = match target {
            Target::None => String::new(),
            Target::AtLeast(least) => format!("≥ {least}: {}", self.judge(last >= least)),
            Target::AtMost(most) => format!("≤ {most}: {}", self.judge(last <= most)),
        };
        let words = words.iter().map(ToString::to_string);
        let figures = figures.iter().copied().map(figure);
        self.table.push(words.chain(figures).chain([verdict]));
    }

    pub(super) fn note(&mut self, note: impl Display) {
        self.notes.push(note.to_string());
    }

    pub(super) fn missed(&self) -> usize {
        self.missed
    }

    fn judge(&mut self, met: bool) -> &'static str {
        self.missed += usize::from(!met);
        if met { "met" } else { "MISSED" }
    }
}

impl Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.table)?;
        let mut notes = self.notes.iter();
        notes.try_for_each(|note| writeln!(out, "\n{}", note.trim_end()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_figure_is_judged_and_no_figure_is_a_miss() {
        let mut findings = Findings::new(&["", "A", "B"], 1);
        findings.push(&["level"], &[9.0, 2.0], Target::AtMost(2.0));
        findings.push(&["free"], &[9.0, f64::NAN], Target::None);
        assert_eq!(findings.missed(), 0);
        findings.push(&["low"], &[9.0, 2.0], Target::AtLeast(3.0));
        findings.push(&["absent"], &[0.0, f64::NAN], Target::AtMost(3.0));
        assert_eq!(findings.missed(), 2);
        assert!(findings.to_string().contains("| 2.00 | ≥ 3: MISSED |"));
    }
}
