//! The name server's key-value store, in RocketMQ's format. A change is durable before anyone
//! sees it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use ullage_protocol::json::{self, JsonError};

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
}

impl KeyValueTable {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, JsonError> {
        json::from_slice(bytes)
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
        let (bytes, save) = (json::to_vec(&table), Arc::clone(&self.save));
        if value.is_some() && bytes.len() > MAX_FILE_BYTES {
            return Err(RequestError::failed(format!(
                "the keys and values may take {} MiB; delete unused ones",
                MAX_FILE_BYTES >> 20
            )));
        }
        let saved = blocking(move || save(&bytes)).await;
        saved.map_err(|error| RequestError::unavailable(format!("{error:#}")))?;
        self.table.replace(table);
        Ok(old)
    }
}

fn not_found(namespace: &str, what: &str) -> RequestError {
    RequestError::new(
        ErrorKind::NotFound,
        format!("namespace {} has no {what}", quote(namespace)),
    )
}
