//! Reads certificates and keys from PEM files. No error quotes a file, since it may hold a key.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::config::{self, Identity};

#[expect(
    deprecated,
    reason = "the other provider needs a long C build, for key exchanges that RocketMQ's clients lack"
)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn identity(
    files: &Identity,
) -> anyhow::Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let key = PrivateKeyDer::from_pem_slice(&read(&files.key)?)
        .map_err(|_| anyhow!("{:?} holds no private key in PEM form; if it has a password, take that off with `openssl pkey`", files.key))?;
    Ok((certificates(&files.certificate)?, key))
}

pub(crate) fn authorities(path: &Path) -> anyhow::Result<RootCertStore> {
    let mut store = RootCertStore::empty();
    for certificate in certificates(path)? {
        store
            .add(certificate)
            .with_context(|| format!("{path:?} holds a certificate that cannot be read"))?;
    }
    Ok(store)
}

/// What to say when rustls refuses the two together.
pub(crate) fn mismatch(Identity { certificate, key }: &Identity) -> String {
    format!(
        "{key:?} must be the key of the first certificate in {certificate:?}, which must be X.509 \
         version 3, with ECDSA, Ed25519, or RSA of 2048 to 4096 bits"
    )
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    all.ok()
        .filter(|all| !all.is_empty())
        .with_context(|| format!("{path:?} holds no certificates in PEM form"))
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    config::read_bounded(path).with_context(|| format!("cannot read {path:?}"))
}
