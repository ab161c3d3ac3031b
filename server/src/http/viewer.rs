//! Whose messages the status page may show to the sender of a request.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::{HeaderMap, header};
use ullage_protocol::signature::Credentials;

use super::Api;
use super::guard::basic_login;
use crate::account::Account;
use crate::account::rights::SUB_OR_GET;

pub(super) enum Viewer {
    /// It has shown `adminToken`, or the broker lets anyone read.
    Trusted,
    /// It has given an access key and its secret. One on a white list has no account.
    User(Option<Arc<Account>>, Credentials),
    /// This says why it may read nothing.
    Stranger(String),
}

impl Viewer {
    /// The request must have passed the guard. Without a token that is on loopback, so no secret
    /// crosses a network.
    pub(super) fn of(api: &Api, from: SocketAddr, headers: &HeaderMap) -> Self {
        let settings = &api.settings.initial;
        if settings.admin_token.is_some() || !settings.security.keeps_strangers_out() {
            return Self::Trusted;
        }
        let Some(acl) = &api.acl else {
            return Self::Stranger(
                "this broker wants client certificates; set adminToken to read messages here"
                    .into(),
            );
        };
        let authorization = headers
            .get(header::AUTHORIZATION)
            .and_then(|it| it.to_str().ok());
        let Some((name, secret)) = authorization.and_then(basic_login) else {
            return Self::Stranger(
                "this broker has access control, and you have not signed in".into(),
            );
        };
        match acl.log_in(from.ip(), &name, &secret) {
            Ok(account) => Self::User(account, Credentials::new(&name, &secret)),
            Err(error) => {
                tracing::warn!("refusing a sign-in to the status page from {from}: {error}");
                Self::Stranger(error.message)
            }
        }
    }

    /// The error says why not.
    pub(super) fn may_read(&self, topic: &str) -> Result<(), String> {
        match self {
            Self::Trusted | Self::User(None, _) => Ok(()),
            Self::User(Some(account), _) => account
                .check_topic(topic, SUB_OR_GET)
                .map_err(|it| it.message),
            Self::Stranger(why) => Err(why.clone()),
        }
    }

    /// Other brokers are asked for messages in the viewer's name, and never in this broker's.
    pub(super) fn credentials(&self) -> Option<Credentials> {
        match self {
            Self::User(_, credentials) => Some(credentials.clone()),
            _ => None,
        }
    }
}
