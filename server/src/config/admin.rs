//! Where the admin API listens, and the token that guards it.

use std::fmt;
use std::net::SocketAddr;

use super::reader::Reader;
use super::value::{self, Value};

const MIN_TOKEN_BYTES: usize = 16;

/// Text that is never shown.
#[derive(Clone)]
pub(crate) struct Secret(String);

impl Secret {
    pub(crate) fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("******")
    }
}

pub(super) fn read(file: &mut Reader) -> (SocketAddr, Option<Secret>) {
    let address = file.get("adminListenAddress", socket_address);
    let token = file.optional("adminToken", |value: &mut Value| {
        Ok(Secret(value.text.to_owned()))
    });
    let is_fit = |Secret(token): &Secret| {
        token.len() >= MIN_TOKEN_BYTES && token.bytes().all(|byte| byte.is_ascii_graphic())
    };
    if token.as_ref().is_some_and(|token| !is_fit(token)) {
        file.refuse(
            "adminToken",
            format!("write at least {MIN_TOKEN_BYTES} ASCII characters, with no spaces"),
        );
    } else if token.is_none() && !address.ip().is_loopback() {
        file.refuse(
            "adminListenAddress",
            "the admin API can delete messages, so beyond loopback it needs an adminToken",
        );
    }
    (address, token)
}

fn socket_address(value: &mut Value) -> Result<SocketAddr, String> {
    let parts = value.text.rsplit_once(':');
    let address = parts.and_then(|(ip, port)| {
        Some(SocketAddr::new(
            value::ip_address(&mut Value::new(ip)).ok()?,
            port.parse().ok()?,
        ))
    });
    address.ok_or_else(|| "write an IP address and a port, such as 127.0.0.1:10980".to_owned())
}
