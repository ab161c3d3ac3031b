//! `mqadmin getNamesrvConfig` and `updateNamesrvConfig`.
//!
//! RocketMQ rewrites its file of settings. Ullage leaves that to its owner, and saves a change with
//! the keys and values. It holds until the file says the same.

use super::server::NameServer;
use crate::audit::Requester;
use crate::config::Texts;
use crate::error::{RequestError, quote};

/// This is the one setting that can change while the name server runs.
pub(crate) const ORDER_KEY: &str = "orderMessageEnable";

impl NameServer {
    /// Whether a route includes the order of its topic's queues.
    pub(super) fn gives_order(&self) -> bool {
        (self.key_values.changed_order()).unwrap_or_else(|| self.written_order())
    }

    pub(super) fn settings_in_force(&self) -> Texts {
        let mut texts = self.written.borrow().clone();
        texts.insert(ORDER_KEY.into(), self.gives_order().to_string());
        texts
    }

    /// Takes values from the file, at the start or after it was edited.
    pub(super) async fn adopt_settings(&self, written: Texts) {
        self.written.borrow_mut().extend(written);
        match self.key_values.changed_order() {
            Some(value) if value == self.written_order() => {
                if let Err(error) = self.key_values.change_order(None).await {
                    tracing::warn!("updateNamesrvConfig's {ORDER_KEY} still holds: {error}");
                }
            }
            Some(value) => tracing::warn!(
                "{ORDER_KEY}={value} was set by updateNamesrvConfig, and overrides the file"
            ),
            None => {}
        }
    }

    /// A change is durable before it takes effect.
    pub(super) async fn update_settings(
        &self,
        asked: &Texts,
        by: &Requester,
    ) -> Result<(), RequestError> {
        if let Some(key) = asked.keys().find(|key| *key != ORDER_KEY) {
            return Err(RequestError::forbidden(format!(
                "{} cannot change while the name server runs; edit its file and restart it. Only \
                 {ORDER_KEY} can",
                quote(key)
            )));
        }
        let value = (asked.get(ORDER_KEY)).and_then(|it| it.to_ascii_lowercase().parse().ok());
        let invalid = || RequestError::invalid(format!("set {ORDER_KEY} to true or false"));
        let (value, written): (bool, _) = (value.ok_or_else(invalid)?, self.written_order());
        let change = (value != written).then_some(value);
        let old = self.key_values.change_order(change).await?;
        if old.unwrap_or(written) != value {
            by.has(format_args!(
                "changed the setting {ORDER_KEY} from \"{}\" to \"{value}\"",
                !value
            ));
        }
        Ok(())
    }

    fn written_order(&self) -> bool {
        (self.written.borrow().get(ORDER_KEY)).is_some_and(|value| value == "true")
    }
}
