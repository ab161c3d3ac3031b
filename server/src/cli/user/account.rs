//! The actions that make, change and delete a user.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use anyhow::{Context, ensure};
use ullage_protocol::client::Request;
use ullage_protocol::json;
use ullage_protocol::request::{
    AUTH_CREATE_USER, AUTH_DELETE_USER, AUTH_GET_USER, AUTH_UPDATE_USER,
};

use super::{fetch, on_each, send_to_each};
use crate::account::UserInfo;
use crate::cli::cluster::Broker;
use crate::cli::output;

const PASSWORD_VARIABLE: &str = "ULLAGE_PASSWORD";

/// Add a user, whose password is in ULLAGE_PASSWORD or else on standard input
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage user create billing < password.txt")]
pub(super) struct Create {
    /// The name, which clients give as their access key
    user: String,
    /// Let it do anything, whatever its policy says
    #[arg(long = "super")]
    is_super: bool,
}

impl Create {
    pub(super) async fn run(self, brokers: &[Arc<Broker>]) -> anyhow::Result<()> {
        let info = UserInfo {
            username: self.user,
            password: read_password()?,
            user_type: if self.is_super { "Super" } else { "Normal" }.into(),
            user_status: "enable".into(),
        };
        let receipt = format!("Created {}", info.username);
        send_to_each(brokers, &receipt, request(AUTH_CREATE_USER, &info)).await
    }
}

/// Change a user's password, or shut it out for a while
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage user update billing --new-password < password.txt")]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub(super) struct Update {
    /// The user to change
    user: String,
    /// Take a password from ULLAGE_PASSWORD, or else from standard input
    #[arg(long, group = "change")]
    new_password: bool,
    /// Whether it is let in
    #[arg(long, group = "change", value_name = "BOOL")]
    enabled: Option<bool>,
}

impl Update {
    pub(super) async fn run(self, brokers: &[Arc<Broker>]) -> anyhow::Result<()> {
        let status = self.enabled.map(|it| if it { "enable" } else { "disable" });
        let password = self.new_password.then(read_password).transpose()?;
        let info = UserInfo {
            username: self.user,
            password: password.unwrap_or_default(),
            user_status: status.unwrap_or_default().into(),
            ..UserInfo::default()
        };
        let receipt = format!("Changed {}", info.username);
        send_to_each(brokers, &receipt, request(AUTH_UPDATE_USER, &info)).await
    }
}

/// Delete a user and its policy
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ullage user delete billing --yes")]
pub(super) struct Delete {
    /// The user to delete
    user: String,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Delete {
    pub(super) async fn run(self, brokers: &[Arc<Broker>]) -> anyhow::Result<()> {
        let user = &self.user;
        output::confirm(self.yes, &format!("delete user {user:?} and its policy"))?;
        let about = |code| Request::new(code).field("username", user);
        on_each(brokers, &format!("Deleted {user}"), async |broker| {
            // Brokers answer that all is well, also to a misspelt name.
            let found: Option<UserInfo> = fetch(broker, about(AUTH_GET_USER)).await?;
            ensure!(
                found.is_some(),
                "there is no user {user:?}; `ullage user list` shows them"
            );
            broker.connection.ask(about(AUTH_DELETE_USER)).await?;
            Ok(())
        })
        .await
    }
}

fn request(code: i32, info: &UserInfo) -> Request {
    let request = Request::new(code).field("username", &info.username);
    request.body(json::to_vec(info))
}

/// Other users can see an argument, and a terminal shows what is typed.
fn read_password() -> anyhow::Result<String> {
    let cure = format!("set {PASSWORD_VARIABLE} to the password, or pipe it in");
    let password = match std::env::var_os(PASSWORD_VARIABLE) {
        Some(value) => value
            .into_string()
            .ok()
            .context("the password is not UTF-8")?,
        None => {
            ensure!(
                !io::stdin().is_terminal(),
                "a terminal would show the password; {cure}"
            );
            let line = io::stdin().lines().next().transpose();
            line.context("cannot read the password")?
                .unwrap_or_default()
        }
    };
    ensure!(!password.trim().is_empty(), "the password is empty; {cure}");
    Ok(password)
}
