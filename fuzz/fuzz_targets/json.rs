//! The JSON dialect of bodies and config files.

#![no_main]

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ullage_protocol::body::{GroupTable, Heartbeat, LockRequest, TopicStats, TopicTable};
use ullage_protocol::json::{self, JsonError};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let ours = json::from_slice::<Value>(bytes);
    if let Ok(standard) = serde_json::from_slice::<Value>(bytes) {
        // It reads all standard JSON within its depth, and differs only in leaving out nulls.
        let has_null = bytes.windows(4).any(|word| word == b"null");
        match &ours {
            Ok(ours) => assert!(has_null || *ours == standard),
            Err(error) => assert!(error.to_string().ends_with("nested too deeply")),
        }
    }
    if let Err(JsonError::Syntax { at, .. }) = ours {
        assert!(at <= String::from_utf8_lossy(bytes).len());
        return;
    }
    check_body::<Heartbeat>(bytes);
    check_body::<LockRequest>(bytes);
    check_body::<TopicTable>(bytes);
    check_body::<GroupTable>(bytes);
    check_body::<TopicStats>(bytes);
});

/// What was read is written in a form that reads back the same. A refusal is safe to log.
fn check_body<T: DeserializeOwned + Serialize>(bytes: &[u8]) {
    match json::from_slice::<T>(bytes) {
        Ok(body) => {
            let written = json::to_vec(&body);
            let again: T = json::from_slice(&written).unwrap();
            assert_eq!(json::to_vec(&again), written);
        }
        Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    }
}
