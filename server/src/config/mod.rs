//! broker.conf, from bytes to [`Settings`].
//!
//! `properties` reads the syntax, `keys` declares the keys, and `reader` applies the parsers of `value`
//! to them. What a file asks for and cannot have is refused by `unsupported` or explained by `ignored`,
//! and `units` questions a number. `in_force` keeps what each key came to, and why. `variables` finds
//! the settings in the environment.

mod addresses;
mod admin;
mod changes;
mod features;
mod host;
mod ignored;
mod in_force;
mod keys;
mod modes;
mod name_servers;
mod namesrv;
mod outside;
mod properties;
mod pulls;
mod reader;
mod replication;
mod retention;
mod security;
mod settings;
#[cfg(test)]
mod tests;
mod tls_file;
mod units;
mod unsupported;
mod users;
mod value;
mod variables;
mod voter;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub(crate) use changes::{parse_changes, to_properties};
pub(crate) use features::Features;
use host::Host;
pub(crate) use in_force::{Differences, Given, InForce, Origin, Texts};
pub(crate) use modes::ConsumeMode;
pub(crate) use namesrv::NameServerSettings;
pub(crate) use properties::{decode, escape};
pub(crate) use pulls::Pulls;
use reader::Reader;
pub(crate) use reader::{Findings, Note};
pub(crate) use replication::Role;
pub(crate) use security::{ClientTls, Identity, Outbound, Security, ServerTls};
pub(crate) use settings::Settings;
pub(crate) use users::{UserSettings, WhiteList};
pub(crate) use variables::is_setting;
pub(crate) use voter::{MAX_VOTERS, Peer, VoterSettings};

/// No broker.conf is nearly this long, and a wrong path must not exhaust memory.
const FILE_BYTES_MAX: u64 = 1 << 20;

/// Settings that a server can run with.
#[derive(Debug)]
pub(crate) struct Loaded<S = Settings> {
    pub(crate) settings: S,
    /// What was ignored or read differently than RocketMQ would, in the order of the file.
    pub(crate) warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConfigError {
    #[error("cannot read {path:?}: {cause}; give -c the path of a broker.conf")]
    Unreadable { path: PathBuf, cause: io::Error },
    /// Every fault found, each with its file and line.
    #[error("{}", .0.join("\n       "))]
    Refused(Vec<String>),
}

/// Reads the file at `path`. With none, the settings keep the broker to loopback and `./store`.
pub(crate) fn load(path: Option<&Path>, given: Vec<Given>) -> Result<Loaded, ConfigError> {
    interpret(open(keys::BROKER, path, given)?, &Host::detect())
}

/// Reads the file of a name server that runs alone. With none, it keeps to loopback and `./namesrv`.
pub(crate) fn load_name_server(
    path: Option<&Path>,
) -> Result<Loaded<NameServerSettings>, ConfigError> {
    let mut reader = open(keys::NAME_SERVER, path, Vec::new())?;
    let mut settings = NameServerSettings::read(&mut reader, &Host::detect());
    settings.in_force = reader.take_in_force();
    accept(settings, reader.finish())
}

/// Reads as [`load`] does, but hands over what it found even if the broker would refuse to start.
/// A refused key then has its default in the settings.
pub(crate) fn check(
    path: Option<&Path>,
    given: Vec<Given>,
) -> Result<(Settings, Findings), ConfigError> {
    Ok(examine(open(keys::BROKER, path, given)?, &Host::detect()))
}

fn open(
    sections: &'static [keys::Section],
    path: Option<&Path>,
    given: Vec<Given>,
) -> Result<Reader, ConfigError> {
    let mut reader = match path {
        None => Reader::without_file(sections),
        Some(path) => {
            let unreadable = |cause| ConfigError::Unreadable {
                path: path.into(),
                cause,
            };
            Reader::new(sections, path, &read_bounded(path).map_err(unreadable)?)?
        }
    };
    reader.include_variables(std::env::vars_os());
    reader.give(given);
    Ok(reader)
}

fn examine(mut reader: Reader, host: &Host) -> (Settings, Findings) {
    let mut settings = Settings::read(&mut reader, host);
    unsupported::refuse(&mut reader, unsupported::BROKER);
    units::question(&mut reader);
    settings.in_force = reader.take_in_force();
    (settings, reader.finish())
}

fn interpret(reader: Reader, host: &Host) -> Result<Loaded, ConfigError> {
    let (settings, found) = examine(reader, host);
    accept(settings, found)
}

fn accept<S>(settings: S, found: Findings) -> Result<Loaded<S>, ConfigError> {
    let render = |mut notes: Vec<&Note>| {
        notes.sort_by_key(|note| &note.origin);
        notes.into_iter().map(|note| found.render(note)).collect()
    };
    if !found.refusals.is_empty() {
        return Err(ConfigError::Refused(render(
            found.refusals.iter().collect(),
        )));
    }
    let warnings = render(found.ignored.iter().chain(&found.warnings).collect());
    Ok(Loaded { settings, warnings })
}

/// Reads broker.conf, or a file that it names.
pub(crate) fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(FILE_BYTES_MAX + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}
