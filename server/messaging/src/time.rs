//! Protobuf's two types for time.

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Duration {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Timestamp {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

impl Duration {
    /// Returns `None` if it is negative or ill-formed.
    pub fn to_std(self) -> Option<std::time::Duration> {
        let nanos = u32::try_from(self.nanos)
            .ok()
            .filter(|&it| it < 1_000_000_000)?;
        Some(std::time::Duration::new(
            self.seconds.try_into().ok()?,
            nanos,
        ))
    }
}

impl From<std::time::Duration> for Duration {
    fn from(duration: std::time::Duration) -> Self {
        Self {
            seconds: duration.as_secs().try_into().unwrap_or(i64::MAX),
            nanos: duration.subsec_nanos() as i32,
        }
    }
}

impl Timestamp {
    pub fn from_millis(millis: i64) -> Self {
        Self {
            seconds: millis.div_euclid(1000),
            nanos: millis.rem_euclid(1000) as i32 * 1_000_000,
        }
    }

    pub fn to_millis(self) -> i64 {
        (self.seconds.saturating_mul(1000)).saturating_add((self.nanos / 1_000_000).into())
    }
}
