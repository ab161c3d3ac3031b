//! A call whose signature covers only a date, as gRPC's do.

use std::net::IpAddr;

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use crate::error::{RequestError, quote};

/// Most SDKs sign their local time as if it were UTC. Time zones reach to 14 hours, and clocks are off.
const MAX_DISTANCE: SignedDuration = SignedDuration::from_hours(15);

pub(crate) struct Call<'a> {
    pub(crate) from: IpAddr,
    /// White lists know it by this name, such as `apache.rocketmq.v2.HeartbeatRequest`.
    pub(crate) name: &'a str,
    pub(crate) proof: Option<Proof<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Proof<'a> {
    pub(crate) access_key: &'a str,
    /// This is the text that was signed.
    pub(crate) date: &'a str,
    /// This is in hex, of either case.
    pub(crate) signature: &'a str,
}

impl Proof<'_> {
    /// What is not hex gives bytes that match nothing.
    pub(super) fn signature_bytes(&self) -> Vec<u8> {
        let digit = |byte: u8| char::from(byte).to_digit(16);
        let (pairs, odd) = self.signature.as_bytes().as_chunks();
        let bytes =
            (pairs.iter()).map(|&[high, low]| Some((digit(high)? * 16 + digit(low)?) as u8));
        let bytes: Option<Vec<u8>> = bytes.collect();
        bytes.filter(|_| odd.is_empty()).unwrap_or_default()
    }

    /// An overheard signature then lasts a day or so. The text must be a date, or the signature of any
    /// remoting request would do.
    pub(super) fn check_date(&self, now: Timestamp) -> Result<(), RequestError> {
        let compact = DateTime::strptime("%Y%m%dT%H%M%SZ", self.date);
        let date = compact.and_then(|it| Offset::UTC.to_timestamp(it));
        match date.or_else(|_| self.date.parse()) {
            Ok(date) if now.duration_since(date).abs() <= MAX_DISTANCE => Ok(()),
            _ => Err(RequestError::forbidden(format!(
                "the call is dated {}, and the broker's clock says {now:.0}; set the clock that is wrong",
                quote(self.date)
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proof<'a>(date: &'a str, signature: &'a str) -> Proof<'a> {
        Proof {
            access_key: "billing",
            date,
            signature,
        }
    }

    #[test]
    fn the_local_time_of_any_zone_passes_and_nothing_else() {
        let now = "2026-01-02T12:00:00Z".parse().unwrap();
        let passes = |date| proof(date, "").check_date(now).is_ok();
        let good = "20260102T120000Z 20260103T020500Z 20260101T235500Z 2026-01-02T20:00:00.123456789+08:00";
        assert!(good.split(' ').all(passes));
        let bad = "20260101T200000Z 20260103T040000Z 2025-01-02T12:00:00Z 20260102T120000Zx billingorders0 ";
        assert!(!bad.split(' ').any(passes));
    }

    #[test]
    fn a_signature_is_hex_of_either_case() {
        assert_eq!(proof("", "0aFf").signature_bytes(), [10, 255]);
        for bad in ["0aF", "+a", "é"] {
            assert!(proof("", bad).signature_bytes().is_empty());
        }
    }
}
