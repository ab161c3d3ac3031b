//! `config/subscriptions.json`: what each group last subscribed to, and when it was last here. It
//! serves reports, and the pulls that come before their client's next heartbeat.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use ullage_engine::{SavedError, SavedFile, Timestamp, Volume};
use ullage_protocol::body::{MessageModel, Subscription};

use super::members::Group;
use super::{Control, keep_saving};
use crate::broker::node::{Table, blocking};
use crate::broker::refused::Refused;

const FILE: &str = "subscriptions.json";
const VERSION: u32 = 1;
/// A group that would take the file past this is not remembered.
const MAX_BYTES: usize = 16 << 20;
/// The JSON around a group, or around one of its topics.
const FRAME_BYTES: usize = 72;

/// A filter, written so that two that mean the same compare equal.
#[derive(Clone, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub(super) struct Wanted {
    #[serde(rename = "type")]
    pub(super) kind: Arc<str>,
    pub(super) expression: Arc<str>,
}

/// By topic.
pub(super) type Wants = BTreeMap<Arc<str>, Wanted>;

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub(super) struct Remembered {
    pub(super) topics: Arc<Wants>,
    /// By topic, the highest version that a member has given that filter.
    #[serde(default)]
    versions: Arc<BTreeMap<Arc<str>, i64>>,
    pub(super) broadcast: bool,
    /// When its last member left. `None` while it has one, and if it had one at a crash.
    pub(super) left: Option<Timestamp>,
}

pub(super) struct Subscriptions {
    groups: RefCell<BTreeMap<Arc<str>, Remembered>>,
    bytes: Cell<usize>,
    file: SavedFile,
    unsaved: Cell<bool>,
    /// Among what is unsaved is a filter. After a crash, the old one would drop wanted messages.
    has_new_filter: Cell<bool>,
    saving: Mutex<()>,
}

pub(super) fn wants<'a>(subscriptions: impl IntoIterator<Item = &'a Subscription>) -> Wants {
    let each = subscriptions.into_iter();
    each.map(|it| (it.topic.as_str().into(), Wanted::of(it)))
        .collect()
}

impl Wanted {
    pub(super) fn of(given: &Subscription) -> Self {
        let text = given.sub_string.trim();
        let tags = text.split("||").map(str::trim);
        let tags = BTreeSet::from_iter(tags.filter(|tag| !tag.is_empty()));
        let expression = match given.expression_type.as_str() {
            "TAG" if text.is_empty() => "*".into(),
            "TAG" if !tags.is_empty() => Vec::from_iter(tags).join(" || ").into(),
            _ => text.into(),
        };
        let kind = given.expression_type.as_str().into();
        Self { kind, expression }
    }
}

impl Subscriptions {
    pub(super) fn load(volume: &Volume) -> Result<Self, SavedError> {
        let file = SavedFile::new(volume, FILE);
        let groups: BTreeMap<Arc<str>, Remembered> = match file.load_json(VERSION) {
            Err(SavedError::Damaged { path, main, .. }) => {
                tracing::warn!(
                    "{path:?} is unreadable ({main}); until a group is online again, its backlog \
                     includes what its filter would pass over"
                );
                None
            }
            loaded => loaded?,
        }
        .unwrap_or_default();
        Ok(Self {
            bytes: Cell::new(groups.iter().map(|(name, it)| it.bytes(name)).sum()),
            groups: groups.into(),
            file,
            unsaved: false.into(),
            has_new_filter: false.into(),
            saving: Mutex::new(()),
        })
    }

    pub(super) fn get(&self, group: &str) -> Option<Remembered> {
        self.groups.borrow().get(group).cloned()
    }

    pub(super) fn all(&self) -> BTreeMap<Arc<str>, Remembered> {
        self.groups.borrow().clone()
    }

    pub(super) fn note_online(&self, name: &Arc<str>, group: &Group) {
        let versions = group.subscriptions.iter();
        let versions = versions.map(|(topic, it)| (topic.as_str().into(), it.sub_version));
        let new = Remembered {
            topics: wants(group.subscriptions.values()).into(),
            versions: Arc::new(versions.collect()),
            broadcast: group.latest.message_model == MessageModel::Broadcasting,
            left: None,
        };
        let old = self.get(name);
        if old.as_ref() == Some(&new) {
            return;
        }
        if old.is_none_or(|old| old.topics != new.topics) {
            self.has_new_filter.set(true);
        }
        self.forget(name);
        let bytes = self.bytes.get() + new.bytes(name);
        if bytes <= MAX_BYTES {
            self.bytes.set(bytes);
            self.groups.borrow_mut().insert(Arc::clone(name), new);
            self.unsaved.set(true);
        }
    }

    pub(super) fn note_offline(&self, name: &str, now: Timestamp) {
        if let Some(group) = self.groups.borrow_mut().get_mut(name) {
            group.left = Some(now);
            self.unsaved.set(true);
        }
    }

    fn forget(&self, name: &str) {
        if let Some(old) = self.groups.borrow_mut().remove(name) {
            self.bytes.update(|bytes| bytes - old.bytes(name));
            self.unsaved.set(true);
        }
    }

    /// A failure is left to the next regular save, which reports it.
    pub(super) async fn save_new_filters(&self) {
        if self.has_new_filter.take() {
            let _ = self.save().await;
        }
    }

    async fn save(&self) -> Result<(), Refused> {
        let _saving = self.saving.lock().await;
        if !self.unsaved.take() {
            return Ok(());
        }
        let (groups, file) = (self.groups.borrow().clone(), self.file.clone());
        let saved = blocking(move || file.save_json(VERSION, &groups)).await;
        Ok(saved.inspect_err(|_| self.unsaved.set(true))?)
    }
}

impl Remembered {
    /// By topic.
    pub(super) fn subscriptions(&self) -> BTreeMap<String, Subscription> {
        let each = self.topics.iter().map(|(topic, wanted)| Subscription {
            topic: topic.to_string(),
            sub_string: wanted.expression.to_string(),
            sub_version: self.versions.get(topic).copied().unwrap_or(0),
            expression_type: wanted.kind.to_string(),
        });
        each.map(|it| (it.topic.clone(), it)).collect()
    }

    fn bytes(&self, name: &str) -> usize {
        let topics = self.topics.iter().map(|(topic, wanted)| {
            FRAME_BYTES + 2 * topic.len() + wanted.kind.len() + wanted.expression.len()
        });
        FRAME_BYTES + name.len() + topics.sum::<usize>()
    }
}

impl Control {
    pub(super) fn restore_filters(&self) {
        let groups = self.subscriptions.groups.borrow();
        let filters = groups.iter().map(|(name, group)| {
            let filters = self.compile(group.subscriptions().values(), group.broadcast);
            (Arc::clone(name), filters)
        });
        self.node.filters.store(Arc::new(filters.collect()));
    }

    /// A group that has members keeps theirs.
    pub(super) fn forget_subscriptions(&self, group: &str) {
        if self.members.borrow().group(group).is_none() {
            self.subscriptions.forget(group);
            let mut filters = Table::clone(&self.node.filters.load());
            filters.remove(group);
            self.node.filters.store(Arc::new(filters));
        }
    }

    pub(super) async fn keep_subscriptions(self: Rc<Self>) {
        let interval = self.node.settings.offset_save_interval;
        keep_saving(interval, FILE, async || self.subscriptions.save().await).await;
    }

    pub(super) async fn save_subscriptions_at_stop(&self) {
        let now = self.node.clock.now().wall;
        for (name, _) in self.members.borrow().groups() {
            self.subscriptions.note_offline(name, now);
        }
        if let Err(error) = self.subscriptions.save().await {
            tracing::warn!("cannot save {FILE}: {error}");
        }
    }
}
