//! Who a client is, and what it may do: an account of `plain_acl.yml`, or one of RocketMQ 5's users.

mod address;
mod caller;
mod change;
mod info;
mod login;
mod plain;
mod policy;
pub(crate) mod rights;
pub(crate) mod store;
mod user;

pub(crate) use address::Pattern;
pub(crate) use caller::{Caller, Directory, Holder};
pub(crate) use change::Change;
pub(crate) use info::{AclInfo, EntryInfo, UserInfo};
pub(crate) use login::Login;
pub(crate) use plain::{Grants, PlainAccount, PlainAccounts};
pub(crate) use policy::Kind;
pub(crate) use rights::{Rights, SUB};
pub(crate) use user::{User, Users};

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{RequestError, quote};

/// A client that has been let in. Each check reads the rules of the moment, so this may be kept.
#[derive(Clone)]
pub(crate) struct Account {
    directory: Directory,
    /// There is none if a white list let the request in unsigned.
    login: Option<Arc<Login>>,
    address: IpAddr,
    /// A white list waives the checks of the request that this came with.
    is_exempt: bool,
}

impl Account {
    pub(crate) fn new(directory: &Directory, caller: Caller<'_>, is_exempt: bool) -> Arc<Self> {
        Arc::new(Self {
            directory: directory.clone(),
            login: caller.holder.map(|holder| Arc::clone(holder.login())),
            address: caller.address,
            is_exempt,
        })
    }

    /// The form to keep on a connection: what was waived for one request is not for later ones.
    pub(crate) fn kept(&self) -> Arc<Self> {
        Arc::new(Self {
            is_exempt: false,
            ..self.clone()
        })
    }

    /// For the audit trail.
    pub(crate) fn name(&self) -> Option<&str> {
        self.login.as_ref().map(|login| login.name())
    }

    pub(crate) fn check_send(&self, topic: &str) -> Result<(), RequestError> {
        self.check(|caller| caller.check_send(topic))
    }

    /// Whoever may send to a topic, consume it or look at it may have its route.
    pub(crate) fn check_route(&self, topic: &str) -> Result<(), RequestError> {
        self.check(|caller| caller.check_route(topic))
    }

    pub(crate) fn check_topic(&self, topic: &str, rights: Rights) -> Result<(), RequestError> {
        self.check(|caller| caller.check_topic(topic, rights))
    }

    pub(crate) fn check_group(&self, group: &str) -> Result<(), RequestError> {
        self.check(|caller| caller.check(Kind::Group, group, SUB))
    }

    pub(crate) fn check_ack(&self, group: &str, topic: &str) -> Result<(), RequestError> {
        self.check(|caller| caller.check_ack(group, topic))
    }

    pub(crate) fn check(
        &self,
        check: impl FnOnce(Caller<'_>) -> Result<(), RequestError>,
    ) -> Result<(), RequestError> {
        self.directory.find(self.name(), self.address, |found, _| {
            let holder = found.filter(|it| Some(it.login()) == self.login.as_ref());
            if let Some(name) = self
                .name()
                .filter(|_| !holder.is_some_and(Holder::is_enabled))
            {
                return Err(RequestError::forbidden(format!(
                    "{} has been removed, disabled or given another secret since it signed in",
                    quote(name)
                )));
            }
            check(self.directory.caller(holder, self.address, self.is_exempt))
        })
    }
}

/// Logs only a connection's first refusal, since clients try again without end.
pub(crate) fn log_refusal(
    from: SocketAddr,
    was_refused: &AtomicBool,
    code: i32,
    error: &RequestError,
) {
    if !was_refused.swap(true, Relaxed) {
        tracing::warn!("refusing request {code} from {from}: {error}");
    }
}
