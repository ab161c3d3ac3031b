//! RocketMQ 5's users, and the table of them that any thread reads without a lock.

use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::login::Login;
use super::policy::{Entry, Kind, Policies, Resource};
use super::rights::{Rights, action};
use crate::error::{RequestError, quote};
use crate::name_map::NameMap;
use crate::names;

#[derive(Clone, PartialEq)]
pub(crate) struct User {
    pub(crate) login: Arc<Login>,
    /// A super user may do anything, whatever its policies say.
    pub(crate) is_super: bool,
    pub(crate) is_enabled: bool,
    pub(super) policies: Policies,
}

/// It lasts as long as the process, whether that leads or follows.
pub(crate) struct Users {
    /// Peers sign as this user. It is not stored, since they must get in before they have a store.
    pub(super) inner: Option<User>,
    pub(super) table: ArcSwap<NameMap<User>>,
}

impl User {
    pub(crate) fn new(login: Arc<Login>, is_super: bool) -> Self {
        Self {
            login,
            is_super,
            is_enabled: true,
            policies: Policies::default(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        self.login.name()
    }

    pub(super) fn size(&self) -> usize {
        self.policies.entries().map(Entry::size).sum()
    }

    pub(super) fn check(
        &self,
        kind: Kind,
        name: &str,
        rights: Rights,
        address: IpAddr,
    ) -> Result<(), RequestError> {
        if self.is_super {
            return Ok(());
        }
        // These hold the waiting messages of every topic, so no wildcard gives them away.
        let is_closed = || kind == Kind::Topic && names::is_internal_topic(name);
        let cause = match self.policies.decide((kind, name), rights.actions, address) {
            Some(entry) if !entry.allows => {
                format!(
                    "its entry for {} denies that",
                    quote(&entry.resource.to_string())
                )
            }
            Some(entry) if !entry.resource.is_prefix || !is_closed() => return Ok(()),
            Some(_) => "a system topic must be allowed by its whole name".to_owned(),
            None => "allow it with `ullage user allow`".to_owned(),
        };
        let resource = match name {
            "" => Resource::all(kind),
            _ => Resource::named(kind, name),
        };
        Err(RequestError::forbidden(format!(
            "user {} at {address} lacks {} on {}; {cause}",
            quote(self.name()),
            action::names(rights.actions).join(" or "),
            quote(&resource.to_string())
        )))
    }
}

impl Users {
    pub(crate) fn new(inner: Option<Arc<Login>>) -> Arc<Self> {
        Arc::new(Self {
            inner: inner.map(|login| User::new(login, true)),
            table: ArcSwap::default(),
        })
    }

    pub(crate) fn replace(&self, users: impl IntoIterator<Item = User>) {
        let mut table = NameMap::default();
        for user in users.into_iter().map(Arc::new) {
            table.set(user.name(), Some(Arc::clone(&user)));
        }
        self.table.store(Arc::new(table));
    }

    pub(crate) fn stored(&self, name: &str) -> Option<Arc<User>> {
        self.table.load().get(name).cloned()
    }

    /// The stored users, in the order of their names.
    pub(crate) fn list(&self) -> Vec<Arc<User>> {
        let mut users = Vec::from_iter(self.table.load_full().values().cloned());
        users.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        users
    }

    pub(super) fn find<T>(&self, name: Option<&str>, then: impl FnOnce(Option<&User>) -> T) -> T {
        let table = self.table.load();
        let inner = self.inner.as_ref().filter(|it| Some(it.name()) == name);
        then(inner.or_else(|| Some(&**table.get(name?)?)))
    }
}
