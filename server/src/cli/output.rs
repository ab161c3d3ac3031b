//! How every command prints. Text from users and servers is escaped on its way to a terminal.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

use anyhow::{bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tabular::Row;
use unicode_width::UnicodeWidthStr;

pub(super) use crate::human::{counted, human_bytes, human_duration};

#[derive(Debug, thiserror::Error)]
#[error("cannot write to stdout: {0}")]
struct StdoutError(io::Error);

/// Whether the command only stopped because its reader, such as `head`, had seen enough.
pub(super) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(StdoutError(cause)) if cause.kind() == io::ErrorKind::BrokenPipe)
}

/// Writes text that is already escaped to stdout. Unlike `print!`, it does not panic.
pub(super) fn print(text: &str) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    Ok(written.map_err(StdoutError)?)
}

/// Prints a receipt. A closed pipe must not leave the work half done, so it is no error here.
pub(super) fn print_aside(text: &str) -> anyhow::Result<()> {
    match print(text) {
        Err(error) if is_closed_pipe(&error) => Ok(()),
        outcome => outcome,
    }
}

/// Prints one line of a receipt.
pub(super) fn say(line: String) -> anyhow::Result<()> {
    print_aside(&(escape(line) + "\n"))
}

/// The bar shows only on a terminal, and is cleared when it is dropped.
pub(super) fn progress_bar(doing: &str, bytes: u64) -> anyhow::Result<ProgressBar> {
    let rest = "[{bar:30}] {binary_bytes} of {binary_total_bytes}, {eta} left";
    let style = ProgressStyle::with_template(&format!("{doing} {rest}"))?;
    Ok(ProgressBar::new(bytes)
        .with_style(style.progress_chars("=> "))
        .with_finish(ProgressFinish::AndClear))
}

/// Tells the user something on stderr, where it does not mix with the results.
pub(super) fn note(text: impl Display) {
    for line in text.to_string().lines() {
        // With stderr gone there is nowhere left to complain.
        let _ = writeln!(io::stderr(), "{}", escape(line));
    }
}

/// Asks before something is destroyed, unless `--yes` was given.
pub(super) fn confirm(yes: bool, action: &str) -> anyhow::Result<()> {
    if yes {
        return Ok(());
    }
    ensure!(
        io::stdin().is_terminal(),
        "this would {action}; add --yes to go ahead"
    );
    write!(
        io::stderr(),
        "This will {}. Go ahead? [y/N] ",
        escape(action)
    )?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_ascii_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => bail!("cancelled; nothing was changed"),
    }
}

#[derive(Clone, Copy)]
pub(super) enum Colour {
    Red = 31,
    Yellow = 33,
}

pub(super) fn takes_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Text that is already escaped, in a colour if stdout is a terminal.
pub(super) fn paint(text: &str, colour: Option<Colour>) -> String {
    match colour.filter(|_| takes_colour(&io::stdout())) {
        Some(colour) => format!("\x1b[{}m{text}\x1b[0m", colour as u8),
        None => text.to_owned(),
    }
}

/// Controls, and the characters that reorder or break a line.
fn disturbs_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// One harmless line: `\n` and `\u{1b}` for controls, and `\xff` for bytes that are not UTF-8.
pub(super) fn escape(text: impl AsRef<[u8]>) -> String {
    let mut line = String::new();
    for chunk in text.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            match disturbs_terminal(c) {
                true => line.extend(c.escape_default()),
                false => line.push(c),
            }
        }
        line.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    line
}

/// One line of JSON, with the controls that JSON allows raw escaped as well.
pub(super) fn json_line(value: &impl Serialize) -> anyhow::Result<String> {
    let mut line = String::new();
    for c in serde_json::to_string(value)?.chars() {
        match disturbs_terminal(c) {
            true => write!(line, "\\u{:04x}", u32::from(c))?,
            false => line.push(c),
        }
    }
    Ok(line + "\n")
}

/// A heading, and the side that its cells keep to.
#[derive(Clone, Copy)]
pub(super) enum Column {
    Left(&'static str),
    Right(&'static str),
}

/// Aligned columns. It can be printed in parts as rows arrive; columns then only ever widen.
pub(super) struct Table<const N: usize> {
    layout: String,
    widths: [usize; N],
    unprinted: Vec<Row>,
}

impl<const N: usize> Table<N> {
    pub(super) fn new(columns: [Column; N]) -> Self {
        let columns = columns.map(|column| match column {
            Column::Left(heading) => ("{:<}", heading),
            Column::Right(heading) => ("{:>}", heading),
        });
        Self {
            layout: columns.map(|(side, _)| side).join("  "),
            widths: columns.map(|(_, heading)| heading.width()),
            unprinted: vec![Row::from_cells(columns.map(|(_, heading)| heading))],
        }
    }

    pub(super) fn push(&mut self, cells: [&dyn Display; N]) {
        let row = cells.map(|cell| escape(cell.to_string()));
        for (width, cell) in self.widths.iter_mut().zip(&row) {
            *width = cell.width().max(*width);
        }
        self.unprinted.push(Row::from_cells(row));
    }

    /// The lines that no earlier call has returned, starting with the headings.
    pub(super) fn take_lines(&mut self) -> String {
        // Nothing is aligned to the end of a last left column, which may hold whole bodies.
        if self.layout.ends_with("{:<}") {
            self.widths[N - 1] = 0;
        }
        let mut table = tabular::Table::new(&self.layout);
        // A blank first line, which is cut off again, keeps the widths of the earlier parts.
        table.add_row(Row::from_cells(self.widths.map(|width| " ".repeat(width))));
        for row in self.unprinted.drain(..) {
            table.add_row(row);
        }
        table.to_string().split_inclusive('\n').skip(1).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_steer_the_terminal() {
        let text = "中\n\x1b[2J\u{9b}\u{202e}";
        assert_eq!(escape(text), r"中\n\u{1b}[2J\u{9b}\u{202e}");
        assert_eq!(escape(b"a\xff\xe4"), r"a\xff\xe4");
        let json = json_line(&text).unwrap();
        assert!(!json.trim_end().contains(disturbs_terminal));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }

    #[test]
    fn columns_align_by_width_on_screen_and_headings_come_once() {
        let mut table = Table::new([Column::Left("A"), Column::Right("N"), Column::Left("B")]);
        table.push([&"中文", &1, &"x\ty"]);
        table.push([&"a", &100, &"z"]);
        assert_eq!(
            table.take_lines(),
            "A       N  B\n中文    1  x\\ty\na     100  z\n"
        );
        table.push([&"b", &2, &"z"]);
        assert_eq!(table.take_lines(), "b       2  z\n");
    }
}
