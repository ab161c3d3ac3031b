//! The audit trail: a line in the log for each change that a request makes, with who asked for it.

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::Serialize;

/// The log's target for these lines.
pub(crate) const TARGET: &str = "audit";

/// Who asked, from where and by which port.
#[derive(Clone)]
pub(crate) struct Requester(Arc<str>);

impl Requester {
    pub(crate) fn new(who: &str, address: SocketAddr, port: &str) -> Self {
        Self(format!("{who} at {address} on {port}").into())
    }

    /// A signal does not say who sent it.
    pub(crate) fn sighup() -> Self {
        Self("SIGHUP".into())
    }

    /// For the loss ledger.
    pub(crate) fn name(&self) -> Arc<str> {
        Arc::clone(&self.0)
    }

    /// Logs what it has done. Users' text in `deed` must be quoted or be a checked name.
    pub(crate) fn has(&self, deed: impl Display) {
        tracing::info!(target: TARGET, "audit: {} {deed}", self.0);
    }

    /// Logs the settings that differ, if any do. `None` stands for one that does not exist.
    pub(crate) fn has_changed<T: Serialize>(
        &self,
        what: impl Display,
        before: Option<&T>,
        after: Option<&T>,
    ) {
        match (before.map(fields), after.map(fields)) {
            (None, None) => {}
            (None, Some(new)) => self.has(format_args!("created {what}: {}", listed(new))),
            (Some(old), None) => self.has(format_args!("deleted {what}: {}", listed(old))),
            (Some(old), Some(new)) => {
                let pairs = old.into_iter().zip(new).filter(|(old, new)| old != new);
                let changes = Vec::from_iter(
                    pairs.map(|((name, old), (_, new))| format!("{name} from {old} to {new}")),
                );
                if !changes.is_empty() {
                    self.has(format_args!("changed {what}: {}", changes.join(", ")));
                }
            }
        }
    }
}

/// A struct's fields in JSON, with no character that a terminal would act on.
fn fields(value: &impl Serialize) -> Vec<(String, String)> {
    let Ok(serde_json::Value::Object(fields)) = serde_json::to_value(value) else {
        return Vec::new();
    };
    let text = |value: serde_json::Value| value.to_string().replace(char::is_control, "\u{fffd}");
    Vec::from_iter(fields.into_iter().map(|(name, value)| (name, text(value))))
}

fn listed(fields: Vec<(String, String)>) -> String {
    let each = fields.iter().map(|(name, value)| format!("{name}={value}"));
    Vec::from_iter(each).join(" ")
}
