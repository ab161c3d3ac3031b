//! Access control and TLS, as far as the settings turn them on.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tokio::net::TcpStream;
use ullage_protocol::Header;

use super::acl::{Acl, Rules};
use super::tls::{self, Session, Tls, Unwelcome};
use crate::audit::Requester;
use crate::config::{Findings, Note, Security, Settings};
use crate::dial::Dialer;
use crate::error::quote;

/// Each is `None` if it is off. Clones share their rules and certificates.
#[derive(Clone)]
pub(crate) struct Guards {
    pub(crate) acl: Option<Acl>,
    pub(crate) tls: Option<Tls>,
}

impl Guards {
    pub(crate) fn for_broker(settings: &Settings) -> anyhow::Result<Self> {
        let reply_topic = crate::names::reply_topic(&settings.cluster_name);
        Self::start(
            &settings.security,
            broker_secrets(settings),
            Some(reply_topic),
        )
    }

    pub(crate) fn for_name_server(security: &Security) -> anyhow::Result<Self> {
        Self::start(security, server_secrets(security).into(), None)
    }

    /// Completes the TLS handshake, if the client begins one. It waits for the first byte for as long as it takes.
    pub(crate) async fn welcome(
        &self,
        socket: std::net::TcpStream,
    ) -> Result<(TcpStream, Option<Box<Session>>), Unwelcome> {
        let (socket, mut first) = (TcpStream::from_std(socket)?, [0]);
        match &self.tls {
            Some(tls) if socket.peek(&mut first).await? > 0 => tls.welcome(socket, first[0]).await,
            _ => Ok((socket, None)),
        }
    }

    /// An account is named only if it has signed this very request.
    pub(crate) fn requester(
        &self,
        (address, port): (SocketAddr, &str),
        header: &Header<'_>,
        body: &[u8],
    ) -> Requester {
        let who = match self.acl.as_ref().and_then(|acl| acl.signer(header, body)) {
            Some(account) => format!("account {}", quote(account)),
            None => "an anonymous client".to_owned(),
        };
        Requester::new(&who, address, port)
    }

    fn start(
        security: &Security,
        secrets: Vec<SecretFile<'_>>,
        reply_topic: Option<String>,
    ) -> anyhow::Result<Self> {
        for (_, warning) in public(secrets) {
            tracing::warn!("{warning}");
        }
        let start_acl = |file| Acl::start(file, reply_topic);
        Ok(Self {
            acl: security.acl_file.as_deref().map(start_acl).transpose()?,
            tls: security.tls.as_ref().map(Tls::start).transpose()?,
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
    let public = public(broker_secrets(settings)).map(|(key, text)| note(key, text));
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

/// A key, and the file that holds its secret if it has one.
type SecretFile<'a> = (&'static str, Option<&'a PathBuf>);

fn server_secrets(security: &Security) -> [SecretFile<'_>; 2] {
    let server = security.tls.as_ref().and_then(|tls| tls.identity.as_ref());
    [
        ("aclFile", security.acl_file.as_ref()),
        ("tls.server.keyPath", server.map(|identity| &identity.key)),
    ]
}

fn broker_secrets(settings: &Settings) -> Vec<SecretFile<'_>> {
    let (outbound, config) = (&settings.security.outbound, settings.file.as_ref());
    let client = outbound.tls.as_ref().and_then(|tls| tls.identity.as_ref());
    let mut files = vec![
        ("adminToken", settings.admin_token.as_ref().and(config)),
        (
            "innerClientAuthenticationCredentials",
            outbound.credentials.as_ref().and(config),
        ),
    ];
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
