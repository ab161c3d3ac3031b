//! One call: who makes it, what they may do, and the session that it belongs to.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::HeaderMap;
use ullage_messaging::{AUTHORIZATION, CLIENT_ID, Code, DATE_TIME, Status};
use ullage_protocol::Language;

use super::link::Link;
use super::session::{Session, SessionKey, Sessions};
use super::status::Outcome;
use crate::account::{Account, SUB};
use crate::audit::Requester;
use crate::error::{RequestError, quote};
use crate::names;
use crate::serving::acl::{self, Proof};

pub(super) struct Call {
    pub(super) link: Rc<Link>,
    sessions: Rc<Sessions>,
    pub(super) metadata: HeaderMap,
    /// A caller that may do anything has none.
    pub(super) account: Option<Arc<Account>>,
}

impl Call {
    /// White lists know a method by `request_name`.
    pub(super) fn authenticate(
        link: &Rc<Link>,
        sessions: Rc<Sessions>,
        (request_name, metadata): (&str, HeaderMap),
    ) -> Outcome<Self> {
        let mut call = Self {
            link: Rc::clone(link),
            sessions,
            metadata,
            account: None,
        };
        if let Some(acl) = &link.front_end.guards.acl {
            let claim = acl::Call {
                from: link.peer.address.ip(),
                name: request_name,
                proof: call.proof(),
            };
            call.account = acl
                .authenticate(&claim)
                .map_err(|it| call.refusal(Code::Unauthorized, it))?;
        }
        Ok(call)
    }

    /// Reads `MQv2-HMAC-SHA1 Credential=<key>/…, SignedHeaders=…, Signature=<hex>`.
    fn proof(&self) -> Option<Proof<'_>> {
        let (_, fields) = self.text(AUTHORIZATION)?.split_once(' ')?;
        let field = |name| {
            fields
                .split(',')
                .find_map(|it| it.trim().strip_prefix(name))
        };
        Some(Proof {
            access_key: field("Credential=")?.split('/').next()?,
            date: self.text(DATE_TIME)?,
            signature: field("Signature=")?,
        })
    }

    pub(super) fn check_send(&self, topic: &str) -> Outcome<()> {
        self.check(|it| it.check_send(topic))
    }

    pub(super) fn check_route(&self, topic: &str) -> Outcome<()> {
        self.check(|it| it.check_route(topic))
    }

    pub(super) fn check_group(&self, group: &str) -> Outcome<()> {
        self.check(|it| it.check_group(group))
    }

    pub(super) fn check_consume(&self, topic: &str, group: &str) -> Outcome<()> {
        self.check(|it| {
            it.check_group(group)
                .and_then(|()| it.check_topic(topic, SUB))
        })
    }

    fn check(&self, check: impl FnOnce(&Account) -> Result<(), RequestError>) -> Outcome<()> {
        (self.account.as_deref().map_or(Ok(()), check))
            .map_err(|it| self.refusal(Code::Forbidden, it))
    }

    /// Logs only a connection's first refusal, since clients try again without end.
    fn refusal(&self, code: Code, error: RequestError) -> Status {
        let peer = &self.link.peer;
        if !peer.was_refused.swap(true, Relaxed) {
            tracing::warn!("refusing a gRPC call from {}: {error}", peer.address);
        }
        Status::new(code, error.message)
    }

    pub(super) fn requester(&self) -> Requester {
        let who = match self.access_key() {
            Some(name) => format!("account {}", quote(name)),
            None => "an anonymous client".to_owned(),
        };
        Requester::new(&who, self.link.peer.address, "the gRPC port")
    }

    pub(super) fn session(&self) -> Outcome<Rc<Session>> {
        let describe = || (self.language().name(), self.requester());
        let session = self
            .sessions
            .get(&self.link, self.session_key()?, describe)?;
        if self.link.front_end.guards.acl.is_some() {
            session
                .peer
                .account
                .store(self.account.as_ref().map(|it| it.kept()));
        }
        Ok(session)
    }

    pub(super) fn end_session(&self) -> Outcome<()> {
        self.sessions.end_one(&self.link, &self.session_key()?);
        Ok(())
    }

    /// The client gives the call up after this long.
    pub(super) fn timeout(&self) -> Option<Duration> {
        let text = self.text("grpc-timeout")?;
        let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
        let unit = match unit {
            "H" => Duration::from_secs(3600),
            "M" => Duration::from_secs(60),
            "S" => Duration::from_secs(1),
            "m" => Duration::from_millis(1),
            "u" => Duration::from_micros(1),
            "n" => Duration::from_nanos(1),
            _ => return None,
        };
        unit.checked_mul(count.parse().ok()?)
    }

    fn session_key(&self) -> Outcome<SessionKey> {
        let id = self.text(CLIENT_ID).filter(|it| !it.is_empty());
        let id = id.ok_or_else(|| {
            Status::new(
                Code::ClientIdRequired,
                format!("the call lacks {CLIENT_ID}"),
            )
        })?;
        names::check_client_id(id)?;
        Ok((self.access_key().unwrap_or_default().into(), id.into()))
    }

    fn access_key(&self) -> Option<&str> {
        self.account.as_ref()?.name()
    }

    /// RocketMQ's tools know only remoting's names.
    fn language(&self) -> Language {
        match &*self
            .text("x-mq-language")
            .unwrap_or_default()
            .to_ascii_uppercase()
        {
            "JAVA" => Language::Java,
            "CPP" => Language::Cpp,
            "DOTNET" | "DOT_NET" => Language::DotNet,
            "GO" | "GOLANG" => Language::Go,
            "PYTHON" => Language::Python,
            "RUST" => Language::Rust,
            "PHP" => Language::Php,
            "NODE_JS" | "NODEJS" => Language::NodeJs,
            _ => Language::Other,
        }
    }

    fn text(&self, name: &'static str) -> Option<&str> {
        str::from_utf8(self.metadata.get(name)?.as_bytes()).ok()
    }
}
