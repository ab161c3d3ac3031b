//! The header with which a balancer names its client: the PROXY protocol, versions 1 and 2.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use tokio::io::{AsyncRead, AsyncReadExt};

use super::directions::Start;

const TEXT_SIGNATURE: &str = "PROXY ";
const MAX_TEXT_BYTES: usize = 107;
const BINARY_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// Version 2 with a command: the balancer speaks for itself, or for a client.
const LOCAL: u8 = 0x20;
const PROXY: u8 = 0x21;
/// An address family with a transport.
const UNSPECIFIED: u8 = 0x00;
const TCP_IPV4: u8 = 0x11;
const TCP_IPV6: u8 = 0x21;
const UNIX_STREAM: u8 = 0x31;

pub(super) fn begins(start: &Start) -> bool {
    TEXT_SIGNATURE.as_bytes().starts_with(start) || BINARY_SIGNATURE.starts_with(start)
}

/// Reads the rest of a header, and nothing behind it. A health check's names no client.
pub(super) async fn read(
    start: Start,
    socket: &mut (impl AsyncRead + Unpin),
) -> io::Result<Option<SocketAddr>> {
    let mut header = Vec::from(start);
    let client = if BINARY_SIGNATURE.starts_with(&start) {
        header.resize(16, 0);
        socket.read_exact(&mut header[start.len()..]).await?;
        let Some(&[command, family, high, low]) = header.strip_prefix(BINARY_SIGNATURE) else {
            return Err(ErrorKind::InvalidData.into());
        };
        let mut block = vec![0; u16::from_be_bytes([high, low]).into()];
        socket.read_exact(&mut block).await?;
        parse_binary(command, family, &block)
    } else {
        while !header.ends_with(b"\n") && header.len() < MAX_TEXT_BYTES {
            header.push(socket.read_u8().await?);
        }
        parse_text(&header)
    };
    let canonical = |it: SocketAddr| SocketAddr::new(it.ip().to_canonical(), it.port());
    Ok(client.ok_or(ErrorKind::InvalidData)?.map(canonical))
}

/// The block has both addresses, both ports, and then extensions, which are of no use here.
fn parse_binary(command: u8, family: u8, block: &[u8]) -> Option<Option<SocketAddr>> {
    fn source<const BYTES: usize>(block: &[u8]) -> Option<SocketAddr>
    where
        IpAddr: From<[u8; BYTES]>,
    {
        let [high, low, _, _] = *block.get(2 * BYTES..)?.first_chunk()?;
        let ip = IpAddr::from(*block.first_chunk::<BYTES>()?);
        Some(SocketAddr::new(ip, u16::from_be_bytes([high, low])))
    }
    match (command, family) {
        (LOCAL, _) | (PROXY, UNSPECIFIED | UNIX_STREAM) => Some(None),
        (PROXY, TCP_IPV4) => source::<4>(block).map(Some),
        (PROXY, TCP_IPV6) => source::<16>(block).map(Some),
        _ => None,
    }
}

fn parse_text(line: &[u8]) -> Option<Option<SocketAddr>> {
    let line = str::from_utf8(line).ok()?.strip_suffix("\r\n")?;
    match Vec::from_iter(line.strip_prefix(TEXT_SIGNATURE)?.split(' '))[..] {
        ["UNKNOWN", ..] => Some(None),
        ["TCP4" | "TCP6", source, _, port, _] => Some(Some(SocketAddr::new(
            source.parse().ok()?,
            port.parse().ok()?,
        ))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;

    /// Returns the client, and the bytes that were left unread.
    fn parse(bytes: &[u8]) -> io::Result<(Option<String>, &[u8])> {
        let (start, mut rest) = bytes.split_first_chunk().unwrap();
        assert!(begins(start));
        let client = read(*start, &mut rest).now_or_never().unwrap()?;
        Ok((client.map(|it| it.to_string()), rest))
    }

    fn binary(command: u8, family: u8, block: &[u8]) -> Vec<u8> {
        let length = (block.len() as u16).to_be_bytes();
        [BINARY_SIGNATURE, &[command, family], &length, block].concat()
    }

    #[test]
    fn each_form_gives_its_client_and_leaves_what_follows() {
        let four = [192, 0, 2, 7, 10, 0, 0, 1, 0x30, 0x39, 0, 80];
        let six = [&[0xfd; 16][..], &[0; 16], &[0, 9, 0, 80]].concat();
        let text = |line: &str| format!("PROXY {line}\r\n").into_bytes();
        let client = Some("192.0.2.7:12345");
        for (header, client) in [
            (text("TCP4 192.0.2.7 10.0.0.1 12345 80"), client),
            (text("TCP6 ::ffff:192.0.2.7 ::1 12345 80"), client),
            (text("TCP6 fd00::7 ::1 9 80"), Some("[fd00::7]:9")),
            (text("UNKNOWN"), None),
            (binary(PROXY, TCP_IPV4, &four), client),
            (
                binary(PROXY, TCP_IPV4, &[&four[..], &[4; 3000]].concat()),
                client,
            ),
            (
                binary(PROXY, TCP_IPV6, &six),
                Some("[fdfd:fdfd:fdfd:fdfd:fdfd:fdfd:fdfd:fdfd]:9"),
            ),
            (binary(LOCAL, TCP_IPV4, &four), None),
            (binary(PROXY, UNSPECIFIED, &[]), None),
        ] {
            let bytes = [&header, &b"next"[..]].concat();
            let wanted = (client.map(String::from), &b"next"[..]);
            assert_eq!(parse(&bytes).unwrap(), wanted);
        }
    }

    #[test]
    fn a_malformed_header_is_refused() {
        for header in [
            b"PROXY TCP4 192.0.2.7 10.0.0.1 12345\r\n".to_vec(),
            b"PROXY TCP4 192.0.2.7 10.0.0.1 65536 80\r\n".to_vec(),
            b"PROXY TCP4 192.0.2.7 10.0.0.1 12345 80\n".to_vec(),
            b"PROXY TCP4 mq.example 10.0.0.1 12345 80\r\n".to_vec(),
            [&b"PROXY UNKNOWN"[..], &[b' '; 200], b"\r\n"].concat(),
            binary(PROXY, TCP_IPV4, &[0; 11]),
            binary(PROXY, TCP_IPV6, &[0; 12]),
            binary(PROXY, 0x12, &[0; 12]),
            binary(0x31, TCP_IPV4, &[0; 12]),
            b"\r\n\r\n\0\r\nQUIZ\n\x21\x11\0\0".to_vec(),
        ] {
            let error = parse(&header).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidData, "{header:?}");
        }
    }

    proptest! {
        #[test]
        fn a_binary_header_is_read_to_its_end_or_refused(
            command in LOCAL..=PROXY,
            family in 0..=UNIX_STREAM,
            block in prop::collection::vec(any::<u8>(), 0..40),
        ) {
            match parse(&binary(command, family, &block)) {
                Ok((_, rest)) => assert!(rest.is_empty()),
                Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidData),
            }
        }
    }
}
