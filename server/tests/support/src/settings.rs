use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::Path;

/// The contents of a `broker.conf`.
#[derive(Default)]
pub(crate) struct Settings(BTreeMap<String, String>);

impl Settings {
    pub(crate) fn set(&mut self, key: &str, value: impl Display) {
        self.0.insert(key.to_owned(), value.to_string());
    }

    pub(crate) fn unset(&mut self, key: &str) {
        self.0.remove(key);
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(crate) fn write(&self, path: &Path) {
        let lines = self.0.iter().map(|(key, value)| format!("{key}={value}\n"));
        fs::write(path, lines.collect::<String>()).expect("cannot write broker.conf");
    }
}
