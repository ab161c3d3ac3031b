//! Settings from the environment: `ULLAGE_CONF_BROKER_NAME` sets `brokerName`.
//!
//! The prefix is longer than `ULLAGE_`, since the commands have variables of their own, and Kubernetes
//! gives each pod such as `ULLAGE_PORT` for a service named `ullage`. So no variable with this prefix
//! is there by chance, and one that names no key can stop the start.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use super::ignored;

const PREFIX: &str = "ULLAGE_CONF_";

pub(super) struct Variable {
    pub(super) name: String,
    /// The key that it sets, or else the cure.
    pub(super) key: Result<&'static str, String>,
    /// It is `None` if it is not UTF-8.
    pub(super) value: Option<String>,
}

pub(crate) fn is_setting(name: &OsStr) -> bool {
    let start = name.as_encoded_bytes().get(..PREFIX.len());
    start.is_some_and(|start| start.eq_ignore_ascii_case(PREFIX.as_bytes()))
}

/// The settings in an environment, in the order of their names.
pub(super) fn find(
    environment: impl IntoIterator<Item = (OsString, OsString)>,
    keys: &[&'static str],
) -> Vec<Variable> {
    let settings = environment.into_iter().filter(|(name, _)| is_setting(name));
    let mut found: Vec<Variable> = Vec::new();
    for (name, value) in BTreeMap::from_iter(settings) {
        let name = name.to_string_lossy().into_owned();
        let key = key_of(&name[PREFIX.len()..], keys).and_then(|key| {
            match found.iter().find(|other| other.key == Ok(key)) {
                Some(other) => Err(format!("{} sets {key} too; remove one", other.name)),
                None => Ok(key),
            }
        });
        let value = value.into_string().ok();
        found.push(Variable { name, key, value });
    }
    found
}

/// Case and separators do not count, so nobody has to guess where `dLegerSelfId` has its words.
fn key_of(written: &str, keys: &[&'static str]) -> Result<&'static str, String> {
    let bare = |text: &str| text.replace(['_', '.'], "").to_ascii_lowercase();
    let written = bare(written);
    let distances = (keys.iter()).map(|&key| (strsim::osa_distance(&written, &bare(key)), key));
    match distances.min() {
        Some((0, key)) => Ok(key),
        Some((distance, key)) if distance <= ignored::max_typos(key) => Err(format!(
            "there is no such setting; did you mean {}?",
            name_of(key)
        )),
        _ => Err("this server has no such setting; remove the variable".into()),
    }
}

fn name_of(key: &str) -> String {
    let mut name = PREFIX.to_owned();
    let mut is_after_lower_case = false;
    for c in key.chars() {
        if c == '.' || c.is_ascii_uppercase() && is_after_lower_case {
            name.push('_');
        }
        name.extend((c != '.').then(|| c.to_ascii_uppercase()));
        is_after_lower_case = c.is_ascii_lowercase();
    }
    name
}

#[cfg(test)]
mod tests {
    use super::super::keys;
    use super::*;

    #[test]
    fn every_key_has_a_variable_of_its_own() {
        for sections in [keys::BROKER, keys::NAME_SERVER] {
            let keys = Vec::from_iter(keys::all(sections).map(|key| key.name));
            let environment = keys.iter().map(|key| (name_of(key).into(), (*key).into()));
            let found = find(environment, &keys);
            assert_eq!(found.len(), keys.len());
            for Variable { key, value, .. } in found {
                assert_eq!(key.ok(), value.as_deref());
            }
        }
        assert_eq!(name_of("brokerIP1"), "ULLAGE_CONF_BROKER_IP1");
        assert_eq!(
            name_of("tls.server.keyPath"),
            "ULLAGE_CONF_TLS_SERVER_KEY_PATH"
        );
    }
}
