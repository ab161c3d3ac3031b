//! The clients of one connection, as members of the core's groups.
//!
//! Several clients may share a connection, and some SDKs take minutes to send their settings again
//! after a restart. So a session learns from every call what its client produces or consumes.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use tokio::sync::{Notify, mpsc, oneshot};
use ullage_engine::AppendError;
use ullage_engine::leases::Holder;

use super::link::{Link, UnsentBytes};
use super::replies::TransactionId;
use super::status::{Outcome, bad_request, busy};
use crate::audit::Requester;
use crate::broker::budget::MemoryPermit;
use crate::broker::control::{Heartbeat, Pace};
use crate::broker::groups::{Client, Contact, Join, Subscription};
use crate::broker::peer::{Peer, Protocol, RequestCost, RequestPermit};
use crate::broker::response::{ConsumerStatus, Notice, RequestId, Response};
use crate::clock;
use crate::error::RequestError;

const MAX_SESSIONS_OF_CONNECTION: usize = 1024;
const MAX_TOPICS: usize = 1024;
/// This bounds a client's filters, in all.
const MAX_FILTER_BYTES: usize = 256 << 10;
/// A session with no telemetry stream ends after this long without a call.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);
/// The core forgets a member after two minutes, so a call renews it once it is this old.
const RENEWAL: Duration = Duration::from_secs(20);

/// A client's access key and its id. No account can act on another's session.
pub(super) type SessionKey = (Box<str>, Arc<str>);

#[derive(Default)]
pub(super) struct Sessions(RefCell<HashMap<SessionKey, Rc<Session>>>);

pub(super) struct Session {
    /// The core knows the client by this.
    pub(super) peer: Arc<Peer>,
    client_id: Arc<str>,
    language: &'static str,
    pub(super) requester: Requester,
    profile: RefCell<Profile>,
    last_call: Cell<Duration>,
    /// When the core was last told the profile, unless that has changed or was refused since.
    announced_at: Cell<Option<Duration>>,
    ends: Notify,
    _place: MemoryPermit,
}

#[derive(Default)]
struct Profile {
    group: Option<Arc<str>>,
    polls: bool,
    subscriptions: BTreeMap<Arc<str>, Subscription>,
    /// It answers for the transactions of these topics, each of which is also a producer group.
    topics: BTreeSet<String>,
}

/// The core asks a producer whether a transaction has ended.
pub(super) struct Check {
    pub(super) id: TransactionId,
    pub(super) record: Bytes,
    _unsent: UnsentBytes,
}

/// The way from any thread to a session's telemetry stream. The core sends a peer nothing while
/// much is unsent, which bounds the channel.
struct Checks {
    peer: Weak<Peer>,
    stream: Mutex<Option<mpsc::UnboundedSender<Check>>>,
}

impl Sessions {
    /// `describe` gives the language of a new client, and its name in the audit trail.
    pub(super) fn get(
        &self,
        link: &Link,
        key: SessionKey,
        describe: impl FnOnce() -> (&'static str, Requester),
    ) -> Outcome<Rc<Session>> {
        let mut sessions = self.0.borrow_mut();
        if let Some(session) = sessions.get(&key) {
            session.last_call.set(clock::steady());
            return Ok(Rc::clone(session));
        }
        // A call can outlive its connection, and nothing would end the session then.
        if link.peer.is_closed() {
            return Err(RequestError::from(AppendError::Closing).into());
        }
        let place = (link.front_end.sessions.try_take(1))
            .filter(|_| sessions.len() < MAX_SESSIONS_OF_CONNECTION);
        let _place = place.ok_or_else(|| {
            busy(format!(
                "a connection may have {MAX_SESSIONS_OF_CONNECTION} clients, and a broker {}; close some",
                link.front_end.sessions.capacity()
            ))
        })?;
        let peer = Arc::new_cyclic(|peer| {
            let checks = Box::new(Checks {
                peer: Weak::clone(peer),
                stream: Mutex::default(),
            });
            let mut peer = Peer::new(link.peer.address, 1, checks, &link.peer.budget);
            peer.home = link.peer.home;
            peer
        });
        let (language, requester) = describe();
        let session = Rc::new(Session {
            peer,
            client_id: Arc::clone(&key.1),
            language,
            requester,
            profile: RefCell::default(),
            last_call: Cell::new(clock::steady()),
            announced_at: Cell::new(None),
            ends: Notify::new(),
            _place,
        });
        sessions.insert(key, Rc::clone(&session));
        Ok(session)
    }

    pub(super) fn end_one(&self, link: &Link, key: &SessionKey) {
        if let Some(session) = self.0.borrow_mut().remove(key) {
            session.end(link);
        }
    }

    pub(super) fn end(&self, link: &Link, is_over: impl Fn(&Session) -> bool) {
        for (_, session) in self.0.borrow_mut().extract_if(|_, it| is_over(it)) {
            session.end(link);
        }
    }
}

impl Session {
    pub(super) fn is_silent(&self) -> bool {
        !self.has_stream() && clock::steady() >= self.last_call.get() + SILENCE_LIMIT
    }

    /// A client is in one group, for all its life.
    pub(super) fn join(&self, group: &str, polls: bool) -> Outcome<()> {
        let mut profile = self.profile.borrow_mut();
        match &profile.group {
            None => (profile.group, profile.polls) = (Some(group.into()), polls),
            Some(known) if **known == *group => return Ok(()),
            Some(known) => {
                return Err(bad_request(format!(
                    "a client with this id is in group {known}; give each consumer an id of its own"
                )));
            }
        }
        self.announced_at.set(None);
        Ok(())
    }

    pub(super) fn subscribe(&self, topic: &str, (kind, expression): (&str, &str)) -> Outcome<()> {
        let subscriptions = &mut self.profile.borrow_mut().subscriptions;
        if (subscriptions.get(topic))
            .is_some_and(|it| *it.wanted.kind == *kind && *it.written == *expression)
        {
            return Ok(());
        }
        subscriptions.remove(topic);
        let bytes: usize = subscriptions.values().map(|it| it.written.len()).sum();
        if subscriptions.len() >= MAX_TOPICS || bytes + expression.len() > MAX_FILTER_BYTES {
            return Err(too_many_topics());
        }
        subscriptions.insert(topic.into(), Subscription::new(kind, expression, 0));
        self.announced_at.set(None);
        Ok(())
    }

    pub(super) fn keep_subscriptions(&self, topics: &BTreeSet<&str>) {
        (self.profile.borrow_mut().subscriptions).retain(|topic, _| topics.contains(&**topic));
        self.announced_at.set(None);
    }

    pub(super) fn publish(&self, topic: &str) -> Outcome<()> {
        let topics = &mut self.profile.borrow_mut().topics;
        if !topics.contains(topic) {
            if topics.len() >= MAX_TOPICS {
                return Err(too_many_topics());
            }
            topics.insert(topic.to_owned());
            self.announced_at.set(None);
        }
        Ok(())
    }

    /// A newer stream takes the place of an older one, whose checks then end.
    pub(super) fn open_stream(&self) -> mpsc::UnboundedReceiver<Check> {
        let (stream, checks) = mpsc::unbounded_channel();
        *self.stream() = Some(stream);
        self.announced_at.set(None);
        checks
    }

    /// A producer that cannot be asked must not use up a transaction's checks.
    pub(super) fn note_closed_stream(&self, link: &Link) {
        if !self.profile.borrow().topics.is_empty() {
            drop(self.post(link, None));
        }
    }

    /// Tells the core what has changed, and keeps the client in its groups.
    pub(super) async fn announce(&self, link: &Link) -> Result<(), RequestError> {
        if (self.announced_at.get()).is_some_and(|at| clock::steady() < at + RENEWAL) {
            return Ok(());
        }
        let profile_bytes = {
            let Profile {
                subscriptions,
                topics,
                ..
            } = &*self.profile.borrow();
            (subscriptions.len() + topics.len()) * 128
        };
        let cost = RequestCost {
            bytes: profile_bytes,
            is_copy: false,
            is_urgent: true,
        };
        let permit = link.peer.admit(cost).await;
        self.announced_at.set(Some(clock::steady()));
        let outcome = self.post(link, Some(permit)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(AppendError::Closing.into()));
        outcome.inspect_err(|_| self.announced_at.set(None))
    }

    fn post(
        &self,
        link: &Link,
        permit: Option<RequestPermit>,
    ) -> oneshot::Receiver<Result<(), RequestError>> {
        let (profile, (reply, outcome)) = (self.profile.borrow(), oneshot::channel());
        let client = Client {
            id: Arc::clone(&self.client_id),
            connection: self.peer.id,
            contact: Contact {
                peer: Arc::clone(&self.peer),
                language: self.language,
                version: ullage_protocol::VERSION,
                starts_from: None,
                only_pops: true,
            },
            last_heard: clock::steady(),
        };
        let join = profile.group.iter().map(|group| Join {
            group: Arc::clone(group),
            client: client.clone(),
            // Until the client has named a topic, the group keeps those that it had.
            subscriptions: Some(profile.subscriptions.clone()).filter(|it| !it.is_empty()),
            is_broadcast: false,
            polls: profile.polls,
        });
        let has_stream = self.has_stream();
        let heartbeat = Heartbeat {
            joins: join.collect(),
            producer_groups: profile
                .topics
                .iter()
                .filter(|_| has_stream)
                .cloned()
                .collect(),
            client,
        };
        let by = self.requester.clone();
        link.front_end.broker.spawn(async move |broker| {
            let _ = reply.send(broker.membership.heartbeat(heartbeat, &by).await.map(drop));
            drop(permit);
        });
        outcome
    }

    /// A push consumer's messages stay hidden for as long as its session lasts.
    pub(super) fn holder(&self) -> Option<Holder> {
        Holder::new(self.peer.id)
    }

    pub(super) async fn ended(&self) {
        if !self.peer.is_closed() {
            self.ends.notified().await;
        }
    }

    fn end(&self, link: &Link) {
        self.peer.closed.store(true, Relaxed);
        self.ends.notify_waiters();
        // At a stop the client is still at work, and acknowledges to whoever serves it next.
        if let (Some(group), Some(holder)) = (&self.profile.borrow().group, self.holder())
            && !link.is_stopping()
        {
            link.pops.release(group, holder);
        }
        *self.stream() = None;
        let id = self.peer.id;
        (link.front_end.broker).spawn_at(Pace::InTurn, async move |broker| {
            broker.groups.disconnect(id).await
        });
    }

    fn has_stream(&self) -> bool {
        self.stream().as_ref().is_some_and(|it| !it.is_closed())
    }

    fn stream(&self) -> std::sync::MutexGuard<'_, Option<mpsc::UnboundedSender<Check>>> {
        let checks: Option<&Checks> = (&*self.peer.protocol as &dyn Any).downcast_ref();
        let stream = checks.expect("a session's peer has checks").stream.lock();
        stream.expect("a panic aborts the process")
    }
}

fn too_many_topics() -> ullage_messaging::Status {
    bad_request(format!(
        "a client may have {MAX_TOPICS} topics, with {MAX_FILTER_BYTES} bytes of filters; spread them over more clients"
    ))
}

impl Protocol for Checks {
    /// Requests are made as the connection's peer.
    fn encode_response(&self, _: RequestId, _: Response<'_>, _: &mut Vec<u8>) {}

    /// The broker shares the messages out, so a change of members or of offsets is no news to a client.
    fn encode_notice(&self, notice: Notice<'_>, _: &mut Vec<u8>) {
        if let Notice::CheckTransaction(check) = notice
            && let Some(stream) = &*self.stream.lock().expect("a panic aborts the process")
            && let Some(peer) = self.peer.upgrade()
        {
            let record = Bytes::copy_from_slice(check.record.bytes());
            let _ = stream.send(Check {
                id: TransactionId(check.id, check.log_offset),
                _unsent: UnsentBytes::new(peer, record.len()),
                record,
            });
        }
    }

    fn ask_status<'a>(
        &self,
        _: &'a Arc<Peer>,
        _: (&'a str, &'a str),
    ) -> LocalBoxFuture<'a, Option<ConsumerStatus>> {
        Box::pin(std::future::ready(None))
    }
}
