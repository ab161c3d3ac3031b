//! The options that every scenario takes.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use serde::{Deserialize, Serialize};
use ullage_protocol::Form;

pub(crate) const MAX_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Args)]
pub(crate) struct Common {
    /// The name server that knows the brokers; of several joined by ';', the first that answers
    #[arg(
        short,
        long,
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:9876"
    )]
    pub namesrv: String,

    /// The topic to load
    #[arg(short, long, default_value = "ullage-bench")]
    pub topic: String,

    /// Connections to each broker
    #[arg(short, long, value_name = "COUNT", default_value_t = 8)]
    #[arg(value_parser = value_parser!(u32).range(1..=65_536))]
    pub connections: u32,

    /// How request headers are encoded
    #[arg(long, value_name = "FORM", default_value = "json")]
    pub header: HeaderForm,

    /// The broker's process on this host, to report its CPU time per message
    #[arg(long, value_name = "PID")]
    pub broker_pid: Option<u32>,

    /// The broker's store on this host, to record its file system
    #[arg(long, value_name = "DIR", value_parser = directory)]
    pub store: Option<PathBuf>,

    /// What tables and plots call this result [default: its file's name]
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
}

#[derive(Args)]
pub(crate) struct Threads {
    /// Share the connections among this many threads, if one cannot keep the broker busy
    #[arg(long = "load-threads", value_name = "COUNT", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=256))]
    pub count: u32,
}

#[derive(Clone, Copy, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum HeaderForm {
    Json,
    Binary,
}

impl From<HeaderForm> for Form {
    fn from(form: HeaderForm) -> Self {
        match form {
            HeaderForm::Json => Self::Json,
            HeaderForm::Binary => Self::Binary,
        }
    }
}

/// What the command line calls this choice.
pub(crate) fn name(choice: &impl ValueEnum) -> String {
    let value = choice.to_possible_value();
    value
        .map(|value| value.get_name().into())
        .unwrap_or_default()
}

pub(crate) fn property(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() && !text.contains(char::is_control) => {
            Ok((name.into(), value.into()))
        }
        _ => Err("give NAME=VALUE, with no control characters".into()),
    }
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err("the limit is 30 days".into()),
        Err(_) => Err("give a time with its unit, such as 500ms, 10s or 2m".into()),
    }
}

pub(crate) fn positive_duration(text: &str) -> Result<Duration, String> {
    match duration(text)? {
        Duration::ZERO => Err("it must be more than zero".into()),
        duration => Ok(duration),
    }
}

fn directory(text: &str) -> Result<PathBuf, String> {
    let path = PathBuf::from(text);
    match path.is_dir() {
        true => Ok(path),
        false => Err("it is not a directory".into()),
    }
}
