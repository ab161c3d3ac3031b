//! Users and policies in RocketMQ's JSON, which Ullage's own file shares.

use serde::{Deserialize, Serialize};

use super::address::Pattern;
use super::login::Login;
use super::policy::{Entry, PolicyType, Resource};
use super::rights::action;
use super::user::User;
use crate::error::quote;

const MAX_TEXT_BYTES: usize = 256;
const SUBJECT_PREFIX: &str = "User:";

/// In a request, an empty text stands for no change, or for the default.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct UserInfo {
    pub(crate) username: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) password: String,
    pub(crate) user_type: String,
    pub(crate) user_status: String,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct AclInfo {
    pub(crate) subject: String,
    pub(super) policies: Vec<PolicyInfo>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PolicyInfo {
    policy_type: String,
    entries: Vec<EntryInfo>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct EntryInfo {
    pub(crate) resource: String,
    pub(crate) actions: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) source_ips: Vec<String>,
    pub(crate) decision: String,
}

impl UserInfo {
    pub(crate) fn of(user: &User, with_password: bool) -> Self {
        Self {
            username: user.name().to_owned(),
            password: if with_password {
                user.login.secret()
            } else {
                ""
            }
            .to_owned(),
            user_type: if user.is_super { "Super" } else { "Normal" }.to_owned(),
            user_status: if user.is_enabled { "enable" } else { "disable" }.to_owned(),
        }
    }

    /// What this does not say stays as it was.
    pub(crate) fn to_user(&self, old: Option<&User>) -> Result<User, String> {
        let is_given = |text: &&str| !text.trim().is_empty();
        let password = Some(&*self.password).filter(is_given);
        let password = password.or(old.map(|it| it.login.secret()));
        let login = match (Some(&*self.username).filter(is_given), password) {
            (Some(name), Some(password)) if name.len().max(password.len()) <= MAX_TEXT_BYTES => {
                Login::new(name, password)
            }
            _ => {
                return Err(format!(
                    "a user needs a name and a password, each of 1 to {MAX_TEXT_BYTES} bytes"
                ));
            }
        };
        let is_super = which("type of user", &self.user_type, ["Super", "Normal"])?;
        let is_enabled = which("status", &self.user_status, ["enable", "disable"])?;
        Ok(User {
            login,
            is_super: is_super.unwrap_or(old.is_some_and(|it| it.is_super)),
            is_enabled: is_enabled.unwrap_or(old.is_none_or(|it| it.is_enabled)),
            policies: old.map(|it| it.policies.clone()).unwrap_or_default(),
        })
    }
}

impl AclInfo {
    /// Makes the request for these entries in the user's `Custom` policy.
    pub(crate) fn custom(name: &str, entries: Vec<EntryInfo>) -> Self {
        Self {
            subject: Self::subject(name),
            policies: vec![PolicyInfo {
                policy_type: format!("{:?}", PolicyType::Custom),
                entries,
            }],
        }
    }

    pub(crate) fn subject(name: &str) -> String {
        [SUBJECT_PREFIX, name].concat()
    }

    /// Lists each entry with the type of its policy.
    pub(crate) fn listed(&self) -> impl Iterator<Item = (&str, &EntryInfo)> {
        (self.policies.iter())
            .flat_map(|it| it.entries.iter().map(|entry| (&*it.policy_type, entry)))
    }

    /// Gives the entries whose resource contains `filter`, unless there are none.
    pub(crate) fn of(user: &User, filter: &str) -> Option<Self> {
        let policy = |policy: PolicyType| {
            let entries = user.policies.entries().filter(|it| it.policy == policy);
            let entries = entries.map(EntryInfo::of);
            PolicyInfo {
                policy_type: format!("{policy:?}"),
                entries: entries.filter(|it| it.resource.contains(filter)).collect(),
            }
        };
        let mut policies = Vec::from([PolicyType::Custom, PolicyType::Default].map(policy));
        policies.retain(|policy| !policy.entries.is_empty());
        (!policies.is_empty()).then(|| Self {
            subject: Self::subject(user.name()),
            policies,
        })
    }

    /// Reads the user's name from a subject.
    pub(crate) fn name_in(subject: &str) -> Result<&str, String> {
        match subject.split_at_checked(SUBJECT_PREFIX.len()) {
            Some((prefix, name)) if prefix.eq_ignore_ascii_case(SUBJECT_PREFIX) => Ok(name),
            _ => Err(format!("{} is no subject; write User:NAME", quote(subject))),
        }
    }

    /// Gives the user these entries, beside its others.
    pub(crate) fn add_to(&self, user: &mut User) -> Result<(), String> {
        user.policies = user.policies.with(self.entries()?);
        Ok(())
    }

    pub(super) fn entries(&self) -> Result<Vec<Entry>, String> {
        let mut entries = Vec::new();
        for policy in &self.policies {
            let of_type = policy_type(&policy.policy_type)?.unwrap_or(PolicyType::Custom);
            for entry in &policy.entries {
                entries.push(entry.to_entry(of_type)?);
            }
        }
        Ok(entries)
    }
}

impl EntryInfo {
    fn of(entry: &Entry) -> Self {
        Self {
            resource: entry.resource.to_string(),
            actions: Vec::from_iter(action::names(entry.actions).into_iter().map(str::to_owned)),
            source_ips: Vec::from_iter(entry.sources.iter().map(|it| it.0.to_string())),
            decision: if entry.allows { "Allow" } else { "Deny" }.to_owned(),
        }
    }

    /// RocketMQ passes over an action that it does not know, which may drop a denial.
    fn to_entry(&self, policy: PolicyType) -> Result<Entry, String> {
        let known = || action::NAMES.join(", ");
        let mut actions = 0;
        for name in &self.actions {
            let bit = (action::NAMES.iter()).position(|it| it.eq_ignore_ascii_case(name.trim()));
            let refusal = || format!("{} is no action; write one of {}", quote(name), known());
            actions |= 1 << bit.ok_or_else(refusal)?;
        }
        if actions == 0 {
            return Err(format!("an entry needs one or more of {}", known()));
        }
        let sources = self.source_ips.iter().map(|text| {
            let cure = "write 10.0.0.1 or 10.0.0.0/8";
            let pattern = Pattern::parse_cidr(text.trim());
            let pattern =
                pattern.ok_or_else(|| format!("{} is no address; {cure}", quote(text)))?;
            Ok((text.trim().into(), pattern))
        });
        let allows = which("decision", &self.decision, ["Allow", "Deny"])?;
        let allows = allows.ok_or("an entry needs a decision: Allow or Deny")?;
        Ok(Entry {
            sources: sources.collect::<Result<_, String>>()?,
            ..Entry::new(policy, Resource::parse(&self.resource)?, actions, allows)
        })
    }
}

pub(super) fn policy_type(text: &str) -> Result<Option<PolicyType>, String> {
    let is_custom = which("type of policy", text, ["Custom", "Default"])?;
    Ok(is_custom.map(|is_custom| match is_custom {
        true => PolicyType::Custom,
        false => PolicyType::Default,
    }))
}

/// Says whether the text is the first of two words, or gives `None` if it is empty.
fn which(what: &str, text: &str, [first, second]: [&str; 2]) -> Result<Option<bool>, String> {
    match text.trim() {
        "" => Ok(None),
        word if word.eq_ignore_ascii_case(first) => Ok(Some(true)),
        word if word.eq_ignore_ascii_case(second) => Ok(Some(false)),
        word => Err(format!(
            "{} is no {what}; write {first} or {second}",
            quote(word)
        )),
    }
}
