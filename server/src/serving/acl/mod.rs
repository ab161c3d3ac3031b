//! Access control: who sent a request, and whether they may.
//!
//! This checks the signature and all that the header names. The request's handler checks what a
//! JSON body or a stored record names.

mod address;
mod classes;
mod rules;
mod yaml;

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
use ullage_protocol::signature::{ACCESS_KEY, SIGNATURE, SecretKey};
use ullage_protocol::{Header, SendFields};

pub(super) use rules::Rules;

use super::reload::{self, Snapshot};
use crate::account::{Account, SUB, log_refusal};
use crate::error::{RequestError, quote};
use classes::Class;

#[derive(Clone)]
pub(crate) struct Acl {
    rules: Arc<ArcSwap<Rules>>,
    /// Any account may reply through this topic. A name server has none.
    reply_topic: Option<String>,
    /// Checked for an unknown account, which so takes as long to refuse as a wrong secret.
    decoy: SecretKey,
}

impl Acl {
    pub(crate) fn start(file: &Path, reply_topic: Option<String>) -> anyhow::Result<Self> {
        let snapshot = Snapshot::take(rules::files(file).unwrap_or_default());
        let rules = Arc::new(ArcSwap::from_pointee(load(file)?));
        let (listed, read, current) = (file.to_owned(), file.to_owned(), Arc::clone(&rules));
        let reload = move || load(&read).map(|new| current.store(Arc::new(new)));
        reload::watch(
            "the access rules",
            snapshot,
            move || rules::files(&listed).unwrap_or_default(),
            reload,
        )?;
        Ok(Self {
            rules,
            reply_topic,
            decoy: SecretKey::new(""),
        })
    }

    /// Returns the sender's account if the handler has more to check.
    #[inline(never)]
    pub(crate) fn admit(
        &self,
        from: SocketAddr,
        was_refused: &AtomicBool,
        header: &Header<'_>,
        body: &[u8],
    ) -> Result<Option<Arc<Account>>, RequestError> {
        self.check(from.ip(), header, body)
            .inspect_err(|error| log_refusal(from, was_refused, header.code, error))
    }

    /// The access key of the account that has signed a request, if one has.
    pub(crate) fn signer<'a>(&self, header: &'a Header<'_>, body: &[u8]) -> Option<&'a str> {
        let (rules, key) = (self.rules.load(), header.fields.get(ACCESS_KEY)?);
        let secret = &rules.accounts.get(key)?.secret_key;
        secret.has_signed(&header.fields, body).then_some(key)
    }

    fn check(
        &self,
        ip: IpAddr,
        header: &Header<'_>,
        body: &[u8],
    ) -> Result<Option<Arc<Account>>, RequestError> {
        let (rules, fields) = (self.rules.load(), &header.fields);
        let class = classes::of(header.code).unwrap_or(Class::Admin);
        let login = fields
            .get(ACCESS_KEY)
            .and_then(|key| rules.accounts.get(key));
        let mut white_lists = rules
            .white_list
            .iter()
            .chain(login.into_iter().flat_map(|it| &it.white_list));
        if class == Class::Open || white_lists.any(|pattern| pattern.matches(ip)) {
            return Ok(None);
        }
        let (Some(key), Some(_)) = (fields.get(ACCESS_KEY), fields.get(SIGNATURE)) else {
            return Err(RequestError::forbidden(
                "the request is not signed, and aclEnable is on; give the client an access key and its secret",
            ));
        };
        let is_signed = login
            .map_or(&self.decoy, |it| &it.secret_key)
            .has_signed(fields, body);
        let login = login.filter(|_| is_signed).ok_or_else(|| {
            RequestError::forbidden(format!(
                "the signature is not that of an account {}; check the access key and its secret",
                quote(key)
            ))
        })?;

        let account = &login.account;
        let (topic, group) = (|| fields.text("topic"), || fields.text("consumerGroup"));
        match class {
            Class::Open | Class::Signed => {}
            Class::Send | Class::Reply => {
                let topic = SendFields::parse(header.code, fields)
                    .map_err(RequestError::illegal)?
                    .topic;
                if class == Class::Send || Some(topic) != self.reply_topic.as_deref() {
                    account.check_send(topic)?;
                }
            }
            Class::Topic(rights) => account.check_topic(topic()?, rights)?,
            Class::Group => {
                account.check_group(group()?)?;
                if let Some(topic) = fields.get("topic").filter(|topic| !topic.is_empty()) {
                    account.check_topic(topic, SUB)?;
                }
            }
            Class::Consume => {
                account.check_topic(topic()?, SUB)?;
                account.check_group(group()?)?;
            }
            Class::ByContent => return Ok(Some(Arc::clone(account))),
            Class::Admin if account.is_admin => {}
            Class::Admin => {
                return Err(RequestError::forbidden(format!(
                    "request {} needs an account with admin: true, unlike {}",
                    header.code,
                    quote(key)
                )));
            }
        }
        Ok(None)
    }
}

fn load(file: &Path) -> anyhow::Result<Rules> {
    let (rules, warnings) = Rules::load(file)?;
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    Ok(rules)
}
