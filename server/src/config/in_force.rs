//! The record of what each key came to, and why.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use super::keys;

/// Keys with their values, as a broker.conf would have them.
pub(crate) type Texts = BTreeMap<String, String>;

/// Stands in for the value of a secret.
pub(super) const MASK: &str = "******";

/// Every key that Ullage reads, in alphabetical order. It holds no secret.
#[derive(Clone, Debug, Default)]
pub(crate) struct InForce(Vec<Setting>);

#[derive(Clone, Debug)]
pub(crate) struct Setting {
    pub(crate) key: &'static str,
    /// The value is as RocketMQ would need it: sizes in bytes, constants in capitals. It is `None`
    /// if the key is not set and has no default.
    pub(crate) value: Option<String>,
    pub(crate) origin: Origin,
    /// A secret's `value` is a row of stars.
    pub(crate) is_secret: bool,
    /// This tells two values apart even if they are secret. Its key never leaves the process.
    digest: u64,
}

/// How the settings, read again, differ from those in force.
#[derive(Default)]
pub(crate) struct Differences {
    /// Each key comes with its old value and its new one.
    pub(crate) live: Vec<(&'static str, [Option<String>; 2])>,
    pub(crate) need_restart: Vec<&'static str>,
}

/// Where a value came from, from the weakest to the strongest.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Origin {
    Default,
    /// This holds the name of a variable that may be meant for other programs.
    Environment(&'static str),
    /// This holds the file's name, fit for a terminal, and the line in it.
    TlsFile(String, usize),
    Line(usize),
    /// This holds the name of an `ULLAGE_CONF_` variable, fit for a terminal.
    Variable(String),
    /// This holds the flag as it is typed.
    Flag(&'static str),
    /// `updateBrokerConfig`, whose changes are kept in the store.
    Update,
}

/// A value from outside the file. A flag beats the file, and the file beats `NAMESRV_ADDR`.
pub(crate) struct Given {
    pub(crate) key: &'static str,
    pub(crate) value: String,
    pub(crate) origin: Origin,
}

impl InForce {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Setting> {
        self.0.iter()
    }

    /// The keys that have a value.
    pub(crate) fn texts(&self) -> Texts {
        let pair = |setting: &Setting| Some((setting.key.into(), setting.value.clone()?));
        self.iter().filter_map(pair).collect()
    }

    pub(super) fn record(&mut self, key: &'static str, value: Option<&str>, origin: Origin) {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let is_secret = is_secret(key);
        let setting = Setting {
            key,
            value: value.map(|value| if is_secret { MASK } else { value }.to_owned()),
            origin,
            is_secret,
            digest: HASHER.hash_one(value),
        };
        match self.0.binary_search_by_key(&key, |setting| setting.key) {
            Ok(at) => self.0[at] = setting,
            Err(at) => self.0.insert(at, setting),
        }
    }

    /// Enters a value that was worked out and not read: a default that depends on the host or on
    /// other keys, or a number that was kept within bounds.
    pub(crate) fn settle(&mut self, key: &'static str, value: impl Display) {
        self.record(key, Some(&value.to_string()), self.origin(key));
    }

    pub(crate) fn origin(&self, key: &str) -> Origin {
        (self.find(key)).map_or(Origin::Default, |setting| setting.origin.clone())
    }

    pub(super) fn find(&self, key: &str) -> Option<&Setting> {
        self.iter().find(|setting| setting.key == key)
    }

    /// Takes the keys that may change from `new`.
    pub(crate) fn adopt_live_keys(&mut self, new: &Self) -> Differences {
        let mut differences = Differences::default();
        for key in BTreeSet::from_iter(self.iter().chain(new.iter()).map(|it| it.key)) {
            let both = [&*self, new].map(|it| it.find(key).filter(|it| it.value.is_some()));
            let ([old, now], values) = (
                both.map(|it| Some(it?.digest)),
                both.map(|it| it?.value.clone()),
            );
            let mut declared = keys::all(keys::BROKER).chain(keys::all(keys::NAME_SERVER));
            match declared.any(|it| it.name == key && it.is_changeable) {
                _ if old == now => {}
                true => {
                    self.record(key, values[1].as_deref(), new.origin(key));
                    differences.live.push((key, values));
                }
                false => differences.need_restart.push(key),
            }
        }
        differences
    }
}

/// Goes by the name, so that a new key cannot be forgotten.
pub(super) fn is_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    ([
        "token",
        "password",
        "secret",
        "credential",
        "authenticationuser",
    ]
    .iter())
    .any(|word| key.contains(word))
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Environment(name) | Self::Flag(name) => f.write_str(name),
            Self::Variable(name) => f.write_str(name),
            Self::Update => f.write_str("updateBrokerConfig"),
            Self::TlsFile(file, line) => write!(f, "{file}:{line}"),
            Self::Line(line) => write!(f, "line {line}"),
        }
    }
}
