//! The accounts of `plain_acl.yml`, and what each comes to as a user.

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::RandomState;

use super::address::Pattern;
use super::login::Login;
use super::policy::{Entry, Kind, Policies, PolicyType, Resource};
use super::rights::{MAY_PUB, MAY_SUB, Permissions, Rights, action};
use super::user::User;
use crate::error::{RequestError, quote};
use crate::names::{self, TRACE_TOPIC};

#[derive(Default)]
pub(crate) struct PlainAccounts {
    /// These addresses may do anything, unsigned.
    pub(crate) white_list: Vec<Pattern>,
    pub(crate) by_key: HashMap<String, PlainAccount, RandomState>,
}

pub(crate) struct PlainAccount {
    pub(crate) login: Arc<Login>,
    /// From these addresses, naming the account is enough for any request.
    pub(crate) white_list: Vec<Pattern>,
    pub(crate) is_admin: bool,
    pub(crate) topics: Grants,
    pub(crate) groups: Grants,
}

#[derive(Default)]
pub(crate) struct Grants {
    pub(crate) by_name: HashMap<String, Permissions, RandomState>,
    pub(crate) otherwise: Permissions,
}

impl PlainAccount {
    pub(crate) fn check(&self, kind: Kind, name: &str, rights: Rights) -> Result<(), RequestError> {
        let (grants, list, wanted) = match (kind, rights.permissions) {
            (Kind::Topic, Some(wanted)) => (&self.topics, "topic", wanted),
            (Kind::Group, Some(wanted)) => (&self.groups, "group", wanted),
            _ if self.is_admin => return Ok(()),
            _ => return Err(self.is_no_admin()),
        };
        let listed = grants.by_name.get(name).copied();
        // These hold the waiting messages of every topic, so no default gives them away.
        let is_closed = || kind == Kind::Topic && !self.is_admin && names::is_internal_topic(name);
        let held = listed.unwrap_or_else(|| if is_closed() { 0 } else { grants.otherwise });
        if held & wanted != 0 || self.is_admin && !self.has_lists() {
            return Ok(());
        }
        Err(RequestError::forbidden(format!(
            "account {} lacks {} on {list} {}; grant it under {list}Perms in plain_acl.yml",
            quote(self.login.name()),
            match wanted {
                MAY_PUB => "PUB",
                MAY_SUB => "SUB",
                _ => "PUB or SUB",
            },
            quote(name)
        )))
    }

    pub(super) fn is_no_admin(&self) -> RequestError {
        RequestError::forbidden(format!(
            "this request needs an account with admin: true, unlike {}",
            quote(self.login.name())
        ))
    }

    /// As in RocketMQ, an admin that has lists is held to them and to its defaults.
    pub(crate) fn has_lists(&self) -> bool {
        !self.topics.by_name.is_empty() || !self.groups.by_name.is_empty()
    }

    /// A list takes away what a default gives, so that becomes a denial.
    pub(crate) fn to_user(&self) -> User {
        let traces = Resource::named(Kind::Topic, TRACE_TOPIC);
        let mut entries = vec![Entry::new(PolicyType::Default, traces, MAY_PUB, true)];
        for (kind, grants) in [(Kind::Topic, &self.topics), (Kind::Group, &self.groups)] {
            let all = Resource::all(kind);
            entries.push(Entry::new(PolicyType::Default, all, grants.otherwise, true));
            for (name, &held) in &grants.by_name {
                let denied = match held {
                    0 => action::ALL,
                    _ => grants.otherwise & !held & (MAY_PUB | MAY_SUB),
                };
                entries.extend([(held, true), (denied, false)].map(|(actions, allows)| {
                    Entry::new(
                        PolicyType::Custom,
                        Resource::named(kind, name),
                        actions,
                        allows,
                    )
                }));
            }
        }
        entries.retain(|entry| entry.actions != 0 && !self.is_admin);
        User {
            policies: Policies::default().with(entries),
            ..User::new(Arc::clone(&self.login), self.is_admin)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::rights::{PUB, SUB};
    use super::*;

    #[test]
    fn as_a_user_an_account_may_send_and_consume_just_what_it_could() {
        for (listed, otherwise) in (0..16).map(|both| (both / 4, both % 4)) {
            let grants = || Grants {
                by_name: HashMap::from_iter([("listed".to_owned(), listed)]),
                otherwise,
            };
            let account = PlainAccount {
                login: Login::new("billing", "secret"),
                white_list: Vec::new(),
                is_admin: false,
                topics: grants(),
                groups: grants(),
            };
            let user = account.to_user();
            for (kind, rights) in [(Kind::Topic, PUB), (Kind::Topic, SUB), (Kind::Group, SUB)] {
                for name in ["listed", "other", "SCHEDULE_TOPIC_XXXX"] {
                    assert_eq!(
                        user.check(kind, name, rights, [10, 0, 0, 1].into()).is_ok(),
                        account.check(kind, name, rights).is_ok(),
                        "{listed} {otherwise} {kind:?} {rights:?} {name}"
                    );
                }
            }
        }
    }
}
