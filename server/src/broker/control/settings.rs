//! Settings that `updateBrokerConfig` and SIGHUP change while the broker runs.
//!
//! RocketMQ rewrites broker.conf. Ullage leaves that file to its owner, and keeps the changes in
//! the store: a longer retention that a restart forgot would delete messages.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::anyhow;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use ullage_dialect::DataVersion;
use ullage_engine::{SavedError, SavedFile, Volume};

use super::retention::Retention;
use super::topics::Topics;
use crate::audit::Requester;
use crate::broker::routes::Routes;
use crate::broker::settings::LiveSettings;
use crate::clock;
use crate::config::{InForce, Role, Settings, Texts};
use crate::error::RequestError;
use crate::process::blocking;

const FILE: &str = "changedSettings.json";
const VERSION: u32 = 1;

pub(crate) struct ChangedSettings {
    file: SavedFile,
    state: Mutex<State>,
}

struct State {
    /// As broker.conf has them.
    written: Settings,
    changes: Changes,
    version: DataVersion,
}

type Changes = BTreeMap<String, Change>;

#[derive(Clone, Deserialize, Serialize)]
struct Change {
    value: String,
    /// What broker.conf said. Once that is edited, it is the newer word and the change is dropped.
    replaced: Option<String>,
}

impl ChangedSettings {
    /// Also returns the settings to start with.
    pub(crate) fn restore(volume: &Volume, written: Settings) -> anyhow::Result<(Self, Settings)> {
        let (file, mut changes) = (SavedFile::new(volume, FILE), load(volume)?);
        let outdated = drop_outdated(&mut changes, &written);
        let settings = written.changed(&values(&changes)).map_err(|fault| {
            anyhow!(
                "{:?} does not fit broker.conf: {fault}; remove it and its .bak to undo what \
                 updateBrokerConfig changed",
                file.path()
            )
        })?;
        warn_of_outdated(&outdated);
        if !outdated.is_empty() {
            file.save_json(VERSION, &changes)?;
        }
        for (key, Change { value, .. }) in &changes {
            tracing::warn!(
                "{key}={value:?} was set by updateBrokerConfig, and holds until that key is edited in broker.conf"
            );
        }
        let state = Mutex::new(State {
            written,
            changes,
            version: DataVersion::default(),
        });
        Ok((Self { file, state }, settings))
    }

    /// The settings that [`Self::restore`] would give, with nothing saved or logged.
    pub(crate) fn preview(volume: &Volume, written: &Settings) -> anyhow::Result<Settings> {
        let mut changes = load(volume)?;
        drop_outdated(&mut changes, written);
        written
            .changed(&values(&changes))
            .map_err(anyhow::Error::msg)
    }

    /// The keys and values that the store has.
    pub(crate) fn saved(volume: &Volume) -> Result<Texts, SavedError> {
        load(volume).map(|changes| values(&changes))
    }
}

pub(crate) struct Configuration {
    pub(super) changed: ChangedSettings,
    pub(super) settings: Arc<LiveSettings>,
    pub(super) routes: Routes,
    pub(super) retention: Rc<Retention>,
    pub(super) topics: Rc<Topics>,
}

impl Configuration {
    /// Returns every setting in force, and a version that counts their changes.
    pub(crate) async fn texts(&self) -> (Texts, DataVersion) {
        let version = self.changed.state.lock().await.version;
        let settings = self.settings.current.load();
        let mut texts = settings.in_force.texts();
        let store = std::path::absolute(&settings.store_dir).unwrap_or_default();
        // What RocketMQ's tools expect beyond the settings, and paths that hold wherever they run.
        let role = match settings.replication.role {
            Role::AsyncMaster => "ASYNC_MASTER",
            _ => "SYNC_MASTER",
        };
        let resolved = [
            ("brokerId", "0".to_owned()),
            ("brokerRole", role.to_owned()),
            (
                "storePathCommitLog",
                store.join("commitlog").display().to_string(),
            ),
            ("storePathRootDir", store.display().to_string()),
        ];
        texts.extend(resolved.map(|(key, value)| (key.to_owned(), value)));
        (texts, version)
    }

    /// All of the changes are made, or none. They are durable before they take effect.
    pub(crate) async fn update(&self, asked: Texts, by: &Requester) -> Result<(), RequestError> {
        let refuse = RequestError::forbidden;
        let mut state = self.changed.state.lock().await;
        let settings = self
            .settings
            .current
            .load()
            .changed(&asked)
            .map_err(refuse)?;
        settings.check_effect(&asked).map_err(refuse)?;

        let mut changes = state.changes.clone();
        let (before, after) = (state.written.in_force.texts(), settings.in_force.texts());
        for (key, value) in asked.clone() {
            let replaced = before.get(&key).cloned();
            match after.get(&key) == replaced.as_ref() {
                true => changes.remove(&key),
                false => changes.insert(key, Change { value, replaced }),
            };
        }
        self.save(&changes).await?;
        state.changes = changes;
        let old = self.settings.current.load().in_force.texts();
        for (key, value) in &asked {
            let old = old
                .get(key)
                .map_or("unset".to_owned(), |old| format!("{old:?}"));
            by.has(format_args!(
                "changed the setting {key} from {old} to {value:?}"
            ));
        }
        self.adopt(&mut state, settings).await
    }

    /// Takes the live keys as they are `new` in broker.conf, with the outcome that a restart would have.
    pub(crate) async fn reload(&self, new: &InForce) -> Result<(), RequestError> {
        let mut state = self.changed.state.lock().await;
        let written = state.written.reloaded(new).map_err(RequestError::invalid)?;
        let mut changes = state.changes.clone();
        let outdated = drop_outdated(&mut changes, &written);
        let settings = self.settings.current.load().reloaded(new);
        let settings = settings.and_then(|it| it.changed(&values(&changes)));
        let settings = settings.map_err(RequestError::invalid)?;
        warn_of_outdated(&outdated);
        (state.written, state.changes) = (written, changes);
        // A full disk must not keep out the shorter retention that would relieve it.
        self.adopt(&mut state, settings).await?;
        match outdated.is_empty() {
            true => Ok(()),
            false => self.save(&state.changes).await,
        }
    }

    async fn save(&self, changes: &Changes) -> Result<(), RequestError> {
        let (file, changes) = (self.changed.file.clone(), changes.clone());
        Ok(blocking(move || file.save_json(VERSION, &changes)).await?)
    }

    async fn adopt(&self, state: &mut State, settings: Settings) -> Result<(), RequestError> {
        state.version.counter += 1;
        state.version.timestamp = clock::now().wall.0;
        self.settings.set_permission(settings.permission);
        self.routes.announce().await;
        self.retention.adopt_settings(Arc::new(settings)).await;
        self.topics.renew_template().await
    }
}

fn load(volume: &Volume) -> Result<Changes, SavedError> {
    let file = SavedFile::new(volume, FILE);
    if !file.was_ever_saved()? {
        return Ok(Changes::new());
    }
    Ok(file.load_json(VERSION)?.unwrap_or_default())
}

/// Returns those that were dropped.
fn drop_outdated(changes: &mut Changes, written: &Settings) -> Changes {
    let texts = written.in_force.texts();
    Changes::from_iter(
        changes.extract_if(.., |key, change| texts.get(key) != change.replaced.as_ref()),
    )
}

fn warn_of_outdated(outdated: &Changes) {
    for (key, Change { value, .. }) in outdated {
        tracing::warn!(
            "{key}={value:?} of updateBrokerConfig holds no more, since that key differs in this broker.conf"
        );
    }
}

fn values(changes: &Changes) -> Texts {
    let pairs = changes.iter();
    pairs
        .map(|(key, change)| (key.clone(), change.value.clone()))
        .collect()
}
