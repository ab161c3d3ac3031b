//! The paragraphs under a table that say why its rows matter.

use super::output::escape;

const WIDTH: usize = 100;

/// Each heading, with its text wrapped and indented under it.
pub(super) fn paragraph(heading: &str, text: &str) -> String {
    let mut lines = vec![escape(heading), " ".to_owned()];
    for word in escape(text).split(' ') {
        let line = lines.last_mut().expect("there are two at least");
        match line.len() + word.len() < WIDTH {
            true => line.extend([" ", word]),
            false => lines.push(format!("  {word}")),
        }
    }
    format!("\n{}\n", lines.join("\n"))
}
