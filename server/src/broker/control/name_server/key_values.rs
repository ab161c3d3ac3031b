//! The name server's key-value store, in RocketMQ's file for it. A change is durable before anyone
//! sees it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use ullage_engine::{SavedError, SavedFile, Volume};
use ullage_protocol::{Fields, json, response};

use crate::broker::audit::Requester;
use crate::broker::control::requests::Outcome;
use crate::broker::control::saved;
use crate::broker::node::blocking;
use crate::broker::peer::Answer;
use crate::broker::refused::{Refused, quote};

const FILE: &str = "kvConfig.json";
const MAX_FILE_BYTES: usize = 4 << 20;

pub(in crate::broker::control) struct KeyValues {
    file: SavedFile,
    table: RefCell<KeyValueTable>,
    saving: Mutex<()>,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::broker::control) struct KeyValueTable {
    /// By namespace, then by key.
    config_table: BTreeMap<String, BTreeMap<String, String>>,
}

impl KeyValueTable {
    pub(in crate::broker::control) fn load(volume: &Volume) -> Result<Self, SavedError> {
        if !SavedFile::new(volume, FILE).was_ever_saved()? {
            return Ok(Self::default());
        }
        Ok(saved::load(volume, FILE, "configTable")?.unwrap_or_default())
    }
}

impl KeyValues {
    pub(super) fn new(volume: &Volume, table: KeyValueTable) -> Self {
        Self {
            file: SavedFile::new(volume, FILE),
            table: table.into(),
            saving: Mutex::new(()),
        }
    }

    pub(in crate::broker::control) fn get(&self, fields: &Fields<'_>) -> Outcome {
        let (namespace, key) = (fields.text("namespace")?, fields.text("key")?);
        let table = self.table.borrow();
        let value = table
            .config_table
            .get(namespace)
            .and_then(|values| values.get(key));
        let value = value.ok_or_else(|| not_found(namespace, &format!("key {}", quote(key))))?;
        Ok(Answer::success().field("value", value))
    }

    pub(in crate::broker::control) fn list(&self, namespace: &str) -> Outcome {
        let table = self.table.borrow();
        let values = table
            .config_table
            .get(namespace)
            .ok_or_else(|| not_found(namespace, "keys"))?;
        Ok(Answer::json(&BTreeMap::from([("table", values)])))
    }

    /// With no `value`, the key is deleted.
    pub(in crate::broker::control) async fn set(
        &self,
        fields: &Fields<'_>,
        value: Option<&str>,
        by: &Requester,
    ) -> Outcome {
        let (namespace, key) = (fields.text("namespace")?, fields.text("key")?);
        let _saving = self.saving.lock().await;
        let mut table = self.table.borrow().clone();
        let values = table.config_table.entry(namespace.to_owned()).or_default();
        let old = match value {
            Some(value) => values.insert(key.to_owned(), value.to_owned()),
            None => values.remove(key),
        };
        table.config_table.retain(|_, values| !values.is_empty());
        if table == *self.table.borrow() {
            return Ok(Answer::success());
        }
        let (bytes, file) = (json::to_vec(&table), self.file.clone());
        if value.is_some() && bytes.len() > MAX_FILE_BYTES {
            return Err(Refused::failed(format!(
                "the keys and values may take {} MiB; delete unused ones",
                MAX_FILE_BYTES >> 20
            )));
        }
        blocking(move || file.save(&bytes))
            .await
            .map_err(Refused::unavailable)?;
        self.table.replace(table);
        let [old, new] = [old.as_deref(), value].map(|it| it.map_or("unset".to_owned(), quote));
        let (key, namespace) = (quote(key), quote(namespace));
        by.has(format_args!(
            "changed the key {key} of namespace {namespace} from {old} to {new}"
        ));
        Ok(Answer::success())
    }
}

fn not_found(namespace: &str, what: &str) -> Refused {
    Refused::new(
        response::QUERY_NOT_FOUND,
        format!("namespace {} has no {what}", quote(namespace)),
    )
}
