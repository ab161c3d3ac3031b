//! Keeps the users in `users.json`, and their latest changes in `users.journal`. Followers get both
//! as they get the topics. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use serde::{Deserialize, Serialize};
use ullage_engine::{Journal, SavedFile, Volume, disk};

use super::change::{Change, Outcome};
use super::info::{AclInfo, UserInfo};
use super::login::Login;
use super::user::{User, Users};
use crate::error::{RequestError, quote};
use crate::name_map::NameMap;

/// The engine lets only their owner read files of this name.
pub(crate) const FILE: &str = "users.json";
pub(crate) const JOURNAL_FILE: &str = "users.journal";
const VERSION: u32 = 1;
/// With these limits, either list usually fits in one answer.
const MAX_USERS: usize = 50_000;
const MAX_ENTRIES: usize = 150_000;
/// The journal may grow to about the size of the file, so that a change costs the same at any size.
const JOURNAL_BYTES_PER_ROW: u64 = 128;
const MIN_JOURNAL_BYTES: u64 = 64 << 10;

/// The one writer of users, for one term as the leader.
pub(crate) struct UserStore {
    volume: Volume,
    users: Arc<Users>,
    /// There is none at a start or after a failure, when the files may differ from the table.
    journal: Option<Journal>,
    migrated: BTreeSet<String>,
    /// The entries and addresses of all users together.
    entries: usize,
}

/// The users that the settings ask for.
#[derive(Default)]
pub(crate) struct Seeds {
    /// This super user is made whenever it is absent, which is the way back in after a mistake.
    pub(crate) first: Option<Arc<Login>>,
    /// Each of these is made once, so that it stays deleted.
    pub(crate) migrated: Vec<User>,
}

#[derive(Default)]
pub(crate) struct Stored {
    pub(crate) users: BTreeMap<String, User>,
    migrated: BTreeSet<String>,
}

#[derive(Default, Deserialize, Serialize)]
struct Contents {
    users: Vec<Row>,
    migrated: BTreeSet<String>,
}

#[derive(Deserialize, Serialize)]
struct Row {
    user: UserInfo,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    acl: Option<AclInfo>,
}

/// It replaces or deletes a whole user, so applying it twice does no harm.
type Record = (String, Option<Row>);

impl UserStore {
    pub(crate) fn open(volume: &Volume, users: &Arc<Users>, seeds: &Seeds) -> anyhow::Result<Self> {
        let Stored {
            users: mut all,
            mut migrated,
        } = Stored::load(volume)?;
        let before = (all.len(), migrated.len());
        let first = (seeds.first.clone()).map(|it| (User::new(it, true), "initAuthenticationUser"));
        let fresh = (seeds.migrated.iter()).filter(|it| migrated.insert(it.name().to_owned()));
        let fresh = fresh.map(|user| (user.clone(), "migrateAuthFromV1Enabled"));
        for (user, key) in first.into_iter().chain(fresh) {
            if !all.contains_key(user.name()) {
                let name = quote(user.name());
                tracing::info!(target: crate::audit::TARGET, "audit: {key} created user {name}");
                all.insert(user.name().to_owned(), user);
            }
        }
        let has_grown = before != (all.len(), migrated.len());
        let mut store = Self {
            volume: volume.clone(),
            users: Arc::clone(users),
            journal: None,
            migrated,
            entries: all.values().map(User::size).sum(),
        };
        users.replace(all.into_values());
        if has_grown && let Err(error) = store.save(&users.table.load_full()) {
            tracing::warn!("{error}; the new users are saved with the next change, or made again");
        }
        Ok(store)
    }

    /// Fails if no one could get in, and warns if no one could put that right.
    pub(crate) fn check_way_in(&self) -> anyhow::Result<()> {
        const CURE: &str = r#"set initAuthenticationUser={"username":"…","password":"…"}"#;
        let (table, has_inner) = (self.users.table.load(), self.users.inner.is_some());
        ensure!(
            has_inner || table.len() > 0,
            "authenticationEnabled is on and the store has no user, so no one could get in; {CURE}"
        );
        if !has_inner && !table.values().any(|it| it.is_super && it.is_enabled) {
            tracing::warn!("no super user is enabled; to make one, {CURE} with a new name");
        }
        Ok(())
    }

    /// The change is durable before anyone sees it.
    pub(crate) fn change(
        &mut self,
        name: &str,
        change: &Change,
        is_by_super: bool,
    ) -> Result<Outcome, RequestError> {
        let table = self.users.table.load_full();
        let before = table.get(name).cloned();
        let after = change.apply(name, before.as_deref())?.map(Arc::new);
        let inner = self.users.inner.as_ref().filter(|it| it.name() == name);
        let touched = [before.as_deref(), after.as_deref(), inner];
        if !is_by_super && touched.iter().flatten().any(|it| it.is_super) {
            return Err(RequestError::forbidden(
                "only a super user may create, change or delete a super user",
            ));
        }
        let is_like =
            |inner: &User, new: &User| new.login == inner.login && new.is_super && new.is_enabled;
        if inner.is_some_and(|inner| !after.as_ref().is_some_and(|new| is_like(inner, new))) {
            return Err(RequestError::forbidden(format!(
                "user {} is as innerClientAuthenticationCredentials says; change it in broker.conf",
                quote(name)
            )));
        }
        // An imported store may be over a limit already, so only what adds to the excess is refused.
        let size = |user: &Option<Arc<User>>| user.as_deref().map_or(0, User::size);
        let entries = self.entries - size(&before) + size(&after);
        if before.is_none() && after.is_some() && table.len() >= MAX_USERS {
            return Err(RequestError::failed(format!(
                "there are {MAX_USERS} users, which is the limit; delete unused ones"
            )));
        }
        if entries > MAX_ENTRIES.max(self.entries) {
            return Err(RequestError::failed(format!(
                "all policies together may have {MAX_ENTRIES} entries and addresses; use prefixes and ranges"
            )));
        }
        // After a failure the files may hold a change that was refused, so even no change is saved.
        if before != after || self.journal.is_none() && table.len() > 0 {
            let mut next = NameMap::clone(&table);
            next.set(name, after.clone());
            let record = (name.to_owned(), after.as_deref().map(Row::of));
            (self.persist(record, &next)).map_err(RequestError::unavailable)?;
            self.users.table.store(Arc::new(next));
            self.entries = entries;
        }
        Ok(Outcome { before, after })
    }

    fn persist(&mut self, record: Record, next: &NameMap<User>) -> disk::Result<()> {
        let limit = MIN_JOURNAL_BYTES + (next.len() + self.entries) as u64 * JOURNAL_BYTES_PER_ROW;
        if let Some(journal) = self.journal.take() {
            match journal.append(&[record], limit) {
                Ok(journal) => self.journal = journal,
                Err(error) => tracing::warn!("{error}; saving all users instead"),
            }
        }
        match self.journal {
            Some(_) => Ok(()),
            None => self.save(next),
        }
    }

    fn save(&mut self, table: &NameMap<User>) -> disk::Result<()> {
        let users = table.values().map(|user| &**user);
        self.journal = Some(save(&self.volume, users, self.migrated.clone())?);
        Ok(())
    }
}

impl Stored {
    pub(crate) fn load(volume: &Volume) -> anyhow::Result<Self> {
        let file = SavedFile::new(volume, FILE);
        let contents: Option<Contents> = match file.was_ever_saved()? {
            true => file.load_json(VERSION)?,
            false => None,
        };
        let records = Journal::read::<Record>(volume, JOURNAL_FILE, contents.is_some())?;
        if contents.is_none() && records.is_some() {
            tracing::warn!(
                "config/{FILE} and its backup are missing; the users that they held are lost"
            );
        }
        let Contents { users, migrated } = contents.unwrap_or_default();
        let rows = (users.into_iter()).map(|row| (row.user.username.clone(), Some(row)));
        let mut latest = BTreeMap::from_iter(rows);
        latest.extend(records.into_iter().flatten());
        let rows = latest
            .into_iter()
            .filter_map(|(name, row)| Some((name, row?)));
        let users = rows.map(|(name, row)| match row.to_user() {
            Ok(user) => Ok((name, user)),
            Err(why) => Err(anyhow!("{:?}, user {}: {why}", file.path(), quote(&name))),
        });
        Ok(Self {
            users: users.collect::<anyhow::Result<_>>()?,
            migrated,
        })
    }
}

/// Replaces the users of a store on which no broker runs.
pub(crate) fn replace(volume: &Volume, users: &[User]) -> disk::Result<()> {
    save(volume, users.iter(), BTreeSet::new()).map(drop)
}

/// A crash between the two steps leaves the old journal, which undoes nothing that was acknowledged.
fn save<'a>(
    volume: &Volume,
    users: impl Iterator<Item = &'a User>,
    migrated: BTreeSet<String>,
) -> disk::Result<Journal> {
    let users = Vec::from_iter(users.map(Row::of));
    SavedFile::new(volume, FILE).save_json(VERSION, &Contents { users, migrated })?;
    Journal::create(volume, JOURNAL_FILE)
}

impl Row {
    fn of(user: &User) -> Self {
        Self {
            user: UserInfo::of(user, true),
            acl: AclInfo::of(user, ""),
        }
    }

    fn to_user(&self) -> Result<User, String> {
        let mut user = self.user.to_user(None)?;
        (self.acl.iter()).try_for_each(|acl| acl.add_to(&mut user))?;
        Ok(user)
    }
}
