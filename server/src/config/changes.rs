//! The settings as text, and the few that may change while the broker runs.

use ullage_engine::retention::Limits;

use super::reader::{Reader, excerpt};
use super::retention::Retention;
use super::{Given, InForce, Origin, Settings, Texts, keys, properties};

const MAX_VALUE_BYTES: usize = 256;

/// Reads a request's body, which is in the syntax of broker.conf.
pub(crate) fn parse_changes(bytes: &[u8]) -> Result<Texts, String> {
    let entries = properties::parse(bytes)
        .map_err(|error| format!("line {}: {}", error.line, error.problem))?;
    let pair = |entry: properties::Entry| {
        let value = entry.value.ok_or("a value is not UTF-8")?;
        Ok((entry.key, value.trim().to_owned()))
    };
    entries.into_iter().map(pair).collect()
}

impl Settings {
    /// These settings with all of the changes, or why not. A start checks the values likewise.
    pub(crate) fn changed(&self, changes: &Texts) -> Result<Self, String> {
        let changeable = keys::all(keys::BROKER).filter(|key| key.is_changeable);
        let mut changeable = Vec::from_iter(changeable.map(|key| key.name));
        changeable.sort();
        for (key, value) in changes {
            if !changeable.contains(&key.as_str()) {
                return Err(format!(
                    "{} cannot change while the broker runs; edit broker.conf and restart it. \
                     These can: {}",
                    excerpt(key, 100),
                    changeable.join(", ")
                ));
            }
            if value.len() > MAX_VALUE_BYTES {
                return Err(format!("{key} may be {MAX_VALUE_BYTES} bytes long"));
            }
        }
        let given = self.in_force.iter().filter_map(|setting| {
            let (value, origin) = match changes.get(setting.key) {
                Some(value) => (value.clone(), Origin::Update),
                None => (setting.value.clone()?, setting.origin.clone()),
            };
            let key = setting.key;
            Some(Given { key, value, origin })
        });
        self.read_again(given.collect())
    }

    /// These settings, with the keys that may change as `new` has them.
    pub(crate) fn reloaded(&self, new: &InForce) -> Result<Self, String> {
        let given = keys::all(keys::BROKER).filter_map(|key| {
            let source = if key.is_changeable {
                new
            } else {
                &self.in_force
            };
            let setting = source.find(key.name)?;
            Some(Given {
                key: key.name,
                value: setting.value.clone()?,
                origin: setting.origin.clone(),
            })
        });
        self.read_again(given.collect())
    }

    /// Reads the keys that may change, and those that they depend on.
    fn read_again(&self, given: Vec<Given>) -> Result<Self, String> {
        let (mut changed, mut reader) = (self.clone(), Reader::without_file(keys::BROKER));
        reader.give(given);
        changed.retention = Retention::read(&mut reader, self.file_bytes);
        changed.default_mode = super::ConsumeMode::read(&mut reader);
        changed.permission = super::settings::permission(&mut reader);
        (
            changed.auto_create_topics,
            changed.default_queue_count,
            changed.auto_create_groups,
        ) = super::settings::on_demand(&mut reader);
        for setting in reader.take_in_force().iter() {
            (changed.in_force).record(
                setting.key,
                setting.value.as_deref(),
                setting.origin.clone(),
            );
        }
        let faults = Vec::from_iter(reader.finish().refusals.into_iter().map(|note| note.text));
        if !faults.is_empty() {
            return Err(faults.join("; "));
        }
        Ok(changed)
    }

    /// Refuses a new change that is forbidden, or that would do nothing or something else.
    pub(crate) fn check_effect(&self, changes: &Texts) -> Result<(), String> {
        if let Some(key) = (self.fixed_keys.iter()).find(|key| changes.contains_key(*key)) {
            return Err(format!(
                "{key} is in configBlackList; edit broker.conf and restart the broker"
            ));
        }
        let keys = super::retention::RATIO_KEYS.iter().enumerate();
        for (level, key) in keys.filter(|(_, key)| changes.contains_key(**key)) {
            match self.retention.rules.limits {
                Limits::FreeBytes(_) => {
                    return Err(format!("{key} has no effect while diskMinFreeBytes is set"));
                }
                Limits::Percent(percents)
                    if changes[*key]
                        .parse()
                        .is_ok_and(|asked: u8| asked != percents[level]) =>
                {
                    let nearest = percents[level];
                    return Err(format!("{key} cannot go that far; write {nearest}"));
                }
                Limits::Percent(_) => {}
            }
        }
        Ok(())
    }
}

/// Writes the keys and values in the syntax of `java.util.Properties`.
pub(crate) fn to_properties(texts: &Texts) -> String {
    let line = |(key, value): (_, &String)| format!("{key}={}\n", properties::escape(value));
    texts.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_add_a_line() {
        let texts = Texts::from([("a".into(), "中\\\nb=😀".into())]);
        assert_eq!(parse_changes(to_properties(&texts).as_bytes()), Ok(texts));
    }
}
