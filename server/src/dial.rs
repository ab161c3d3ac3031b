//! Connects to a broker or a name server that may want TLS and signatures.

use std::io;
use std::sync::Arc;

use anyhow::Context;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use ullage_protocol::client::{ClientError, Connection, Request};
use ullage_protocol::signature::Credentials;

use crate::certificates;
use crate::config::{ClientTls, Outbound};
use crate::resolve::connect;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

#[derive(Clone, Default)]
pub(crate) struct Dialer {
    credentials: Option<Credentials>,
    tls: Option<TlsConnector>,
}

impl Dialer {
    pub(crate) fn new(outbound: &Outbound) -> anyhow::Result<Self> {
        Ok(Self {
            credentials: outbound.credentials.clone(),
            tls: outbound.tls.as_ref().map(connector).transpose()?,
        })
    }

    pub(crate) async fn connect(&self, address: &str) -> Result<Connection, ClientError> {
        let connection = Connection::connect_through(address.to_owned(), self.open(address));
        Ok(connection.await?.with_credentials(self.credentials.clone()))
    }

    /// Connects for a stream that only begins with a request, which [`sign`](Self::sign) prepares.
    pub(crate) async fn open(&self, address: &str) -> io::Result<Box<dyn Duplex>> {
        let socket = connect(address).await?;
        socket.set_nodelay(true)?;
        self.secure(address, socket).await
    }

    pub(crate) fn sign(&self, request: Request) -> Request {
        match &self.credentials {
            Some(credentials) => request.signed(credentials),
            None => request,
        }
    }

    async fn secure(&self, address: &str, socket: TcpStream) -> io::Result<Box<dyn Duplex>> {
        let Some(tls) = &self.tls else {
            return Ok(Box::new(socket));
        };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        Ok(Box::new(
            tls.connect(name.map_err(io::Error::other)?, socket).await?,
        ))
    }
}

fn connector(tls: &ClientTls) -> anyhow::Result<TlsConnector> {
    let builder = ClientConfig::builder_with_provider(certificates::provider())
        .with_safe_default_protocol_versions()?;
    let builder = match &tls.authorities {
        Some(path) => builder.with_root_certificates(certificates::authorities(path)?),
        None => {
            let algorithms = builder.crypto_provider().signature_verification_algorithms;
            builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms)))
        }
    };
    let config = match &tls.identity {
        Some(identity) => {
            let (chain, key) = certificates::identity(identity)?;
            builder
                .with_client_auth_cert(chain, key)
                .with_context(|| certificates::mismatch(identity))?
        }
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

/// What RocketMQ's clients do unless they are given an authority: encrypt, and trust whoever answers.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
