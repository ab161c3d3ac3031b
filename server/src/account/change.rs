//! What may be asked of a user and its policies, and what comes of it.

use std::sync::Arc;

use super::info::{AclInfo, UserInfo, policy_type};
use super::policy::{Policies, PolicyType, Resource};
use super::user::User;
use crate::error::{RequestError, quote};

/// A check walks through so many entries and addresses of one resource at most.
const MAX_WORK: usize = 1024;

pub(crate) enum Change {
    Create(UserInfo),
    Update(UserInfo),
    Delete,
    PutEntries(AclInfo),
    /// An empty resource stands for all of them.
    DeleteEntries {
        policy: String,
        resource: String,
    },
}

/// `None` stands for a user that does not exist.
pub(crate) struct Outcome {
    pub(super) before: Option<Arc<User>>,
    pub(super) after: Option<Arc<User>>,
}

impl Change {
    /// Returns the user as it is to be. The codes of the refusals are RocketMQ's.
    pub(super) fn apply(
        &self,
        name: &str,
        old: Option<&User>,
    ) -> Result<Option<User>, RequestError> {
        let changed = match (self, old) {
            (Self::Delete, _) => return Ok(None),
            (Self::Create(_), Some(_)) => {
                return Err(RequestError::forbidden(format!(
                    "user {} exists; change it with `ullage user update`",
                    quote(name)
                )));
            }
            (Self::Create(info), None) => info.to_user(None),
            (_, None) => return Err(Self::no_user(name)),
            (Self::Update(info), Some(old)) => info.to_user(Some(old)),
            (Self::PutEntries(acl), Some(old)) => put_entries(old, acl),
            (Self::DeleteEntries { policy, resource }, Some(old)) => {
                delete_entries(old, policy, resource)
            }
        };
        changed.map(Some).map_err(RequestError::invalid)
    }

    pub(crate) fn no_user(name: &str) -> RequestError {
        RequestError::forbidden(format!(
            "there is no user {}; create it with `ullage user create`",
            quote(name)
        ))
    }
}

fn put_entries(old: &User, acl: &AclInfo) -> Result<User, String> {
    let entries = acl.entries()?;
    if entries.is_empty() {
        return Err("the request has no entry; name a resource".into());
    }
    // No topic or group has such a name, so a denial would deny nothing.
    let mut resources = entries.iter().map(|entry| &entry.resource);
    if let Some(resource) = resources.find(|it| {
        it.name.contains(['*', '?', ',', ';', ' ', '"', '\''])
            || it.name.is_empty() && !it.is_prefix
    }) {
        return Err(Resource::refusal(&resource.to_string()));
    }
    let policies = old.policies.with(entries);
    if policies.most_work() > MAX_WORK.max(old.policies.most_work()) {
        return Err(format!(
            "a resource may have {MAX_WORK} entries and addresses; write ranges, such as 10.0.0.0/24"
        ));
    }
    Ok(User {
        policies,
        ..old.clone()
    })
}

/// RocketMQ's tools cannot name a policy, so a Default entry is meant where there is no Custom one.
fn delete_entries(old: &User, policy: &str, resource: &str) -> Result<User, String> {
    let policies = match resource.trim() {
        "" => Policies::default(),
        text => {
            let (named, resource) = (policy_type(policy)?, Resource::parse(text)?);
            let mut entries = old.policies.entries();
            let first = entries
                .find(|it| it.resource == resource)
                .map(|it| it.policy);
            let policy = named.or(first).unwrap_or(PolicyType::Custom);
            old.policies.without(policy, &resource)
        }
    };
    Ok(User {
        policies,
        ..old.clone()
    })
}

impl Outcome {
    /// Describes each difference for the audit trail, with no password.
    pub(crate) fn deeds(&self, name: &str) -> Vec<String> {
        let state = |user: &User| {
            let kind = if user.is_super { "Super" } else { "Normal" };
            let status = if user.is_enabled {
                "enabled"
            } else {
                "disabled"
            };
            format!("{kind}, {status}")
        };
        let name = quote(name);
        let (old, new) = match (&self.before, &self.after) {
            (None, None) => return Vec::new(),
            (None, Some(new)) => return vec![format!("created user {name}: {}", state(new))],
            (Some(old), None) => return vec![format!("deleted user {name}: {}", state(old))],
            (Some(old), Some(new)) => (old, new),
        };
        let mut deeds = Vec::new();
        if old.login != new.login {
            deeds.push(format!("changed the password of user {name}"));
        }
        let (was, is) = (state(old), state(new));
        if was != is {
            deeds.push(format!("changed user {name} from {was} to {is}"));
        }
        for (verb, one, other) in [("took from", old, new), ("gave", new, old)] {
            let entries = one.policies.entries().filter(|it| !other.policies.has(it));
            deeds.extend(entries.map(|entry| format!("{verb} user {name} the entry {entry}")));
        }
        deeds
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::super::login::Login;
    use super::super::policy::tests::policies;
    use super::*;

    fn billing() -> User {
        User {
            policies: policies(&[
                "Allow Pub Topic:a",
                "Default Allow Sub Topic:a",
                "Deny All *",
            ]),
            ..User::new(Login::new("billing", "hunter2"), false)
        }
    }

    fn deeds(old: &User, change: Change) -> Result<(User, Vec<String>), String> {
        let new = change
            .apply("billing", Some(old))
            .map_err(|it| it.message)?
            .unwrap();
        let (before, after) = (Some(old.clone().into()), Some(new.clone().into()));
        Ok((new, Outcome { before, after }.deeds("billing")))
    }

    fn put(resource: &str, action: &str, sources: &[&str], decision: &str) -> Change {
        let entry = json!({"resource": resource, "actions": [action], "sourceIps": sources, "decision": decision});
        Change::PutEntries(from_value(json!({"policies": [{"entries": [entry]}]})).unwrap())
    }

    #[test]
    fn an_update_leaves_what_it_does_not_name_and_is_told_without_the_password() {
        let info = json!({"username": "billing", "password": "hunter3", "userStatus": "DISABLE"});
        let (new, told) = deeds(&billing(), Change::Update(from_value(info).unwrap())).unwrap();
        assert!(new.policies == billing().policies);
        assert_eq!(
            told,
            [
                r#"changed the password of user "billing""#,
                r#"changed user "billing" from Normal, enabled to Normal, disabled"#
            ]
        );
    }

    #[test]
    fn an_entry_takes_the_place_of_its_resources_in_its_own_policy() {
        let change = put("topic:a", " sub", &["10.0.0.0/8"], "deny");
        assert_eq!(
            deeds(&billing(), change).unwrap().1,
            [
                r#"took from user "billing" the entry Custom Allow Pub on "Topic:a""#,
                r#"gave user "billing" the entry Custom Deny Sub on "Topic:a" from 10.0.0.0/8"#
            ]
        );
    }

    #[test]
    fn a_deletion_that_names_no_policy_takes_the_custom_entry_first() {
        let delete = |user: &User, resource: &str| {
            let (policy, resource) = (String::new(), resource.to_owned());
            deeds(user, Change::DeleteEntries { policy, resource })
        };
        let (once, told) = delete(&billing(), "Topic:a").unwrap();
        assert!(told.len() == 1 && told[0].contains("Custom Allow"));
        assert!(delete(&once, "Topic:a").unwrap().0.policies == policies(&["Deny All *"]));
        assert_eq!(delete(&billing(), "").unwrap().1.len(), 3);
        // RocketMQ deletes every entry after this slip.
        assert!(delete(&billing(), "a").is_err());
    }

    #[test]
    fn an_entry_that_could_be_misread_is_refused() {
        for (change, words) in [
            (put("orders", "Pub", &[], "Deny"), "no resource"),
            (put("Topic:", "Pub", &[], "Deny"), "no resource"),
            (put("Topic:*-dev", "Pub", &[], "Deny"), "no resource"),
            (put("Topic:a*b*", "Pub", &[], "Allow"), "no resource"),
            (put("Topic:a", "Pub|Sub", &[], "Deny"), "no action"),
            (put("Topic:a", "Any", &[], "Deny"), "no action"),
            (put("Topic:a", "Pub", &[""], "Allow"), "no address"),
            (put("Topic:a", "Pub", &["10.0.*.*"], "Deny"), "no address"),
            (put("Topic:a", "Pub", &["::1"; MAX_WORK], "Deny"), "ranges"),
            (put("Topic:a", "Pub", &[], "Grant"), "no decision"),
            (put("Topic:a", "Pub", &[], ""), "needs a decision"),
        ] {
            let refusal = deeds(&billing(), change).err().unwrap();
            assert!(refusal.contains(words), "{refusal}");
        }
    }
}
