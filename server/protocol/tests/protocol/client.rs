//! The connection's own duties, against a scripted peer.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use ullage_protocol::client::{ClientError, Connection, NewMessage, Request};
use ullage_protocol::{Form, Frame, FrameWriter, Header, MAX_FRAME_BYTES, WireError};

struct Peer(TcpStream);

impl Peer {
    async fn receive(&mut self) -> (Form, Header<'static>) {
        let length = self.0.read_u32().await.unwrap();
        let mut bytes = length.to_be_bytes().to_vec();
        bytes.resize(4 + length as usize, 0);
        self.0.read_exact(&mut bytes[4..]).await.unwrap();
        let frame = Frame::parse(&bytes).unwrap().unwrap();
        let header = Header::parse(frame.form, frame.header).unwrap();
        (frame.form, header.into_owned())
    }

    /// Answers with the request's code as the body.
    async fn answer(&mut self, to: &Header<'_>, code: i32, remark: Option<&str>) {
        let mut out = Vec::new();
        FrameWriter::response(&mut out, Form::Json, code, to.opaque, remark)
            .finish(to.code.to_string().as_bytes());
        self.0.write_all(&out).await.unwrap();
    }

    async fn answer_next(&mut self, code: i32, remark: Option<&str>) {
        let (_, header) = self.receive().await;
        self.answer(&header, code, remark).await;
    }
}

async fn connected() -> (Connection, Peer) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let connection = Connection::connect(listener.local_addr().unwrap()).await;
    (
        connection.unwrap(),
        Peer(listener.accept().await.unwrap().0),
    )
}

#[tokio::test]
async fn answers_find_their_calls_in_any_order() {
    let (connection, mut peer) = connected().await;
    let connection = connection.with_form(Form::Binary);
    let script = async {
        let ((form, first), (_, second)) = (peer.receive().await, peer.receive().await);
        assert_eq!((form, first.code, second.code), (Form::Binary, 1, 2));
        peer.answer(&second, 0, None).await;
        peer.answer(&first, 0, None).await;
    };
    let call = |code| connection.call(Request::new(code));
    let (first, second, ()) = tokio::join!(call(1), call(2), script);
    assert_eq!([first.unwrap().body, second.unwrap().body], ["1", "2"]);
}

#[tokio::test]
async fn a_refusal_carries_its_code_and_a_printable_remark() {
    let (connection, mut peer) = connected().await;
    // Spawning also proves that the future is `Send`.
    let send = tokio::spawn(async move { connection.send("t", 0, &NewMessage::new("m")).await });
    peer.answer_next(14, Some("disk \"full\"\u{1b}")).await;
    let error = send.await.unwrap().unwrap_err();
    assert_eq!(error.code(), Some(14));
    assert_eq!(
        error.to_string(),
        r#"refused with code 14: disk "full"\u{1b}"#
    );
}

#[tokio::test]
async fn a_late_answer_or_an_oversized_request_harms_no_other_call() {
    let (connection, mut peer) = connected().await;
    let hasty = Request::new(1).timeout(Duration::from_millis(20));
    assert!(matches!(
        connection.call(hasty).await,
        Err(ClientError::Timeout { .. })
    ));
    peer.answer_next(0, None).await;
    let huge = connection
        .call(Request::new(2).body(vec![0; MAX_FRAME_BYTES]))
        .await;
    assert!(matches!(
        huge,
        Err(ClientError::Wire(WireError::FrameTooLarge { .. }))
    ));
    let (answer, ()) = tokio::join!(connection.call(Request::new(3)), peer.answer_next(0, None));
    assert_eq!(answer.unwrap().body, "3");
}

#[tokio::test]
async fn garbage_ends_present_and_future_calls_with_its_reason() {
    let (connection, mut peer) = connected().await;
    let script = async {
        peer.receive().await;
        peer.0.write_all(b"HTTP/1.1 400").await.unwrap();
    };
    let (pending, ()) = tokio::join!(connection.call(Request::new(1)), script);
    for error in [pending, connection.call(Request::new(2)).await].map(Result::unwrap_err) {
        assert!(matches!(&error, ClientError::Closed { reason, .. } if reason.contains("claims")));
    }
    assert!(connection.next_request().await.is_none());
}

#[tokio::test]
async fn a_flood_of_broker_requests_is_bounded_and_delays_no_answer() {
    let (connection, mut peer) = connected().await;
    let mut flood = Vec::new();
    for opaque in 0..1000 {
        FrameWriter::request(&mut flood, Form::Json, 307, opaque, false).finish(b"");
    }
    peer.0.write_all(&flood).await.unwrap();
    let (answer, ()) = tokio::join!(connection.call(Request::new(5)), peer.answer_next(0, None));
    assert_eq!(answer.unwrap().body, "5");

    let first = connection.next_request().await.unwrap();
    connection.respond(&first, 0, b"").await.unwrap();
    let (_, response) = peer.receive().await;
    assert!(response.is_response() && response.opaque == first.header.opaque);
    drop(peer);
    let mut kept = 1;
    while connection.next_request().await.is_some() {
        kept += 1;
    }
    assert_eq!(kept, 64);
}

#[tokio::test]
async fn a_one_way_request_outlives_its_connection() {
    let (connection, mut peer) = connected().await;
    connection.call_one_way(Request::new(15)).await.unwrap();
    drop(connection);
    assert!(peer.receive().await.1.is_one_way());
    assert_eq!(peer.0.read(&mut [0]).await.unwrap(), 0);
}
