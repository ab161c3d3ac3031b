//! Access control and TLS, as far as the settings turn them on.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ullage_protocol::Header;
use ullage_protocol::signature::ACCESS_KEY;

use super::acl::{self, Acl, rules};
use super::entrance::{Directions, Entrance};
use super::tls::{self, Tls};
use crate::account::store::Seeds;
use crate::account::{Directory, Holder, PlainAccounts, User, Users};
use crate::audit::Requester;
use crate::config::{Findings, Note, Origin, Security, Settings};
use crate::dial::Dialer;
use crate::error::quote;

/// Clones share their rules and certificates.
#[derive(Clone)]
pub(crate) struct Guards {
    /// This is `None` if it is off.
    pub(crate) acl: Option<Acl>,
    pub(crate) entrance: Entrance,
    /// Users can be set up before they are asked for.
    pub(crate) users: Arc<Users>,
    directory: Directory,
}

/// Who has signed a request.
pub(crate) struct Signer<'a> {
    name: &'a str,
    pub(crate) is_super: bool,
}

impl Guards {
    /// It knows no stored user until the store has been opened.
    pub(crate) fn for_broker(settings: &Settings) -> anyhow::Result<Self> {
        let cluster = Some(&*settings.cluster_name);
        let (secrets, directions) = (broker_secrets(settings), Directions::of_broker(settings));
        Self::start(&settings.security, secrets, cluster, directions)
    }

    /// It has no store, so it knows only the users that its settings name.
    pub(crate) fn for_name_server(security: &Security, port: u16) -> anyhow::Result<Self> {
        let directions = Directions::of_name_server(port);
        let guards = Self::start(security, server_secrets(security).into(), None, directions)?;
        let Seeds { first, migrated } = seeds(security)?;
        let first = first.map(|login| User::new(login, true));
        guards.users.replace(migrated.into_iter().chain(first));
        Ok(guards)
    }

    /// An account is named only if it has signed this very request.
    pub(crate) fn requester(
        &self,
        (address, port): (SocketAddr, &str),
        header: &Header<'_>,
        body: &[u8],
    ) -> Requester {
        let who = match self.signer(address, header, body) {
            Some(signer) => format!("account {}", quote(signer.name)),
            None => "an anonymous client".to_owned(),
        };
        Requester::new(&who, address, port)
    }

    pub(crate) fn signer<'a>(
        &self,
        from: SocketAddr,
        header: &'a Header<'_>,
        body: &[u8],
    ) -> Option<Signer<'a>> {
        let name = header.fields.get(ACCESS_KEY)?;
        let has_signed =
            |it: &Holder<'_>| it.is_enabled() && it.login().key().has_signed(header, body);
        self.directory.find(Some(name), from.ip(), |found, _| {
            let is_super = found.filter(has_signed)?.is_super();
            Some(Signer { name, is_super })
        })
    }

    fn start(
        security: &Security,
        secrets: Vec<SecretFile<'_>>,
        cluster: Option<&str>,
        directions: Directions,
    ) -> anyhow::Result<Self> {
        for (_, warning) in public(secrets) {
            tracing::warn!("{warning}");
        }
        let users = Users::new(security.users.inner.clone());
        let directory = match &security.acl_file {
            Some(file) => acl::watch_accounts(file)?,
            None => Directory::Users {
                users: Arc::clone(&users),
                has_policies: security.users.authorizes,
            },
        };
        let acl = || Acl::new(directory.clone(), &security.users, cluster);
        let tls = security.tls.as_ref().map(Tls::start).transpose()?;
        Ok(Self {
            acl: security.has_acl().then(acl),
            entrance: Entrance::new(security, directions, tls),
            users,
            directory,
        })
    }
}

/// Reads the users that the settings ask for.
pub(crate) fn seeds(security: &Security) -> anyhow::Result<Seeds> {
    let accounts = security.migrated_file.as_deref().map(acl::load_accounts);
    let accounts = accounts.transpose()?.unwrap_or_default();
    for warning in lost_in_migration(&accounts) {
        tracing::warn!("{warning}");
    }
    Ok(Seeds {
        first: security.users.first.clone(),
        migrated: Vec::from_iter(accounts.by_key.values().map(|it| it.to_user())),
    })
}

fn lost_in_migration(accounts: &PlainAccounts) -> Vec<String> {
    let (mut warnings, each) = (Vec::new(), || accounts.by_key.values());
    if !accounts.white_list.is_empty() || each().any(|it| !it.white_list.is_empty()) {
        warnings
            .push("users have no white-listed addresses, so the clients there must sign".into());
    }
    warnings.extend(each().filter(|it| it.is_admin && it.has_lists()).map(|it| {
        let name = quote(it.login.name());
        format!("as a super user, admin {name} is no longer held to its lists")
    }));
    warnings
}

/// Reads the files that a start would, and notes what it would say of them.
pub(crate) fn check(settings: &Settings, found: &mut Findings) {
    let security = &settings.security;
    let note = |key: &'static str, text: String| Note {
        key: key.into(),
        origin: settings.in_force.origin(key),
        text,
    };
    let public = public(broker_secrets(settings)).map(|(key, text)| note(key, text));
    found.warnings.extend(public);
    for (key, file) in [
        ("aclEnable", &security.acl_file),
        ("migrateAuthFromV1Enabled", &security.migrated_file),
    ] {
        match file.as_deref().map(rules::load) {
            Some(Ok((accounts, mut warnings))) => {
                if security.migrated_file.is_some() {
                    warnings.extend(lost_in_migration(&accounts));
                }
                (found.warnings).extend(warnings.into_iter().map(|text| note(key, text)));
            }
            Some(Err(error)) => found.refusals.push(note(key, format!("{error:#}"))),
            None => {}
        }
    }
    if let Some(server) = &security.tls
        && let Err(error) = tls::load(server)
    {
        let notes = if server.is_enforced {
            &mut found.refusals
        } else {
            &mut found.warnings
        };
        notes.push(note("tls.server.mode", format!("{error:#}")));
    }
    if !settings.name_servers.outside.is_empty()
        && let Err(error) = Dialer::new(&security.outbound)
    {
        found
            .refusals
            .push(note("tls.enable", format!("{error:#}")));
    }
}

/// A key, and the file that holds its secret if it has one.
type SecretFile<'a> = (&'static str, Option<&'a PathBuf>);

fn server_secrets(security: &Security) -> [SecretFile<'_>; 2] {
    let server = security.tls.as_ref().and_then(|tls| tls.identity.as_ref());
    [
        (
            "aclFile",
            security
                .acl_file
                .as_ref()
                .or(security.migrated_file.as_ref()),
        ),
        ("tls.server.keyPath", server.map(|identity| &identity.key)),
    ]
}

fn broker_secrets(settings: &Settings) -> Vec<SecretFile<'_>> {
    let outbound = &settings.security.outbound;
    let client = outbound.tls.as_ref().and_then(|tls| tls.identity.as_ref());
    let keys = [
        "adminToken",
        "initAuthenticationUser",
        "innerClientAuthenticationCredentials",
    ];
    let mut files = Vec::from(keys.map(|key| {
        let is_in_file = matches!(settings.in_force.origin(key), Origin::Line(_));
        (key, settings.file.as_ref().filter(|_| is_in_file))
    }));
    files.extend(server_secrets(&settings.security));
    files.push(("tls.client.keyPath", client.map(|identity| &identity.key)));
    files
}

/// Gives a warning, with its key, for each of the files that every user of this host can read.
fn public(files: Vec<SecretFile<'_>>) -> impl Iterator<Item = (&'static str, String)> {
    files.into_iter().filter_map(|(key, path)| {
        let path = path.filter(|path| is_public(path))?;
        let text =
            format!("{key}: every user of this host can read {path:?}; run `chmod o-r` on it");
        Some((key, text))
    })
}

/// Whether every user of this host can reach the file and read it.
fn is_public(file: &Path) -> bool {
    let allows = |path: &Path, bit| path.metadata().is_ok_and(|found| found.mode() & bit != 0);
    file.canonicalize().is_ok_and(|file| {
        allows(&file, 0o004) && file.ancestors().skip(1).all(|above| allows(above, 0o001))
    })
}
