//! broker.conf, from its bytes to the settings.

#![no_main]

#[expect(dead_code, reason = "nobody signs in")]
#[path = "../../server/src/account"]
mod account {
    mod address;
    mod login;

    pub(crate) use address::Pattern;
    pub(crate) use login::Login;
}
#[expect(dead_code, unused_imports, reason = "no broker reads the settings")]
#[path = "../../server/src/config/mod.rs"]
mod config;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use config::ConfigError;
use rustix::fs::{MemfdFlags, memfd_create};

static FILE: LazyLock<File> =
    LazyLock::new(|| memfd_create("conf", MemfdFlags::CLOEXEC).unwrap().into());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // That key would have any file of this host read.
    if config::decode(bytes).contains("config.file") {
        return;
    }
    FILE.write_all_at(bytes, 0).unwrap();
    FILE.set_len(bytes.len() as u64).unwrap();
    let path = PathBuf::from(format!("/proc/self/fd/{}", FILE.as_raw_fd()));
    let notes = match config::load(Some(&path), Vec::new()) {
        Ok(loaded) => {
            let settings = loaded.settings;
            assert!(settings.file_bytes.is_multiple_of(4096));
            assert!((1 << 20..2 << 30).contains(&settings.file_bytes));
            assert!((1..16 << 20).contains(&settings.max_message_bytes));
            assert!(settings.listen_port >= 3 && settings.default_queue_count > 0);
            assert!(!settings.offset_save_interval.is_zero());
            assert!(!settings.broker_name.is_empty() && !settings.advertised_host.is_empty());
            assert!(settings.admin_address.ip().is_loopback() || settings.admin_token.is_some());
            loaded.warnings
        }
        Err(ConfigError::Refused(faults)) => {
            assert!(!faults.is_empty());
            faults
        }
        Err(error) => panic!("{error}"),
    };
    for note in notes {
        assert!(note.starts_with(path.to_str().unwrap()), "{note:?}");
        assert!(!note.contains(char::is_control), "{note:?}");
    }
});
