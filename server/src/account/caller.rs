//! The checks that every front end makes, for either kind of account. None takes a lock or allocates
//! unless it refuses.

use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::login::Login;
use super::plain::{PlainAccount, PlainAccounts};
use super::policy::Kind;
use super::rights::{GET_TOPIC, PUB, ROUTE, Rights, SUB};
use super::user::{User, Users};
use crate::error::{RequestError, quote};
use crate::names::{RETRY_PREFIX, TRACE_TOPIC};

/// Where accounts are looked up.
#[derive(Clone)]
pub(crate) enum Directory {
    Plain(Arc<ArcSwap<PlainAccounts>>),
    Users {
        users: Arc<Users>,
        /// Without policies, a user needs only to sign.
        has_policies: bool,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum Holder<'a> {
    Plain(&'a PlainAccount),
    User(&'a User),
}

/// The sender of one request, with the rules of that moment.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(super) holder: Option<Holder<'a>>,
    pub(super) address: IpAddr,
    is_unchecked: bool,
}

impl Directory {
    /// `then` gets the account of that name, and whether a white list lets the address do anything.
    pub(crate) fn find<T>(
        &self,
        name: Option<&str>,
        address: IpAddr,
        then: impl FnOnce(Option<Holder<'_>>, bool) -> T,
    ) -> T {
        match self {
            Self::Plain(accounts) => {
                let accounts = accounts.load();
                let found = name.and_then(|name| accounts.by_key.get(name));
                let own_list = found.into_iter().flat_map(|it| &it.white_list);
                let mut lists = accounts.white_list.iter().chain(own_list);
                let is_listed = lists.any(|pattern| pattern.matches(address));
                then(found.map(Holder::Plain), is_listed)
            }
            Self::Users { users, .. } => users.find(name, |it| then(it.map(Holder::User), false)),
        }
    }

    /// The holder must have proved who it is.
    pub(crate) fn caller<'a>(
        &self,
        holder: Option<Holder<'a>>,
        address: IpAddr,
        is_exempt: bool,
    ) -> Caller<'a> {
        let has_rules = match self {
            Self::Plain(_) => true,
            Self::Users { has_policies, .. } => *has_policies,
        };
        Caller {
            holder,
            address,
            is_unchecked: is_exempt || !has_rules,
        }
    }
}

impl<'a> Holder<'a> {
    pub(crate) fn login(self) -> &'a Arc<Login> {
        match self {
            Self::Plain(account) => &account.login,
            Self::User(user) => &user.login,
        }
    }

    pub(crate) fn is_enabled(self) -> bool {
        !matches!(self, Self::User(user) if !user.is_enabled)
    }

    pub(crate) fn is_super(self) -> bool {
        match self {
            Self::Plain(account) => account.is_admin,
            Self::User(user) => user.is_super,
        }
    }
}

impl Caller<'_> {
    pub(crate) fn check(self, kind: Kind, name: &str, rights: Rights) -> Result<(), RequestError> {
        match self.holder {
            _ if self.is_unchecked => Ok(()),
            Some(Holder::Plain(account)) => account.check(kind, name, rights),
            Some(Holder::User(user)) => user.check(kind, name, rights, self.address),
            None => Err(RequestError::forbidden(
                "this request needs rights, and so a valid signature, unless authorizationWhitelist lists it too",
            )),
        }
    }

    /// No policy and no white list stands in for this.
    pub(crate) fn check_super(self) -> Result<(), RequestError> {
        match self.holder {
            Some(holder) if holder.is_super() => Ok(()),
            Some(Holder::Plain(account)) => Err(account.is_no_admin()),
            holder => Err(RequestError::forbidden(format!(
                "this request needs a super user, unlike {}",
                holder.map_or("an anonymous client".into(), |it| quote(it.login().name()))
            ))),
        }
    }

    /// Any account of `plain_acl.yml` may write its traces.
    pub(crate) fn check_send(self, topic: &str) -> Result<(), RequestError> {
        match self.holder {
            Some(Holder::Plain(_)) if topic == TRACE_TOPIC => Ok(()),
            _ => self.check_topic(topic, PUB),
        }
    }

    /// Each right is tried by itself, so that a denial of one does not hide the route from a holder
    /// of another. The last try is for its refusal, which names them all.
    pub(super) fn check_route(self, topic: &str) -> Result<(), RequestError> {
        let or = |rights| move |_| self.check_topic(topic, rights);
        (self.check_send(topic).or_else(or(SUB)))
            .or_else(or(GET_TOPIC))
            .or_else(or(ROUTE))
    }

    /// A retry topic stands for its group. `%RETRY%group+topic` also stands for that topic.
    pub(crate) fn check_topic(self, topic: &str, rights: Rights) -> Result<(), RequestError> {
        let Some(rest) = topic.strip_prefix(RETRY_PREFIX) else {
            return self.check(Kind::Topic, topic, rights);
        };
        let (group, origin) = rest.split_once('+').unzip();
        self.check(Kind::Group, group.unwrap_or(rest), rights.on_retries())?;
        origin.map_or(Ok(()), |it| {
            self.check(Kind::Topic, it, rights.on_retries())
        })
    }

    pub(crate) fn check_both(
        self,
        group: &str,
        topic: &str,
        rights: Rights,
    ) -> Result<(), RequestError> {
        self.check_topic(topic, rights)?;
        self.check(Kind::Group, group, rights)
    }

    /// An ack may name the group's own POP retry topic, which then stands for the topic in its name.
    /// That suits only a request that reads nothing, since `%RETRY%a_b` is also group `a_b`'s.
    pub(crate) fn check_ack(self, group: &str, topic: &str) -> Result<(), RequestError> {
        let origin = (topic.strip_prefix(RETRY_PREFIX))
            .and_then(|rest| rest.strip_prefix(group)?.strip_prefix(['_', '+']));
        self.check_both(group, origin.unwrap_or(topic), SUB)
    }
}

#[cfg(test)]
mod tests {
    use super::super::policy::tests::policies;
    use super::*;

    fn user(entries: &[&str]) -> User {
        User {
            policies: policies(entries),
            ..User::new(Login::new("billing", "secret"), false)
        }
    }

    fn caller(user: &User) -> Caller<'_> {
        Caller {
            holder: Some(Holder::User(user)),
            address: [10, 0, 0, 1].into(),
            is_unchecked: false,
        }
    }

    #[test]
    fn a_retry_topic_lets_no_group_reach_anothers() {
        let user = user(&["Allow Sub Group:*", "Deny All Group:b", "Allow Sub Topic:t"]);
        for (group, topic, may_ack) in [
            ("a", "t", true),
            ("a", "%RETRY%a", true),
            ("a", "%RETRY%a_t", true),
            ("a", "%RETRY%a+t", true),
            ("a", "%RETRY%a_u", false),
            ("a", "%RETRY%a+u", false),
            ("a", "%RETRY%b", false),
            ("a", "%RETRY%b+t", false),
            ("b", "%RETRY%b_t", false),
        ] {
            let outcome = caller(&user).check_ack(group, topic);
            assert_eq!(outcome.is_ok(), may_ack, "{group} {topic}");
        }
        let user = self::user(&["Allow Sub Group:a", "Allow Sub Topic:*"]);
        assert!(caller(&user).check_ack("a", "%RETRY%ab_t").is_err());
        assert!(caller(&user).check_both("a", "%RETRY%a_t", SUB).is_err());
        assert!(caller(&user).check_send("%RETRY%a").is_ok());
    }

    #[test]
    fn a_denial_of_sends_leaves_a_consumer_its_route() {
        let user = user(&["Deny Pub Topic:t", "Deny All Topic:u", "Allow Sub Topic:*"]);
        assert!(caller(&user).check_route("t").is_ok());
        let refusal = caller(&user).check_route("u").unwrap_err().message;
        assert!(refusal.contains("lacks Pub or Sub or Get on"), "{refusal}");
        let user = self::user(&["Allow Pub Group:g"]);
        assert!(caller(&user).check_route("%RETRY%g").is_err());
    }

    #[test]
    fn no_wildcard_opens_a_topic_that_holds_the_messages_of_others() {
        let user = user(&["Allow All *", "Allow Sub Topic:rmq_sys_wheel_timer"]);
        let may_read = |topic| caller(&user).check_topic(topic, SUB).is_ok();
        assert!(may_read("t") && may_read("rmq_sys_wheel_timer"));
        assert!(!may_read("SCHEDULE_TOPIC_XXXX"));
    }
}
