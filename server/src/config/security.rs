//! The keys for access control and TLS. The broker reads the files that they name.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ullage_protocol::signature::Credentials;

use super::host::Host;
use super::reader::Reader;
use super::users::{AUTHENTICATION_KEY, UserSettings, json_fields};
use super::value::{self, Value, boolean, choice};
use super::{Origin, tls_file};
use crate::account::{Login, Pattern};

const ACL_FILE: &str = "plain_acl.yml";
const CREDENTIALS_KEY: &str = "innerClientAuthenticationCredentials";
const MIGRATION_KEY: &str = "migrateAuthFromV1Enabled";
const MODE_KEY: &str = "tls.server.mode";
const CLIENT_AUTH_KEY: &str = "tls.server.need.client.auth";
const AUTHORITIES_KEY: &str = "tls.server.trustCertPath";
/// Whether it is on, and if so whether it is the only way in.
const TLS_MODES: &[(&str, Option<bool>)] = &[
    ("disabled", None),
    ("permissive", Some(false)),
    ("enforcing", Some(true)),
];
/// Whether a certificate is asked for, and if so whether there must be one.
const CLIENT_AUTH: &[(&str, Option<bool>)] = &[
    ("none", None),
    ("optional", Some(false)),
    ("require", Some(true)),
];

#[derive(Clone, Debug)]
pub(crate) struct Security {
    /// There is a file only if its accounts are what clients sign as.
    pub(crate) acl_file: Option<PathBuf>,
    /// The accounts in this file become users.
    pub(crate) migrated_file: Option<PathBuf>,
    pub(crate) users: UserSettings,
    /// A PROXY header is believed only from these.
    pub(crate) balancers: Arc<[Pattern]>,
    pub(crate) tls: Option<ServerTls>,
    /// The tls.properties that was read.
    pub(crate) tls_file: Option<PathBuf>,
    /// How it reaches outside name servers, the controller and other replicas.
    pub(crate) outbound: Outbound,
}

#[derive(Clone, Debug)]
pub(crate) struct ServerTls {
    pub(crate) is_enforced: bool,
    /// Without an identity, the broker makes a certificate.
    pub(crate) identity: Option<Identity>,
    /// There are authorities only if clients are asked for certificates.
    pub(crate) client_authorities: Option<PathBuf>,
    pub(crate) requires_client_certificate: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Outbound {
    pub(crate) credentials: Option<Credentials>,
    pub(crate) tls: Option<ClientTls>,
}

#[derive(Clone, Debug)]
pub(crate) struct ClientTls {
    /// Without authorities, the server is not verified.
    pub(crate) authorities: Option<PathBuf>,
    pub(crate) identity: Option<Identity>,
}

/// Two PEM files.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

impl Security {
    pub(super) fn read(file: &mut Reader, host: &Host) -> Self {
        let tls_file = tls_file::include(file, host);
        let has_accounts = file.get("aclEnable", boolean);
        let migrates = file.get(MIGRATION_KEY, boolean);
        let accounts = acl_file(file, host, has_accounts || migrates);
        // The file may be deleted once it has done its job.
        let migrated_file = accounts.clone().filter(|path| migrates && has_rules(path));
        if migrates && migrated_file.is_none() {
            file.warn(
                MIGRATION_KEY,
                format!("there is no {ACL_FILE}; set aclFile, or remove this line"),
            );
        }
        let inner = inner_credentials(file);
        let login = inner.as_ref().filter(|_| !has_accounts);
        let security = Self {
            tls_file,
            acl_file: accounts.filter(|_| has_accounts),
            migrated_file,
            users: UserSettings::read(file, login.map(|[key, secret]| Login::new(key, secret))),
            balancers: balancers(file).into(),
            tls: server_tls(file),
            outbound: outbound(
                file,
                inner.map(|[key, secret]| Credentials::new(&key, &secret)),
            ),
        };
        if has_accounts && security.users.authenticates {
            file.refuse(
                "aclEnable",
                format!(
                    "{AUTHENTICATION_KEY} has clients sign as users, and this as accounts of {ACL_FILE}; \
                     remove this line, and set {MIGRATION_KEY}=true to make users of the accounts"
                ),
            );
        }
        refuse_unsaid_mode(file, host);
        security
    }

    /// Whether a client must sign, as an account or as a user.
    pub(crate) fn has_acl(&self) -> bool {
        self.acl_file.is_some() || self.users.authenticates
    }

    /// Peers are set up alike, so what this process asks of them they will ask of it.
    pub(super) fn require_peer_account(&self, file: &mut Reader) {
        if self.has_acl() && self.outbound.credentials.is_none() {
            let (key, who) = match self.users.authenticates {
                true => (
                    AUTHENTICATION_KEY,
                    "a name and a secret that they all share",
                ),
                false => ("aclEnable", "an account with admin: true"),
            };
            let cure = format!("set {CREDENTIALS_KEY} to {who}");
            file.refuse(
                key,
                format!("peers sign what they ask of each other; {cure}"),
            );
        }
        if self.tls.as_ref().is_some_and(|tls| tls.is_enforced) && self.outbound.tls.is_none() {
            file.warn(
                MODE_KEY,
                "peers that enforce TLS too will refuse this one; set tls.enable=true",
            );
        }
    }

    /// Whether a client must prove who it is, by an account or by a certificate.
    pub(crate) fn keeps_strangers_out(&self) -> bool {
        let needs_certificate =
            |tls: &ServerTls| tls.is_enforced && tls.requires_client_certificate;
        self.has_acl() || self.tls.as_ref().is_some_and(needs_certificate)
    }
}

impl fmt::Display for Security {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.acl_file {
            Some(file) => write!(out, "ACL from {file:?}")?,
            None if self.users.authorizes => out.write_str("users and policies")?,
            None if self.users.authenticates => out.write_str("users, who may do anything")?,
            None => out.write_str("no ACL")?,
        }
        let Some(tls) = &self.tls else {
            return out.write_str(", no TLS");
        };
        out.write_str(match tls.is_enforced {
            true => ", TLS required",
            false => ", TLS optional",
        })?;
        if tls.identity.is_none() {
            out.write_str(" (self-signed)")?;
        }
        (self.tls_file.iter()).try_for_each(|file| write!(out, ", with {file:?}"))
    }
}

fn acl_file(file: &mut Reader, host: &Host, is_on: bool) -> Option<PathBuf> {
    let named = file.optional("aclFile", value::path);
    if !is_on {
        if named.is_some() {
            file.warn("aclFile", "it has no effect without aclEnable=true");
        }
        return None;
    }
    let path = named.unwrap_or_else(|| {
        let beside = file.directory().join(ACL_FILE);
        let at_home = host
            .rocketmq_home
            .as_ref()
            .map(|home| home.join("conf").join(ACL_FILE));
        at_home.filter(|_| !has_rules(&beside)).unwrap_or(beside)
    });
    file.settle("aclFile", path.display());
    Some(path)
}

fn has_rules(path: &Path) -> bool {
    path.exists() || path.with_file_name("acl").exists()
}

/// RocketMQ takes the mode from a flag of its JVM and never from a file. So where the files show that
/// TLS was set up, the default could let in plain clients that were kept out before.
fn refuse_unsaid_mode(file: &mut Reader, host: &Host) {
    if file.written(MODE_KEY).is_some() {
        return;
    }
    let is_inherited = |key: &&str| matches!(file.origin(key), Origin::TlsFile(..));
    let requires_certificate = file
        .written(CLIENT_AUTH_KEY)
        .is_some_and(|(_, text)| text.eq_ignore_ascii_case("require"));
    let sign = ["tls.server.certPath", CLIENT_AUTH_KEY, AUTHORITIES_KEY]
        .into_iter()
        .find(is_inherited)
        .or(requires_certificate.then_some(CLIENT_AUTH_KEY));
    let cure = "write tls.server.mode=enforcing in broker.conf, or permissive to let them in";
    let is_flagged = host.java_options.contains("-Dtls.server.mode=enforcing")
        || host.java_options.contains("-Dtls.config.file=")
            && file.written("tls.config.file").is_none();
    match sign {
        Some(key) => file.refuse(key, format!("nothing says whether clients without TLS get in; {cure}")),
        None if is_flagged && file.has_file() => file.refuse(
            MODE_KEY,
            format!("JAVA_OPT or JAVA_OPT_EXT has TLS flags, which Ullage does not take and which may keep plain clients out; {cure}"),
        ),
        None => {}
    }
}

fn balancers(file: &mut Reader) -> Vec<Pattern> {
    const KEY: &str = "proxyProtocolFrom";
    let each = |value: &mut Value| {
        let cure = "write IP addresses, or ranges such as 10.1.0.0/24, with ; between them";
        let pattern = Pattern::parse_cidr(value.text).ok_or(cure)?;
        Ok((pattern, value.text.ends_with("/0")))
    };
    let listed = file.optional(KEY, value::list(each)).unwrap_or_default();
    if listed.iter().any(|&(_, is_everyone)| is_everyone) {
        let text = "whoever reaches a port can then claim any address; list the balancers alone";
        file.warn(KEY, text);
    }
    listed.into_iter().map(|(pattern, _)| pattern).collect()
}

fn server_tls(file: &mut Reader) -> Option<ServerTls> {
    let mode = file.get(MODE_KEY, choice(TLS_MODES));
    let identity = identity(file, "tls.server.certPath", "tls.server.keyPath");
    let client_auth = file.get(CLIENT_AUTH_KEY, choice(CLIENT_AUTH));
    let authorities = file.optional(AUTHORITIES_KEY, value::path);
    let is_enforced = mode?;
    let identity = identity.and_then(|identity| match (client_auth, &authorities) {
        (Some(_), None) => Err((
            CLIENT_AUTH_KEY,
            "set tls.server.trustCertPath too".to_owned(),
        )),
        _ => Ok(identity),
    });
    let identity = match identity {
        Ok(identity) => identity,
        Err((key, cure)) if is_enforced => {
            file.refuse(key, cure);
            return None;
        }
        Err((key, cure)) => {
            file.warn(key, format!("TLS is off; {cure}"));
            return None;
        }
    };
    if client_auth == Some(true) && !is_enforced {
        file.warn(
            CLIENT_AUTH_KEY,
            "clients without TLS still get in; set tls.server.mode=enforcing",
        );
    }
    Some(ServerTls {
        is_enforced,
        identity,
        client_authorities: client_auth.and(authorities),
        requires_client_certificate: client_auth == Some(true),
    })
}

fn inner_credentials(file: &mut Reader) -> Option<[String; 2]> {
    let parsed = file.optional(CREDENTIALS_KEY, |value: &mut Value| {
        let fields = json_fields(value.text, ["accessKey", "secretKey"]);
        Ok(fields.filter(|it| it.iter().all(|text| !text.trim().is_empty())))
    })?;
    if parsed.is_none() {
        file.warn(
            CREDENTIALS_KEY,
            r#"it is ignored; write {"accessKey":"…","secretKey":"…"}"#,
        );
    }
    parsed
}

fn outbound(file: &mut Reader, credentials: Option<Credentials>) -> Outbound {
    const VERIFY_KEY: &str = "tls.client.authServer";
    let uses_tls = file.get("tls.enable", boolean);
    let mut authorities = file.optional("tls.client.trustCertPath", value::path);
    match file.optional(VERIFY_KEY, boolean) {
        Some(true) if uses_tls && authorities.is_none() => file.refuse(
            VERIFY_KEY,
            "Ullage has no authorities of its own to verify with; set tls.client.trustCertPath",
        ),
        Some(false) => authorities = None,
        _ => {}
    }
    let identity = identity(file, "tls.client.certPath", "tls.client.keyPath").unwrap_or_else(
        |(key, cure)| {
            file.warn(key, format!("it is ignored; {cure}"));
            None
        },
    );
    Outbound {
        credentials,
        tls: uses_tls.then_some(ClientTls {
            authorities,
            identity,
        }),
    }
}

/// Fails, with the key that is set and the cure, if only one of the two is.
fn identity(
    file: &mut Reader,
    certificate_key: &'static str,
    key_key: &'static str,
) -> Result<Option<Identity>, (&'static str, String)> {
    let certificate = file.optional(certificate_key, value::path);
    match (certificate, file.optional(key_key, value::path)) {
        (Some(certificate), Some(key)) => Ok(Some(Identity { certificate, key })),
        (None, None) => Ok(None),
        (Some(_), None) => Err((certificate_key, format!("set {key_key} too"))),
        (None, Some(_)) => Err((key_key, format!("set {certificate_key} too"))),
    }
}
