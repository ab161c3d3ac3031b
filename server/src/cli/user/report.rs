//! The action that lists users.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use serde::Serialize;
use ullage_protocol::client::Request;
use ullage_protocol::request::{AUTH_LIST_ACL, AUTH_LIST_USER};

use super::fetch;
use crate::account::{AclInfo, UserInfo};
use crate::cli::cluster::Broker;
use crate::cli::output::Column::Left;
use crate::cli::output::{self, Table};

/// List the users and their entries, with no passwords
///
/// JSON: [{broker, user, super, enabled, entries: [{policy, decision, actions, resource, from}]}]
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage user list --json")]
pub(super) struct List {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct UserReport {
    broker: String,
    user: String,
    #[serde(rename = "super")]
    is_super: bool,
    enabled: bool,
    entries: Vec<EntryReport>,
}

#[derive(Serialize)]
struct EntryReport {
    policy: String,
    decision: String,
    actions: Vec<String>,
    resource: String,
    from: Vec<String>,
}

impl List {
    pub(super) async fn run(self, brokers: &[Arc<Broker>]) -> anyhow::Result<()> {
        let mut reports = Vec::new();
        for broker in brokers {
            let failed = || format!("cannot list the users of {}", broker.name);
            reports.extend(users_of(broker).await.with_context(failed)?);
        }
        if self.json {
            return output::print(&output::json_line(&reports)?);
        }
        if reports.is_empty() {
            output::note("No users yet. `ullage user create` makes one.");
            return Ok(());
        }
        let mut table = Table::new(["BROKER", "USER", "TYPE", "ENABLED", "ENTRY"].map(Left));
        for it in reports {
            let kind = if it.is_super { "super" } else { "normal" };
            let enabled = if it.enabled { "yes" } else { "no" };
            let entries = it.entries.iter().map(EntryReport::describe);
            for entry in entries.chain(it.entries.is_empty().then(|| "-".into())) {
                table.push([&it.broker, &it.user, &kind, &enabled, &entry]);
            }
        }
        output::print(&table.take_lines())
    }
}

async fn users_of(broker: &Broker) -> anyhow::Result<Vec<UserReport>> {
    let users: Vec<UserInfo> = fetch(broker, Request::new(AUTH_LIST_USER)).await?;
    let acls: Vec<AclInfo> = fetch(broker, Request::new(AUTH_LIST_ACL)).await?;
    let acls: HashMap<_, _> = acls.iter().map(|it| (&it.subject, it)).collect();
    let report = |user: UserInfo| {
        let acl = acls.get(&AclInfo::subject(&user.username)).copied();
        let entries = acl.into_iter().flat_map(AclInfo::listed);
        let entries = entries.map(|(policy, it)| EntryReport {
            policy: policy.into(),
            decision: it.decision.clone(),
            actions: it.actions.clone(),
            resource: it.resource.clone(),
            from: it.source_ips.clone(),
        });
        UserReport {
            broker: broker.name.clone(),
            is_super: user.user_type == "Super",
            enabled: user.user_status != "disable",
            user: user.username,
            entries: entries.collect(),
        }
    };
    Ok(users.into_iter().map(report).collect())
}

impl EntryReport {
    fn describe(&self) -> String {
        let mut text = format!(
            "{} {} {}",
            self.decision,
            self.actions.join(","),
            self.resource
        );
        if !self.from.is_empty() {
            text += &format!(" from {}", self.from.join(","));
        }
        if self.policy == "Default" {
            text += ", by default";
        }
        text
    }
}
