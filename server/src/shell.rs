//! Commands that an operator is invited to paste. Names may hold `|` or begin with `-`.

use std::fmt::Write;

/// Quotes text as one word for a shell. The result never has a backtick, which ends a command in a
/// sentence.
pub(crate) fn word(text: &str) -> String {
    let is_quotable = |byte: u8| (b' '..=b'~').contains(&byte) && !b"'`\\!".contains(&byte);
    if !text.is_empty() && text.chars().all(is_harmless) {
        return text.to_owned();
    }
    if text.bytes().all(is_quotable) {
        return format!("'{text}'");
    }
    let mut word = "$'".to_owned();
    for byte in text.bytes() {
        let _ = match is_quotable(byte) {
            true => word.write_char(byte.into()),
            false => write!(word, "\\x{byte:02x}"),
        };
    }
    word + "'"
}

/// Gives an `ullage` command between backticks. The `options` must be quoted already.
pub(crate) fn ullage(action: &str, names: &[&str], options: &str) -> String {
    let words = Vec::from_iter(names.iter().map(|name| word(name))).join(" ");
    let parts = match names.iter().any(|name| name.starts_with('-')) {
        true => [action, options, "--", &words],
        false => [action, &words, options, ""],
    };
    let parts = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty()));
    format!("`ullage {}`", parts.join(" "))
}

/// Says whether a shell would run `ullage` or `mqadmin` once, and nothing else.
pub(crate) fn is_one_command(text: &str) -> bool {
    let parts = Vec::from_iter(text.split('\''));
    let is_safe = |(at, part): (usize, &&str)| match at % 2 {
        0 => {
            let bare = part.strip_suffix('$').unwrap_or(part);
            bare.chars().all(|it| it == ' ' || is_harmless(it))
        }
        _ => !part.ends_with('\\') && !part.contains(char::is_control),
    };
    (text.starts_with("ullage ") || text.starts_with("mqadmin "))
        && parts.len() % 2 == 1
        && parts.iter().enumerate().all(is_safe)
}

fn is_harmless(character: char) -> bool {
    character.is_ascii_alphanumeric() || "%_-+=.,:/@".contains(character)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_each_name_back_as_it_was() {
        for name in ["billing", "a|b", "", "$(id) `id` 'x' \\", "中\n!;"] {
            let line = format!("printf %s {}", word(name));
            let printed = std::process::Command::new("bash")
                .args(["-c", &line])
                .output();
            assert_eq!(printed.unwrap().stdout, name.as_bytes());
            let command = ullage("lag", &[name], "");
            assert!(is_one_command(&command[1..command.len() - 1]), "{command}");
        }
        assert_eq!(
            ullage("group reset", &["--yes", "t"], "--to end"),
            "`ullage group reset --to end -- --yes t`"
        );
    }

    #[test]
    fn nothing_else_passes_for_a_command() {
        for text in [
            "id",
            "ullage a|b",
            "ullage '",
            "ullage $x",
            "ullage $'\\'';id'",
            "ullage a\nid",
        ] {
            assert!(!is_one_command(text), "{text}");
        }
    }
}
