//! How a request proves who sent it: Base64 of an HMAC-SHA1, under the account's secret, of the
//! values of its other fields in the order of their names, and then of its body.

use std::borrow::Cow;
use std::fmt;

use arrayvec::ArrayVec;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;

use crate::Header;
use crate::fields::MAX_FIELDS;
use crate::request::ULLAGE_REPORT;

/// The field that names the account.
pub const ACCESS_KEY: &str = "AccessKey";
pub const SIGNATURE: &str = "Signature";
/// Go clients send the first of these without signing it, and Java before 4.9.4 the second.
const SOMETIMES_UNSIGNED: [&str; 2] = ["SecurityToken", "_UNIQUE_KEY_QUERY"];

/// An account's secret, ready to sign and to verify. It cannot be read back.
#[derive(Clone)]
pub struct SecretKey(Hmac<Sha1>);

impl SecretKey {
    pub fn new(secret: &str) -> Self {
        Self(Hmac::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length"))
    }

    /// Returns the key for one kind of request. RocketMQ's signature does not cover the code, and a
    /// broker asks whoever has registered for reports, so theirs must open nothing else. No other
    /// signed text can begin with this byte, which is not UTF-8.
    pub(crate) fn for_request(&self, code: i32) -> Cow<'_, Self> {
        match code {
            ULLAGE_REPORT => Cow::Owned(Self(self.0.clone().chain_update(b"\xFFreport"))),
            _ => Cow::Borrowed(self),
        }
    }

    /// The value for [`SIGNATURE`]. The `fields` include [`ACCESS_KEY`], and no name twice.
    pub fn sign<'a>(
        &self,
        fields: impl Iterator<Item = (&'a str, &'a str)>,
        body: &[u8],
    ) -> String {
        let mut fields = Vec::from_iter(fields);
        fields.sort_unstable();
        STANDARD.encode(self.digest(fields, body).finalize().into_bytes())
    }

    /// Whether the request was signed with this key. It does not allocate, and its time does not
    /// depend on how much of the signature is right.
    pub fn has_signed(&self, header: &Header<'_>, body: &[u8]) -> bool {
        let (key, fields) = (self.for_request(header.code), &header.fields);
        let mut claimed = [0; 24];
        let signature = fields.get(SIGNATURE).unwrap_or_default();
        let Ok(length) = STANDARD.decode_slice(signature, &mut claimed) else {
            return false;
        };
        // Of two fields with one name, the one that is signed must be the one that counts.
        let mut sorted = ArrayVec::<_, MAX_FIELDS>::new();
        sorted.extend(
            fields
                .iter()
                .rev()
                .enumerate()
                .map(|(age, (name, value))| (name, age, value)),
        );
        sorted.sort_unstable();
        let verify = |unsigned: &[&str]| {
            let latest = sorted
                .chunk_by(|a, b| a.0 == b.0)
                .map(|same| (same[0].0, same[0].2));
            let signed = latest.filter(|(name, _)| !unsigned.contains(name));
            key.digest(signed, body)
                .verify_slice(&claimed[..length])
                .is_ok()
        };
        verify(&[])
            || SOMETIMES_UNSIGNED
                .iter()
                .any(|&name| fields.get(name).is_some() && verify(&[name]))
    }

    /// Whether these bytes are the signature of this text alone, which is how gRPC clients sign.
    pub fn has_signed_text(&self, text: &str, signature: &[u8]) -> bool {
        let mac = self.digest([], text.as_bytes());
        mac.verify_slice(signature).is_ok()
    }

    fn digest<'a>(
        &self,
        sorted: impl IntoIterator<Item = (&'a str, &'a str)>,
        body: &[u8],
    ) -> Hmac<Sha1> {
        let mut mac = self.0.clone();
        for (_, value) in sorted.into_iter().filter(|&(name, _)| name != SIGNATURE) {
            mac.update(value.as_bytes());
        }
        mac.chain_update(body)
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("******")
    }
}

/// What a client signs its requests with.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub access_key: String,
    pub secret_key: SecretKey,
}

impl Credentials {
    pub fn new(access_key: &str, secret_key: &str) -> Self {
        Self {
            access_key: access_key.to_owned(),
            secret_key: SecretKey::new(secret_key),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::Request;
    use crate::request::GET_BROKER_CONFIG;
    use crate::{Form, Frame};

    #[test]
    fn the_signature_of_a_report_opens_no_other_request() {
        let credentials = Credentials::new("operator", "12345678");
        let request = Request::new(ULLAGE_REPORT).field("path", "/v1/lag");
        let bytes = request
            .signed(&credentials)
            .encode(Form::Json, 0, false)
            .unwrap();
        let frame = Frame::parse(&bytes).unwrap().unwrap();
        let mut header = Header::parse(frame.form, frame.header).unwrap();
        assert!(credentials.secret_key.has_signed(&header, frame.body));
        header.code = GET_BROKER_CONFIG;
        assert!(!credentials.secret_key.has_signed(&header, frame.body));
    }
}
