//! TLS on the ports of the broker and the name server. The first byte tells it from a frame.

mod session;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwapOption;
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio_rustls::TlsAcceptor;

pub(crate) use session::Session;

use super::reload::{self, Snapshot};
use crate::certificates;
use crate::config::ServerTls;
use crate::process::spawn;

/// A frame that began with this byte would be longer than any may be.
pub(super) const HANDSHAKE_BYTE: u8 = 0x16;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Tls {
    is_enforced: bool,
    /// Empty while the files cannot be used.
    config: Arc<ArcSwapOption<ServerConfig>>,
    /// A handshake takes as long as hundreds of sends, so it is kept off the shards.
    handshakes: Handle,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Unwelcome {
    #[error("it wants TLS, and this server has no usable certificate")]
    NoCertificate,
    #[error("its TLS handshake failed: {0}")]
    Handshake(#[from] io::Error),
}

impl Tls {
    pub(crate) fn start(settings: &ServerTls) -> anyhow::Result<Self> {
        let identity = settings
            .identity
            .iter()
            .flat_map(|files| [&files.certificate, &files.key]);
        let paths: Vec<PathBuf> = identity
            .chain(&settings.client_authorities)
            .cloned()
            .collect();
        let snapshot = Snapshot::take(paths.clone());
        let config = match load(settings) {
            Ok(config) => Some(config),
            Err(error) if settings.is_enforced => return Err(error),
            // Plain clients are welcome anyway, so nothing is less safe for this.
            Err(error) => {
                tracing::error!("refusing TLS clients until this is mended: {error:#}");
                None
            }
        };
        let config = Arc::new(ArcSwapOption::new(config));
        if !paths.is_empty() {
            let (config, settings) = (Arc::clone(&config), settings.clone());
            let reload = move || load(&settings).map(|new| config.store(Some(new)));
            reload::watch("the certificates", snapshot, move || paths.clone(), reload)?;
        }
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let handshakes = runtime.handle().clone();
        spawn("ullage-tls", move || {
            runtime.block_on(std::future::pending::<()>())
        })?;
        Ok(Self {
            is_enforced: settings.is_enforced,
            config,
            handshakes,
        })
    }

    pub(super) fn is_enforced(&self) -> bool {
        self.is_enforced
    }

    /// Completes the handshake that the client has begun.
    pub(super) async fn accept(
        &self,
        socket: std::net::TcpStream,
    ) -> Result<(std::net::TcpStream, Box<Session>), Unwelcome> {
        let acceptor = TlsAcceptor::from(self.config.load_full().ok_or(Unwelcome::NoCertificate)?);
        let handshake = self.handshakes.spawn(async move {
            let accepted = tokio::time::timeout(
                HANDSHAKE_LIMIT,
                acceptor.accept(TcpStream::from_std(socket)?),
            );
            let (socket, connection) = accepted.await??.into_inner();
            io::Result::Ok((socket.into_std()?, Box::new(Session::new(connection))))
        });
        Ok(handshake.await.map_err(io::Error::other)??)
    }
}

pub(crate) fn load(settings: &ServerTls) -> anyhow::Result<Arc<ServerConfig>> {
    let builder = ServerConfig::builder_with_provider(certificates::provider())
        .with_safe_default_protocol_versions()?;
    let builder = match &settings.client_authorities {
        None => builder.with_no_client_auth(),
        Some(path) => {
            let mut verifier = WebPkiClientVerifier::builder_with_provider(
                certificates::authorities(path)?.into(),
                certificates::provider(),
            );
            if !settings.requires_client_certificate {
                verifier = verifier.allow_unauthenticated();
            }
            builder.with_client_cert_verifier(verifier.build()?)
        }
    };
    let mut config = match &settings.identity {
        Some(files) => {
            let (chain, key) = certificates::identity(files)?;
            builder
                .with_single_cert(chain, key)
                .with_context(|| certificates::mismatch(files))?
        }
        None => {
            let (certificate, key) = self_signed().context("cannot make a certificate")?;
            builder.with_single_cert(vec![certificate], key)?
        }
    };
    // gRPC clients insist on the first. The second lets an HTTP client get far enough to be told its port.
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

/// As in RocketMQ, so that clients that have TLS on and verify nothing need no setting up.
fn self_signed() -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>), rcgen::Error> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    Ok((made.cert.into(), made.signing_key.into()))
}
