use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub(crate) const ULLAGE: &str = env!("CARGO_BIN_EXE_ullage");

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.out, self.err);
        self
    }

    /// Columns may be any number of spaces apart, and lines may wrap.
    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        let both = self
            .out
            .split_whitespace()
            .chain(self.err.split_whitespace());
        assert!(
            Vec::from_iter(both).join(" ").contains(words),
            "{words:?} is not in:\n{}{}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

#[track_caller]
pub(crate) fn run(command: &mut Command) -> Ran {
    let output = command.output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    Ran {
        code: output.status.code(),
        out: String::from_utf8_lossy(&output.stdout).into(),
        err: String::from_utf8_lossy(&output.stderr).into(),
    }
}

/// `ullage` with arguments that have no spaces in them.
pub(crate) fn command(directory: &Path, arguments: &str) -> Command {
    let mut command = Command::new(ULLAGE);
    command
        .args(arguments.split(' '))
        .current_dir(directory)
        .env_remove("NAMESRV_ADDR");
    command
}

#[track_caller]
pub(crate) fn ullage(directory: &Path, arguments: &str) -> Ran {
    run(&mut command(directory, arguments))
}

pub(crate) fn scratch() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// The row of a JSON list that has `name` in `field`.
#[track_caller]
pub(crate) fn row<'a>(list: &'a Value, field: &str, name: &str) -> &'a Value {
    let found = list
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row[field] == name);
    found.unwrap_or_else(|| panic!("no {name} in {list}"))
}
