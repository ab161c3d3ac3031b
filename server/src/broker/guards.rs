//! Access control and TLS, as far as the settings turn them on.

use super::acl::{Acl, Rules};
use super::modes;
use super::tls::{self, Tls};
use crate::config::{Findings, Note, Settings};
use crate::dial::Dialer;

/// Each is `None` if it is off.
pub(super) struct Guards {
    pub(super) acl: Option<Acl>,
    pub(super) tls: Option<Tls>,
}

impl Guards {
    pub(super) fn start(settings: &Settings) -> anyhow::Result<Self> {
        for (_, warning) in public_secrets(settings) {
            tracing::warn!("{warning}");
        }
        let start_acl = |file| Acl::start(file, &settings.cluster_name);
        Ok(Self {
            acl: settings
                .security
                .acl_file
                .as_deref()
                .map(start_acl)
                .transpose()?,
            tls: settings.security.tls.as_ref().map(Tls::start).transpose()?,
        })
    }
}

/// Reads the files that a start would, and notes what it would say of them.
pub(crate) fn check(settings: &Settings, found: &mut Findings) {
    let security = &settings.security;
    let note = |key: &'static str, text: String| Note {
        key: key.into(),
        origin: settings.in_force.origin(key),
        text,
    };
    let public = public_secrets(settings).map(|(key, text)| note(key, text));
    found.warnings.extend(public);
    match security.acl_file.as_deref().map(Rules::load) {
        Some(Ok((_, warnings))) => found
            .warnings
            .extend(warnings.into_iter().map(|text| note("aclEnable", text))),
        Some(Err(error)) => found.refusals.push(note("aclEnable", format!("{error:#}"))),
        None => {}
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

/// A warning, with its key, for each file with a secret that every user of this host can read.
fn public_secrets(settings: &Settings) -> impl Iterator<Item = (&'static str, String)> {
    let (security, config) = (&settings.security, settings.file.as_ref());
    let server = security.tls.as_ref().and_then(|tls| tls.identity.as_ref());
    let client = (security.outbound.tls.as_ref()).and_then(|tls| tls.identity.as_ref());
    let files = [
        ("adminToken", settings.admin_token.as_ref().and(config)),
        (
            "innerClientAuthenticationCredentials",
            security.outbound.credentials.as_ref().and(config),
        ),
        ("aclFile", security.acl_file.as_ref()),
        ("tls.server.keyPath", server.map(|identity| &identity.key)),
        ("tls.client.keyPath", client.map(|identity| &identity.key)),
    ];
    files.into_iter().filter_map(|(key, path)| {
        let path = path.filter(|path| modes::is_public(path))?;
        let text =
            format!("{key}: every user of this host can read {path:?}; run `chmod o-r` on it");
        Some((key, text))
    })
}
