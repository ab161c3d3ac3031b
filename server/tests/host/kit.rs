use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
pub(crate) use ullage_testkit::{Ran, run};

pub(crate) const ULLAGE: &str = env!("CARGO_BIN_EXE_ullage");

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
