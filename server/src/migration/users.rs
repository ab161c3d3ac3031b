//! RocketMQ keeps its users and policies in RocksDB, so they are asked of a broker that runs.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request::{AUTH_LIST_ACL, AUTH_LIST_USER, GET_BROKER_CONFIG};
use ullage_protocol::{json, response};

use crate::account::{AclInfo, User, UserInfo};
use crate::error::quote;

/// A mirror has the copy under this name, which only its owner may read.
pub(super) const COPY_FILE: &str = "users.copy.json";
const VERSION: u32 = 1;

/// The two lists, as the broker gave them.
#[derive(Deserialize, Serialize)]
pub(crate) struct UserCopy {
    version: u32,
    users: Vec<UserInfo>,
    acls: Vec<AclInfo>,
}

/// Which lists a broker keeps. Asked for another, RocketMQ logs an error.
#[derive(Clone, Copy)]
pub(super) struct Lists {
    pub(super) has_users: bool,
    has_acls: bool,
}

impl Lists {
    /// `config` is the broker's answer about its settings.
    pub(super) fn of(config: &str) -> Self {
        let has = |what: &str| {
            let mut lines = config.lines().filter_map(|line| line.split_once('='));
            lines.any(|(key, value)| match key.strip_prefix(what) {
                Some("MetadataProvider") => !value.trim().is_empty(),
                Some("Enabled") => value.trim() == "true",
                _ => false,
            })
        };
        Self {
            has_users: has("authentication"),
            has_acls: has("authorization"),
        }
    }
}

impl UserCopy {
    pub(crate) async fn fetch(broker: &Connection) -> anyhow::Result<Self> {
        let config = ask(broker, GET_BROKER_CONFIG).await?;
        let lists = Lists::of(&String::from_utf8_lossy(&config));
        ensure!(
            lists.has_users,
            "that broker keeps no users, since it has no authenticationMetadataProvider"
        );
        Self::fetch_lists(broker, lists).await
    }

    pub(super) async fn fetch_lists(broker: &Connection, lists: Lists) -> anyhow::Result<Self> {
        let copy = Self {
            version: VERSION,
            users: list(broker, AUTH_LIST_USER).await?,
            acls: match lists.has_acls {
                true => list(broker, AUTH_LIST_ACL).await?,
                false => Vec::new(),
            },
        };
        // What cannot be imported must show while the broker can still put it right.
        copy.to_users()?;
        Ok(copy)
    }

    pub(super) fn read(path: &Path) -> anyhow::Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
        // The parser's own words could quote a password.
        let copy = serde_json::from_slice::<Self>(&bytes).ok();
        (copy.filter(|it| it.version == VERSION))
            .with_context(|| format!("{path:?} is not what `ullage store fetch-users` writes"))
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        json::to_vec(self)
    }

    pub(crate) fn to_users(&self) -> anyhow::Result<Vec<User>> {
        let fault = |name: &str, why| anyhow!("cannot take user {}: {why}", quote(name));
        let mut users = BTreeMap::new();
        for info in &self.users {
            let user = info
                .to_user(None)
                .map_err(|why| fault(&info.username, why))?;
            users.insert(&*info.username, user);
        }
        for acl in &self.acls {
            let name = AclInfo::name_in(&acl.subject).map_err(anyhow::Error::msg)?;
            // A user may have been made between the two requests.
            if let Some(user) = users.get_mut(name) {
                acl.add_to(user).map_err(|why| fault(name, why))?;
            }
        }
        Ok(Vec::from_iter(users.into_values()))
    }
}

/// RocketMQ gives an empty list no body.
async fn list<T: DeserializeOwned>(broker: &Connection, code: i32) -> anyhow::Result<Vec<T>> {
    match &*ask(broker, code).await? {
        [] => Ok(Vec::new()),
        body => (json::from_slice(body).ok())
            .with_context(|| format!("the answer to request {code} is no list")),
    }
}

async fn ask(broker: &Connection, code: i32) -> anyhow::Result<Vec<u8>> {
    let answer = broker.call(Request::new(code)).await?;
    let context = match answer.header.code {
        response::NO_PERMISSION => "the users are given only to a super user; sign as one",
        _ => "cannot list the users and their policies",
    };
    Ok(answer.success().context(context)?.body.into())
}
