//! The paragraphs under a table that say why its rows matter.

use unicode_width::UnicodeWidthStr;

use super::output::escape;

const WIDTH: usize = 100;

/// A heading, with its text wrapped and indented under it.
pub(super) fn paragraph(heading: &str, text: &str) -> String {
    format!("\n{}\n{}", escape(heading), wrapped("  ", text))
}

/// Lines after the first are indented as far as `lead` is long.
pub(super) fn wrapped(lead: &str, text: &str) -> String {
    let (mut lines, mut line) = (String::new(), lead.to_owned());
    for word in escape(text).split(' ') {
        if line.len() > lead.len() && line.width() + word.width() >= WIDTH {
            lines.extend([line.trim_end(), "\n"]);
            line = " ".repeat(lead.len());
        }
        line.extend([word, " "]);
    }
    lines + line.trim_end() + "\n"
}
