//! The flags for brokers that want signatures or TLS.

use std::path::PathBuf;

use clap::builder::FalseyValueParser;
use ullage_protocol::signature::Credentials;

use crate::config::{ClientTls, Identity, Outbound};
use crate::dial::Dialer;

const HEADING: &str = "Access";

#[derive(Clone, clap::Args)]
pub(super) struct Access {
    /// Sign requests as this account
    #[arg(long, global = true, help_heading = HEADING, env = "ULLAGE_ACCESS_KEY", value_name = "KEY")]
    access_key: Option<String>,
    /// Its secret; prefer the variable, which other users cannot see
    #[arg(long, global = true, help_heading = HEADING, env = "ULLAGE_SECRET_KEY", value_name = "SECRET")]
    #[arg(hide_env_values = true)]
    secret_key: Option<String>,
    /// Use TLS; servers are verified only with --tls-ca
    #[arg(long, global = true, help_heading = HEADING, env = "ULLAGE_TLS", value_parser = FalseyValueParser::new())]
    tls: bool,
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, global = true, help_heading = HEADING, env = "ULLAGE_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Use TLS, and show this certificate
    #[arg(long, global = true, help_heading = HEADING, env = "ULLAGE_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, global = true, help_heading = HEADING, env = "ULLAGE_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

impl Access {
    pub(super) fn dialer(&self) -> anyhow::Result<Dialer> {
        let credentials = match (&self.access_key, &self.secret_key) {
            (Some(key), Some(secret)) => Some(Credentials::new(key, secret)),
            (None, None) => None,
            _ => anyhow::bail!("give both --access-key and --secret-key, or neither"),
        };
        let identity = match (self.tls_cert.clone(), self.tls_key.clone()) {
            (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
            (None, None) => None,
            _ => anyhow::bail!("give both --tls-cert and --tls-key, or neither"),
        };
        let authorities = self.tls_ca.clone();
        let uses_tls = self.tls || authorities.is_some() || identity.is_some();
        let tls = uses_tls.then_some(ClientTls {
            authorities,
            identity,
        });
        Dialer::new(&Outbound { credentials, tls })
    }
}
