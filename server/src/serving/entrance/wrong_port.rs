//! Tells a client why it is turned away, as an error of its own protocol, which it can show.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode};
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};
use tokio::time::timeout;
use ullage_protocol::{Header, Prefix, response};

use super::directions::Protocol;
use crate::serving::accepted::{Accepted, AcceptedStream};
use crate::serving::answer::Answer;

/// A client's first tries all get the answer within this time. Then its connection is closed.
const TIME_LIMIT: Duration = Duration::from_secs(5);
/// No budget counts these connections, so each may hold little.
const MAX_HEADER_BYTES: usize = 8 << 10;
const MAX_CALLS: u32 = 16;
/// This is `FAILED_PRECONDITION`, which no SDK takes for a reason to try again at once.
const GRPC_STATUS: &str = "9";

pub(super) async fn tell(accepted: Accepted, protocol: Protocol, advice: String) {
    let telling = async {
        let stream = accepted.resume().await?;
        match protocol {
            Protocol::Remoting => in_frames(stream, advice).await,
            Protocol::Http2 => in_http2(stream, advice).await,
            // No alert of TLS can carry words. Clients report plain text as a server without TLS.
            Protocol::Http1 | Protocol::Tls => in_http1(stream, advice).await,
        }
    };
    let _ = timeout(TIME_LIMIT, telling).await;
}

async fn in_frames(mut stream: AcceptedStream, advice: String) -> anyhow::Result<()> {
    let answer = Answer::failure(response::SYSTEM_ERROR, advice);
    loop {
        let mut head = vec![0; 8];
        stream.read_exact(&mut head).await?;
        let prefix = Prefix::parse(&head)?.context("it is whole")?;
        head.resize(prefix.frame_bytes.min(MAX_HEADER_BYTES), 0);
        stream.read_exact(&mut head[8..]).await?;
        let rest = (prefix.frame_bytes - head.len()) as u64;
        copy(&mut (&mut stream).take(rest), &mut sink()).await?;
        let header = Header::parse(prefix.form, prefix.header(&head).context("it is long")?)?;
        if !header.is_one_way() && !header.is_response() {
            let mut bytes = Vec::new();
            answer.encode(prefix.form, header.opaque, &mut bytes);
            stream.write_all(&bytes).await?;
            stream.flush().await?;
        }
        tokio::task::yield_now().await;
    }
}

async fn in_http1(mut stream: AcceptedStream, advice: String) -> anyhow::Result<()> {
    let answer = format!(
        "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n{advice}\n",
        advice.len() + 1
    );
    stream.write_all(answer.as_bytes()).await?;
    stream.flush().await?;
    stream.shutdown().await?;
    // A close with unread bytes is a reset, which could cost the client its answer.
    copy(&mut stream, &mut sink()).await?;
    Ok(())
}

async fn in_http2(stream: AcceptedStream, advice: String) -> anyhow::Result<()> {
    let answer = |request: Request<_>| {
        let kind = request.headers().get(CONTENT_TYPE);
        let answer = match kind.is_some_and(|it| it.as_bytes().starts_with(b"application/grpc")) {
            true => Response::builder()
                .header(CONTENT_TYPE, "application/grpc")
                .header("grpc-status", GRPC_STATUS)
                .header("grpc-message", &advice)
                .body(String::new()),
            false => Response::builder()
                .status(StatusCode::BAD_REQUEST)
                .header(CONTENT_TYPE, "text/plain")
                .body(format!("{advice}\n")),
        };
        std::future::ready(Ok::<_, Infallible>(answer.expect("the advice is ASCII")))
    };
    let connection = Builder::new(TokioExecutor::new())
        .max_concurrent_streams(MAX_CALLS)
        .max_header_list_size(MAX_HEADER_BYTES as u32)
        .initial_connection_window_size(u16::MAX as u32)
        .serve_connection(TokioIo::new(stream), service_fn(answer));
    let mut connection = pin!(connection);
    if timeout(TIME_LIMIT / 2, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        connection.await?;
    }
    Ok(())
}
