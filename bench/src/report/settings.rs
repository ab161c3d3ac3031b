//! What a run was asked to do.

use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

use crate::cluster::Broker;
use crate::options::{Common, HeaderForm};

#[derive(Deserialize, Serialize)]
pub(crate) struct Settings {
    pub label: Option<String>,
    pub topic: String,
    pub brokers: usize,
    /// Over all brokers, as is `connections`.
    pub queues: usize,
    pub connections: usize,
    pub header: HeaderForm,
    #[serde(flatten)]
    pub scenario: ScenarioSettings,
}

#[derive(Deserialize, Serialize)]
#[serde(tag = "scenario", rename_all = "kebab-case")]
pub(crate) enum ScenarioSettings {
    Produce {
        in_flight: u32,
        body_bytes: u32,
        rate: Option<u32>,
        warm_up_seconds: f64,
    },
    Consume {
        batch: u32,
        #[serde(default)]
        repeat: bool,
    },
    EndToEnd {
        in_flight: u32,
        body_bytes: u32,
        rate: u32,
        batch: u32,
        warm_up_seconds: f64,
    },
    CatchUp {
        backlog: u64,
        topics: u32,
        body_bytes: u32,
        batch: u32,
    },
    ManyQueues {
        in_flight: u32,
        body_bytes: u32,
        warm_up_seconds: f64,
    },
    Sweep {
        in_flight: u32,
        body_bytes: u32,
        p99_limit_us: u64,
        warm_up_seconds: f64,
    },
    Group {
        group: String,
        members: u32,
        threads: u32,
        handler_seconds: f64,
    },
    Deletion {
        in_flight: u32,
        body_bytes: u32,
        rate: u32,
        warm_up_seconds: f64,
        tail_seconds: f64,
    },
}

impl Settings {
    pub(crate) fn new<'a>(
        common: &Common,
        brokers: impl IntoIterator<Item = &'a Broker>,
        connections: usize,
        scenario: ScenarioSettings,
    ) -> Self {
        let queues: Vec<_> = brokers
            .into_iter()
            .map(|broker| broker.queues as usize)
            .collect();
        Self {
            label: common.label.clone(),
            topic: common.topic.clone(),
            brokers: queues.len(),
            queues: queues.iter().sum(),
            connections,
            header: common.header,
            scenario,
        }
    }

    /// The load in a few words.
    pub(crate) fn load(&self) -> String {
        use ScenarioSettings::*;
        let connections = self.connections;
        let sends = |body_bytes: u32, in_flight: u32, pace: &str| {
            format!("{body_bytes}-byte bodies, {connections} × {in_flight} in flight, {pace}")
        };
        match self.scenario {
            Produce {
                in_flight,
                body_bytes,
                rate: Some(rate),
                ..
            }
            | EndToEnd {
                in_flight,
                body_bytes,
                rate,
                ..
            }
            | Deletion {
                in_flight,
                body_bytes,
                rate,
                ..
            } => sends(
                body_bytes,
                in_flight,
                &format!("open loop at {}/s", HumanCount(rate.into())),
            ),
            Produce {
                in_flight,
                body_bytes,
                rate: None,
                ..
            }
            | ManyQueues {
                in_flight,
                body_bytes,
                ..
            } => sends(body_bytes, in_flight, "closed loop"),
            Sweep {
                in_flight,
                body_bytes,
                p99_limit_us,
                ..
            } => {
                let limit = p99_limit_us as f64 / 1e3;
                sends(
                    body_bytes,
                    in_flight,
                    &format!("open loops, p99 within {limit} ms"),
                )
            }
            Consume { batch, .. } => format!("up to {batch} a pull (connections: {connections})"),
            CatchUp {
                backlog,
                topics,
                body_bytes,
                batch,
            } => format!(
                "{} {body_bytes}-byte bodies, up to {batch} a pull (topics: {topics})",
                HumanCount(backlog)
            ),
            Group {
                members,
                threads,
                handler_seconds,
                ..
            } => {
                format!(
                    "{members} × {threads} threads, {:.1} ms a message",
                    handler_seconds * 1e3
                )
            }
        }
    }
}

impl ScenarioSettings {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Produce { .. } => "produce",
            Self::Consume { .. } => "consume",
            Self::EndToEnd { .. } => "end-to-end",
            Self::CatchUp { .. } => "catch-up",
            Self::ManyQueues { .. } => "many-queues",
            Self::Sweep { .. } => "sweep",
            Self::Group { .. } => "group",
            Self::Deletion { .. } => "deletion",
        }
    }
}
