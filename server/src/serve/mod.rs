//! `ullage serve`: gives the broker its role, and runs it until a signal comes.

mod banner;
mod following;
mod host;
mod layout;
mod leading;
mod listen;
mod medium;
mod modes;
mod moving_in;
mod name_server;
mod own_name;
mod reload;
mod replica;

pub(crate) use layout::Layout;
pub(crate) use medium::refusal as medium_refusal;
pub(crate) use modes::create_privately;

use ullage_engine::Volume;
use ullage_engine::replication::Quorum;

use crate::broker::control::{ChangedSettings, Saved};
use crate::config::{ConfigError, Loaded, Role, Settings};
use crate::replication::Term;
use crate::serving::reload::Hangups;
use host::Host;

/// `load` reads the settings again, for each of the `hangups`.
pub(crate) fn run(
    settings: Settings,
    hangups: Hangups,
    load: impl Fn() -> Result<Loaded, ConfigError> + Send + 'static,
) -> anyhow::Result<()> {
    let written = reload::start(hangups, settings.clone(), load)?;
    let mut host = Host::prepare(settings, written)?;
    if !moving_in::run(&mut host)? {
        return Ok(());
    }
    let (replication, term) = (&host.settings.replication, Term::default());
    let min_copies = replication.min_in_sync;
    match &replication.role {
        Role::AsyncMaster => leading::lead(&host, Quorum::LeaderAlone, &term, None)?,
        Role::SyncMaster => leading::lead(&host, Quorum::Fixed { min_copies }, &term, None)?,
        Role::Slave { master_address } => replica::follow_master(&host, master_address.as_deref())?,
        Role::Controlled { controllers, voter } => {
            replica::take_turns(&host, controllers, voter.as_ref())?
        }
    }
    tracing::info!("stopped");
    Ok(())
}

/// Reads what a start reads from `config/`, and drops it.
pub(crate) fn load_saved_files(volume: &Volume) -> anyhow::Result<()> {
    Saved::load(volume)?;
    ChangedSettings::saved(volume)?;
    crate::namesrv::KeyValueTable::load(volume)?;
    crate::account::store::Stored::load(volume)?;
    Ok(())
}

/// The settings with what `updateBrokerConfig` has left in the store. A broker may be running.
pub(crate) fn with_saved_changes(volume: &Volume, settings: &Settings) -> anyhow::Result<Settings> {
    ChangedSettings::preview(volume, settings)
}
