//! A client for tests and benchmarks: one connection, with no routes and no retries.

use std::io;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, ready};
use futures_util::{Stream, stream};
use http::uri::PathAndQuery;
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tonic::Streaming;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::metadata::MetadataMap;
use tonic_prost::ProstCodec;

use crate::{CLIENT_ID, Method};

/// Clones share the connection.
#[derive(Clone)]
pub struct Client {
    grpc: Grpc<Connection>,
    /// Each call carries this.
    pub metadata: MetadataMap,
}

#[derive(Clone)]
struct Connection(SendRequest<Body>);

impl Client {
    pub async fn connect(address: &str, client_id: &str) -> io::Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Self::over(socket, address, client_id).await
    }

    /// Speaks over a stream that is open already, such as one with TLS.
    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        address: &str,
        client_id: &str,
    ) -> io::Result<Self> {
        let handshake = Builder::new(TokioExecutor::new()).handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        let origin = format!("http://{address}")
            .parse()
            .map_err(io::Error::other)?;
        let mut metadata = MetadataMap::new();
        metadata.insert(CLIENT_ID, client_id.parse().map_err(io::Error::other)?);
        let grpc =
            Grpc::with_origin(Connection(sender), origin).max_decoding_message_size(usize::MAX);
        Ok(Self { grpc, metadata })
    }

    /// Calls a method that has one answer.
    pub async fn call<M: Method>(&self, request: M) -> tonic::Result<M::Response> {
        let answer = self.call_for_all(request).await?.pop();
        answer.ok_or_else(|| tonic::Status::internal("the call ended without an answer"))
    }

    /// Calls a method that answers with a stream, and reads that to its end.
    pub async fn call_for_all<M: Method>(&self, request: M) -> tonic::Result<Vec<M::Response>> {
        let (mut answers, mut all) = (self.open(stream::once(ready(request))).await?, Vec::new());
        while let Some(answer) = answers.message().await? {
            all.push(answer);
        }
        Ok(all)
    }

    /// Returns once the answer's headers have come, which may need a first request.
    pub async fn open<M: Method>(
        &self,
        requests: impl Stream<Item = M> + Send + 'static,
    ) -> tonic::Result<Streaming<M::Response>> {
        let request =
            tonic::Request::from_parts(self.metadata.clone(), Default::default(), requests);
        let (mut grpc, path) = (self.grpc.clone(), PathAndQuery::from_static(M::PATH));
        Ok(grpc
            .streaming(request, path, ProstCodec::default())
            .await?
            .into_inner())
    }
}

impl tower_service::Service<http::Request<Body>> for Connection {
    type Response = http::Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}
