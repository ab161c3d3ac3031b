//! The name server's key-value store, in RocketMQ's format. A change is durable before anyone
//! sees it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use ullage_engine::{SavedError, SavedFile, Unreadable, Volume};
use ullage_protocol::json;

use crate::error::{ErrorKind, RequestError, quote};
use crate::process::blocking;

const MAX_FILE_BYTES: usize = 4 << 20;

pub(crate) struct KeyValues {
    table: RefCell<KeyValueTable>,
    save: Arc<Save>,
    saving: Mutex<()>,
}

type Save = dyn Fn(&[u8]) -> anyhow::Result<()> + Send + Sync;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct KeyValueTable {
    /// By namespace, then by key.
    config_table: BTreeMap<String, BTreeMap<String, String>>,
    /// `updateNamesrvConfig` has set this. RocketMQ ignores it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) order_message_enable: Option<bool>,
}

impl KeyValueTable {
    /// A store has the embedded name server's table under this name.
    pub(crate) const FILE: &str = "kvConfig.json";

    pub(crate) fn load(volume: &Volume) -> Result<Self, SavedError> {
        let file = SavedFile::new(volume, Self::FILE);
        if !file.was_ever_saved()? {
            return Ok(Self::default());
        }
        let parse = |bytes: &[u8]| {
            json::from_slice(bytes).map_err(|error| Unreadable::Damaged(error.to_string()))
        };
        Ok(file.load(parse)?.unwrap_or_default())
    }

    pub(crate) fn key_count(&self) -> u64 {
        self.config_table.values().map(|it| it.len() as u64).sum()
    }
}

impl KeyValues {
    /// `save` replaces the file durably, and may block.
    pub(crate) fn new(
        table: KeyValueTable,
        save: impl Fn(&[u8]) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            table: table.into(),
            save: Arc::new(save),
            saving: Mutex::new(()),
        }
    }

    pub(super) fn get(&self, namespace: &str, key: &str) -> Result<String, RequestError> {
        let table = &self.table.borrow().config_table;
        let value = table.get(namespace).and_then(|values| values.get(key));
        (value.cloned()).ok_or_else(|| not_found(namespace, &format!("key {}", quote(key))))
    }

    pub(super) fn list(&self, namespace: &str) -> Result<BTreeMap<String, String>, RequestError> {
        let table = &self.table.borrow().config_table;
        (table.get(namespace).cloned()).ok_or_else(|| not_found(namespace, "keys"))
    }

    /// Returns the old value. With no `value`, the key is deleted.
    pub(super) async fn set(
        &self,
        namespace: &str,
        key: &str,
        value: Option<&str>,
    ) -> Result<Option<String>, RequestError> {
        let _saving = self.saving.lock().await;
        let mut table = self.table.borrow().clone();
        let values = table.config_table.entry(namespace.to_owned()).or_default();
        let old = match value {
            Some(value) => values.insert(key.to_owned(), value.to_owned()),
            None => values.remove(key),
        };
        if old.as_deref() == value {
            return Ok(old);
        }
        table.config_table.retain(|_, values| !values.is_empty());
        let bytes = json::to_vec(&table);
        if value.is_some() && bytes.len() > MAX_FILE_BYTES {
            return Err(RequestError::failed(format!(
                "the keys and values may take {} MiB; delete unused ones",
                MAX_FILE_BYTES >> 20
            )));
        }
        self.replace(table, bytes).await.map(|()| old)
    }

    pub(super) fn changed_order(&self) -> Option<bool> {
        self.table.borrow().order_message_enable
    }

    /// Returns the old value.
    pub(super) async fn change_order(
        &self,
        value: Option<bool>,
    ) -> Result<Option<bool>, RequestError> {
        let _saving = self.saving.lock().await;
        let mut table = self.table.borrow().clone();
        let old = std::mem::replace(&mut table.order_message_enable, value);
        let bytes = json::to_vec(&table);
        self.replace(table, bytes).await.map(|()| old)
    }

    async fn replace(&self, table: KeyValueTable, encoded: Vec<u8>) -> Result<(), RequestError> {
        let save = Arc::clone(&self.save);
        let saved = blocking(move || save(&encoded)).await;
        saved.map_err(|error| RequestError::unavailable(format!("{error:#}")))?;
        self.table.replace(table);
        Ok(())
    }
}

fn not_found(namespace: &str, what: &str) -> RequestError {
    RequestError::new(
        ErrorKind::NotFound,
        format!("namespace {} has no {what}", quote(namespace)),
    )
}
