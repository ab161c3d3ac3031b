//! The keys of a name server that runs alone.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::host::Host;
use super::in_force::InForce;
use super::reader::Reader;
use super::security::Security;
use super::unsupported;
use super::users::AUTHENTICATION_KEY;
use super::value::{self, boolean, integer, ip_address};
use super::voter::{IN_NAME_SERVER, VoterSettings};

#[derive(Debug)]
pub(crate) struct NameServerSettings {
    pub(crate) address: SocketAddr,
    /// Whoever asks at this port is given the brokers' outside addresses.
    pub(crate) outside_port: Option<u16>,
    pub(crate) kv_file: PathBuf,
    pub(crate) security: Security,
    /// There is one if this name server is part of the controller.
    pub(crate) voter: Option<VoterSettings>,
    pub(crate) in_force: InForce,
}

impl NameServerSettings {
    pub(super) fn read(file: &mut Reader, host: &Host) -> Self {
        unsupported::refuse(file, unsupported::NAME_SERVER);
        let mut settings = Self {
            address: SocketAddr::new(
                file.get("bindAddress", ip_address),
                file.get("listenPort", integer(1..=u16::MAX)),
            ),
            outside_port: file.optional("outsideListenPort", integer(1..=u16::MAX)),
            kv_file: kv_file(file, host),
            security: Security::read(file, host),
            voter: None,
            in_force: InForce::default(),
        };
        // The name server takes it from `in_force`, since it can change.
        file.get("orderMessageEnable", boolean);
        file.settle("kvConfigPath", settings.kv_file.display());
        let (users, migrates) = (
            &settings.security.users,
            settings.security.migrated_file.is_some(),
        );
        if users.authenticates && users.first.is_none() && users.inner.is_none() && !migrates {
            file.refuse(
                AUTHENTICATION_KEY,
                "a name server has no store of users, so no broker could register; set innerClientAuthenticationCredentials as the brokers do",
            );
        }
        settings.voter = settings.read_voter(file, host);
        let voter_port = settings.voter.as_ref().map(|it| it.listen_address.port());
        if let Some(port) = settings.outside_port
            && [Some(settings.address.port()), voter_port].contains(&Some(port))
        {
            let text = "the name server uses that port already; give this a port of its own";
            file.refuse("outsideListenPort", text);
        }
        settings
    }

    fn read_voter(&self, file: &mut Reader, host: &Host) -> Option<VoterSettings> {
        let keys = &IN_NAME_SERVER;
        let is_on = file.get(keys.switch, boolean);
        let directory = (file.optional(keys.directory, value::path))
            .unwrap_or_else(|| self.kv_file.with_file_name("controller"));
        let voter = VoterSettings::read(file, host, keys, is_on, self.address.ip(), directory)?;
        if voter.listen_address.port() == self.address.port() {
            file.refuse(
                keys.peers,
                "that is the name server's listenPort; give the voter a port of its own",
            );
        }
        self.security.require_peer_account(file);
        Some(voter)
    }
}

fn kv_file(file: &mut Reader, host: &Host) -> PathBuf {
    const KEY: &str = "kvConfigPath";
    let under = |directory: &Path| directory.join("namesrv/kvConfig.json");
    match (file.optional(KEY, value::path), &host.home) {
        (Some(path), _) => path,
        (None, _) if !file.has_file() => under(Path::new(".")),
        (None, Some(home)) => under(home),
        (None, None) => {
            file.refuse(KEY, "this user has no home directory for ~/namesrv; set it");
            PathBuf::new()
        }
    }
}
