//! Tables that are aligned on a terminal and are Markdown too.

use std::fmt::{self, Display};

use indicatif::HumanCount;

pub(crate) struct Table {
    /// The headings come first.
    rows: Vec<Vec<String>>,
    /// The first columns hold words, and are aligned to the left.
    word_columns: usize,
}

impl Table {
    pub(crate) fn new(headings: &[&str], word_columns: usize) -> Self {
        Self {
            rows: vec![headings.iter().copied().map(plain).collect()],
            word_columns,
        }
    }

    /// Takes a cell for each heading.
    pub(crate) fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows
            .push(cells.into_iter().map(|cell| plain(&cell)).collect());
    }
}

impl Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            self.rows
                .iter()
                .map(|row| row[column].chars().count())
                .fold(1, usize::max)
        };
        let widths: Vec<_> = (0..self.rows[0].len()).map(width).collect();
        for (number, row) in self.rows.iter().enumerate() {
            for (column, (cell, width)) in row.iter().zip(&widths).enumerate() {
                let gap = " ".repeat(width - cell.chars().count());
                match column < self.word_columns {
                    true => write!(out, "| {cell}{gap} ")?,
                    false => write!(out, "| {gap}{cell} ")?,
                }
            }
            writeln!(out, "|")?;
            if number == 0 {
                for (column, width) in widths.iter().enumerate() {
                    let end = if column < self.word_columns { '-' } else { ':' };
                    write!(out, "|{}{end}", "-".repeat(width + 1))?;
                }
                writeln!(out, "|")?;
            }
        }
        Ok(())
    }
}

/// Text that neither a terminal nor Markdown takes for anything more.
pub(crate) fn plain(text: &str) -> String {
    let mut plain = String::new();
    for character in text.chars() {
        if "\\|<[*`".contains(character) {
            plain.push('\\');
        }
        plain.push(if character.is_control() {
            '\u{fffd}'
        } else {
            character
        });
    }
    plain
}

/// With three significant digits at least.
pub(crate) fn figure(value: f64) -> String {
    match value {
        ..1.0 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => HumanCount(value.round() as u64).to_string(),
    }
}

pub(crate) fn optional(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
