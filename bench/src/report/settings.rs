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
    /// Queues and connections are counted over all brokers.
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
        #[serde(flatten)]
        sends: SendSettings,
        rate: Option<u32>,
    },
    Consume {
        batch: u32,
        #[serde(default)]
        repeat: bool,
    },
    EndToEnd {
        #[serde(flatten)]
        sends: SendSettings,
        rate: u32,
        batch: u32,
    },
    CatchUp {
        backlog: u64,
        topics: u32,
        body_bytes: u32,
        batch: u32,
    },
    ManyQueues(SendSettings),
    Sweep {
        #[serde(flatten)]
        sends: SendSettings,
        p99_limit_us: u64,
    },
    Group {
        group: String,
        members: u32,
        threads: u32,
        handler_seconds: f64,
    },
    Deletion {
        #[serde(flatten)]
        sends: SendSettings,
        rate: u32,
        tail_seconds: f64,
    },
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) struct SendSettings {
    pub in_flight: u32,
    pub body_bytes: u32,
    pub warm_up_seconds: f64,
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
        let paced = |sends: SendSettings, pace: &str| {
            let (body_bytes, in_flight) = (sends.body_bytes, sends.in_flight);
            format!("{body_bytes}-byte bodies, {connections} × {in_flight} in flight, {pace}")
        };
        match self.scenario {
            Produce {
                sends,
                rate: Some(rate),
            }
            | EndToEnd { sends, rate, .. }
            | Deletion { sends, rate, .. } => paced(
                sends,
                &format!("open loop at {}/s", HumanCount(rate.into())),
            ),
            Produce { sends, rate: None } | ManyQueues(sends) => paced(sends, "closed loop"),
            Sweep {
                sends,
                p99_limit_us,
            } => {
                let limit = p99_limit_us as f64 / 1e3;
                paced(sends, &format!("open loops, p99 within {limit} ms"))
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
