//! How results are printed. Tables are aligned on a terminal, and are Markdown too.

use std::fmt::{self, Display};
use std::io::{self, Write};

use indicatif::HumanCount;
use tabular::Row;

pub(crate) struct Table(tabular::Table);

impl Table {
    /// The first `word_columns` hold words, and are aligned to the left.
    pub(crate) fn new(headings: &[&str], word_columns: usize) -> Self {
        let by_side = |left, right| {
            (0..headings.len()).map(move |column| if column < word_columns { left } else { right })
        };
        let mut table = Self(tabular::Table::new(
            &(String::from_iter(by_side("| {:<} ", "| {:>} ")) + "|"),
        ));
        table.push(headings.iter().copied().map(String::from));
        table.push(by_side("-", ":").map(String::from));
        table
    }

    /// Takes a cell for each heading.
    pub(crate) fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.0
            .add_row(Row::from_cells(cells.into_iter().map(|cell| plain(&cell))));
    }
}

impl Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, line) in self.0.to_string().lines().enumerate() {
            match number {
                1 => writeln!(out, "{}", line.replace(": ", " :").replace(' ', "-"))?,
                _ => writeln!(out, "{line}")?,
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

/// Shows three significant digits at least.
pub(crate) fn figure(value: f64) -> String {
    match value {
        _ if !value.is_finite() => "-".into(),
        ..1.0 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => HumanCount(value.round() as u64).to_string(),
    }
}

pub(crate) fn optional(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub(crate) fn print(text: &str) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(text.as_bytes())?)
}
