//! What SIGHUP does to a broker, in any role: reads its settings again, and passes the live ones on.

use anyhow::ensure;
use tokio::sync::watch;

use crate::broker::control::BrokerHandle;
use crate::config::{ConfigError, InForce, Loaded, Settings};
use crate::serving::reload::{Hangups, log_warnings};

/// A file that differs in these is most likely cut short, and its defaults could delete messages.
const IDENTITY_KEYS: [&str; 2] = ["brokerName", "storePathRootDir"];

/// `running` must be as `load` gave it, since each reload is compared with it.
pub(super) fn start(
    hangups: Hangups,
    running: Settings,
    load: impl Fn() -> Result<Loaded, ConfigError> + Send + 'static,
) -> anyhow::Result<watch::Receiver<InForce>> {
    let started = running.in_force.clone();
    hangups.handle(running.file.clone(), &started, move || {
        let new = log_warnings(load()?).in_force;
        let (before, after) = (running.in_force.texts(), new.texts());
        for key in IDENTITY_KEYS {
            ensure!(
                before.get(key) == after.get(key),
                "{key} is no longer this broker's; check that the file is whole, or restart the broker"
            );
        }
        // A live key must also fit those that stay until a restart.
        running.reloaded(&new).map_err(anyhow::Error::msg)?;
        Ok(new)
    })
}

/// A leader runs this. A follower has no use for these settings until it leads.
pub(super) async fn keep_applying(mut written: watch::Receiver<InForce>, broker: BrokerHandle) {
    while written.changed().await.is_ok() {
        let new = written.borrow_and_update().clone();
        let applied = broker.call(async move |broker| broker.configuration.reload(&new).await);
        if let Err(error) = applied.await {
            tracing::error!("the settings that SIGHUP read are not all in force: {error}");
        }
    }
}
