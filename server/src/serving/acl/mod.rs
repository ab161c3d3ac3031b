//! Access control: who sent a request, and whether they may.
//!
//! For remoting, this checks the signature and all that the header names, and the request's handler
//! checks what a JSON body or a stored record names. Other front ends get an [`Account`] to check with.

mod call;
mod classes;
pub(super) mod rules;
mod yaml;

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
use base64::prelude::{BASE64_STANDARD, Engine};
use ullage_protocol::signature::{ACCESS_KEY, SIGNATURE, SecretKey};
use ullage_protocol::{Header, SendFields};

pub(crate) use call::{Call, Proof};

use super::reload::{self, Snapshot};
use crate::account::rights::LIST;
use crate::account::{Account, Caller, Directory, Holder, Kind, PlainAccounts, log_refusal};
use crate::config::{UserSettings, WhiteList};
use crate::error::{RequestError, quote};
use crate::{clock, names};
use classes::Class;

/// There is an account if its rights are yet to be checked against what the request names.
type Admission = Result<Option<Arc<Account>>, RequestError>;

#[derive(Clone)]
pub(crate) struct Acl {
    directory: Directory,
    /// These requests need no signature.
    unsigned: WhiteList,
    /// These need no rights.
    unchecked: WhiteList,
    /// A name server that runs alone has none.
    cluster: Option<String>,
    /// Any account may reply through this topic.
    reply_topic: Option<String>,
    /// Checked for an unknown account, which so takes as long to refuse as a wrong secret.
    decoy: SecretKey,
}

/// What a request says of its sender.
struct Claim<'a, V> {
    from: IpAddr,
    access_key: Option<&'a str>,
    /// It says whether the request was signed with a key. There is none if it is not signed.
    verify: Option<V>,
    needs_signature: bool,
    is_exempt: bool,
}

impl Acl {
    pub(super) fn new(
        directory: Directory,
        settings: &UserSettings,
        cluster: Option<&str>,
    ) -> Self {
        Self {
            directory,
            unsigned: settings.unsigned.clone(),
            unchecked: settings.unchecked.clone(),
            cluster: cluster.map(str::to_owned),
            reply_topic: cluster.map(names::reply_topic),
            decoy: SecretKey::new(""),
        }
    }

    /// Admits a remoting request.
    #[inline(never)]
    pub(crate) fn admit(
        &self,
        from: SocketAddr,
        was_refused: &AtomicBool,
        header: &Header<'_>,
        body: &[u8],
    ) -> Admission {
        let (code, fields) = (header.code, &header.fields);
        let class = classes::of(code).unwrap_or(Class::Super);
        let knows_accounts =
            self.cluster.is_some() || matches!(self.directory, Directory::Plain(_));
        if class == Class::Open || class == Class::Listing && !knows_accounts {
            return Ok(None);
        }
        let is_exempt = self.unchecked.has_code(code);
        let claim = Claim {
            from: from.ip(),
            access_key: fields.get(ACCESS_KEY),
            verify: (fields.get(SIGNATURE))
                .map(|_| |key: &SecretKey| Ok(key.has_signed(header, body))),
            needs_signature: !self.unsigned.has_code(code),
            is_exempt,
        };
        let admission = self.identify(claim, |caller| match class {
            Class::ByContent => Ok(Some(Account::new(&self.directory, caller, is_exempt))),
            _ => self.check(caller, class, header).map(|()| None),
        });
        admission.inspect_err(|error| log_refusal(from, was_refused, code, error))
    }

    /// Checks who made a call, and none of their rights. A caller that may do anything has no account.
    pub(crate) fn authenticate(&self, call: &Call<'_>) -> Admission {
        // Python's SDK signs even if it has no credentials.
        let proof = call.proof.filter(|proof| !proof.access_key.is_empty());
        let verify = proof.map(|proof: Proof<'_>| {
            move |key: &SecretKey| {
                proof.check_date(clock::civil(clock::now().wall))?;
                Ok(key.has_signed_text(proof.date, &proof.signature_bytes()))
            }
        });
        let is_exempt = self.unchecked.has_name(call.name);
        let claim = Claim {
            from: call.from,
            access_key: proof.map(|proof| proof.access_key),
            verify,
            needs_signature: !self.unsigned.has_name(call.name),
            is_exempt,
        };
        self.identify(claim, |caller| {
            Ok(Some(Account::new(&self.directory, caller, is_exempt)))
        })
    }

    /// Checks a name and its secret, as a browser gives them.
    pub(crate) fn log_in(&self, from: IpAddr, name: &str, secret: &str) -> Admission {
        let proof = BASE64_STANDARD.decode(SecretKey::new(secret).sign(std::iter::empty(), b""));
        let claim = Claim {
            from,
            access_key: Some(name),
            verify: Some(|key: &SecretKey| Ok(key.has_signed_text("", &proof.unwrap_or_default()))),
            needs_signature: true,
            is_exempt: false,
        };
        self.identify(claim, |caller| {
            Ok(Some(Account::new(&self.directory, caller, false)))
        })
    }

    fn identify<V: FnOnce(&SecretKey) -> Result<bool, RequestError>>(
        &self,
        claim: Claim<'_, V>,
        then: impl FnOnce(Caller<'_>) -> Admission,
    ) -> Admission {
        let (from, access_key) = (claim.from.to_canonical(), claim.access_key);
        self.directory.find(access_key, from, |found, is_listed| {
            if is_listed {
                return Ok(None);
            }
            let holder = match self.verify(found, access_key.zip(claim.verify)) {
                Err(error) if claim.needs_signature => return Err(error),
                proved => proved.ok(),
            };
            then(self.directory.caller(holder, from, claim.is_exempt))
        })
    }

    fn verify<'a>(
        &self,
        found: Option<Holder<'a>>,
        signed: Option<(&str, impl FnOnce(&SecretKey) -> Result<bool, RequestError>)>,
    ) -> Result<Holder<'a>, RequestError> {
        let (switch, holder) = match self.directory {
            Directory::Plain(_) => ("aclEnable", "an account"),
            Directory::Users { .. } => ("authenticationEnabled", "a user"),
        };
        let Some((access_key, verify)) = signed else {
            return Err(RequestError::forbidden(format!(
                "the request is not signed, and {switch} is on; give the client an access key and its secret"
            )));
        };
        let is_signed = verify(found.map_or(&self.decoy, |it| it.login().key()))?;
        match found.filter(|_| is_signed) {
            Some(holder) if holder.is_enabled() => Ok(holder),
            Some(_) => Err(RequestError::forbidden(format!(
                "user {} is disabled; enable it with `ullage user update --enabled true`",
                quote(access_key)
            ))),
            None => Err(RequestError::forbidden(format!(
                "the signature is not that of {holder} {}; check the access key and its secret",
                quote(access_key)
            ))),
        }
    }

    fn check(
        &self,
        caller: Caller<'_>,
        class: Class,
        header: &Header<'_>,
    ) -> Result<(), RequestError> {
        // A field that is missing is the handler's to complain of, and matches only a wildcard.
        let field = |name| header.fields.get(name).unwrap_or_default();
        match class {
            Class::Open | Class::Signed | Class::Listing | Class::ByContent => Ok(()),
            Class::Send | Class::Reply => {
                let send = SendFields::parse(header.code, &header.fields);
                let topic = send.map_err(RequestError::illegal)?.topic;
                match class == Class::Reply && Some(topic) == self.reply_topic.as_deref() {
                    true => Ok(()),
                    false => caller.check_send(topic),
                }
            }
            Class::Topic(rights) => caller.check_topic(field("topic"), rights),
            Class::Group(group, rights) if field("topic").is_empty() => {
                caller.check(Kind::Group, field(group), rights)
            }
            Class::Group(group, rights) | Class::Both(group, rights) => {
                caller.check_both(field(group), field("topic"), rights)
            }
            Class::Ack => caller.check_ack(field("consumerGroup"), field("topic")),
            Class::Every(kind) => caller.check(kind, "", LIST),
            Class::Cluster(rights) => caller.check(
                Kind::Cluster,
                self.cluster.as_deref().unwrap_or_default(),
                rights,
            ),
            Class::Super => caller.check_super(),
        }
    }
}

/// Reads `plain_acl.yml`, and again whenever it changes.
pub(super) fn watch_accounts(file: &Path) -> anyhow::Result<Directory> {
    let snapshot = Snapshot::take(rules::files(file).unwrap_or_default());
    let accounts = Arc::new(ArcSwap::from_pointee(load_accounts(file)?));
    let (listed, read, current) = (file.to_owned(), file.to_owned(), Arc::clone(&accounts));
    let reload = move || load_accounts(&read).map(|new| current.store(Arc::new(new)));
    reload::watch(
        "the access rules",
        snapshot,
        move || rules::files(&listed).unwrap_or_default(),
        reload,
    )?;
    Ok(Directory::Plain(accounts))
}

pub(super) fn load_accounts(file: &Path) -> anyhow::Result<PlainAccounts> {
    let (accounts, warnings) = rules::load(file)?;
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    Ok(accounts)
}
