//! Gathers what the status page shows of the cluster: this broker's summary, and the others'.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ullage_protocol::body::BrokerData;

use super::Api;
use super::neighbours::name_servers;
use crate::admin::lag::{Lag, Query, Severity};
use crate::admin::summary::{Notice, SUMMARY, Summary};
use crate::broker::control::Overview;
use crate::error::RequestError;
use crate::fleet::{Limits, Silence, Survey, summarise, weigh};
use crate::human::span;
use crate::shell::word;

/// A broker whose disk hangs answers after six seconds, with the rest.
pub(super) const LIMITS: Limits = Limits {
    sign_of_life: Duration::from_secs(2),
    answer: Duration::from_secs(8),
};
/// A broker may have been taken away on purpose, so its absence alarms only for so long.
const ABSENCE_ALARM: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Cluster {
    /// This broker is among them.
    pub(super) brokers: BTreeMap<String, Seen>,
    /// Each has its broker's name, unless there is only one. The gravest comes first.
    pub(super) notices: Vec<(Option<String>, Notice)>,
    pub(super) backlogs: Vec<Lag>,
    /// The backlogs lack those of these brokers.
    pub(super) left_out: Vec<String>,
}

pub(super) struct Seen {
    pub(super) address: Option<String>,
    pub(super) summary: Result<Summary, Silence>,
    pub(super) severity: Severity,
}

/// What the brokers have said, each for itself.
pub(super) struct Answers {
    cluster: Cluster,
    name_servers: String,
}

impl Cluster {
    /// With a group, the summaries go into its queues and its dead letters.
    pub(super) async fn ask(
        api: &Arc<Api>,
        group: Option<&str>,
    ) -> Result<(Answers, Overview), RequestError> {
        let query = Query {
            group: group.map(Into::into),
            queues: group.is_some(),
            members: true,
            ..Query::default()
        };
        let path = format!("{SUMMARY}?{}", query.text());
        let others = async {
            let roll = api.neighbours.roll().await;
            let survey = Survey::take(&api.neighbours.dialer, &roll.listed, &path, LIMITS).await;
            (roll, survey)
        };
        let (settings, replicas) = (Arc::clone(&api.settings), api.leader.status());
        let own = (api.broker)
            .call(async move |broker| Ok(summarise(&broker, &settings, &replicas, query).await));
        let (own, (roll, survey)) = tokio::join!(own, others);
        let ((summary, overview), settings) = (own?, &api.settings.initial);

        let mut cluster = Self::default();
        let address_of = |it: &BrokerData| it.master_address().map(str::to_owned);
        let address = |name: &str| {
            roll.listed
                .iter()
                .find(|it| it.broker_name == name)
                .and_then(address_of)
        };
        cluster.add(
            &settings.broker_name,
            Some(settings.advertised_address()),
            Ok(summary),
            Severity::Ok,
        );
        for (name, summary) in survey.reports {
            cluster.add(&name, address(&name), Ok(summary), Severity::Ok);
        }
        for (name, why) in survey.silent {
            let severity = match why {
                Silence::Stock | Silence::Old => Severity::Ok,
                Silence::Refused(_) | Silence::Failed(_) => Severity::Warning,
                _ => Severity::Critical,
            };
            if severity != Severity::Ok {
                let cure = match why {
                    Silence::Refused(_) => {
                        "Give both the same innerClientAuthenticationCredentials."
                    }
                    _ => "See its log, and `ullage cluster status`.",
                };
                let notice = Notice::new(
                    severity,
                    format!("No report from {name}"),
                    format!("It {why}."),
                );
                cluster.notices.push((None, notice.remedy(cure)));
            }
            cluster.add(&name, address(&name), Err(why), severity);
        }
        for (broker, since) in &roll.gone {
            let (name, is_recent) = (&broker.broker_name, *since < ABSENCE_ALARM);
            let (severity, when) = match is_recent {
                true => (Severity::Critical, span(*since)),
                false => (Severity::Ok, "over an hour".to_owned()),
            };
            let detail = format!(
                "No name server has listed it for {when}, so clients cannot reach its messages."
            );
            let notice = Notice::new(severity, format!("{name} has left"), detail);
            cluster
                .notices
                .push((None, notice.remedy("If that is not meant, see its log.")));
            cluster.add(name, address_of(broker), Err(Silence::Gone), severity);
        }
        if roll.is_stale {
            let detail = "Clients get no new routes, and this page may lack a broker.";
            let notice = Notice::new(Severity::Critical, "No name server answers", detail);
            cluster
                .notices
                .push((None, notice.remedy("Start one, or correct namesrvAddr.")));
        }
        let name_servers = name_servers(settings);
        Ok((
            Answers {
                cluster,
                name_servers,
            },
            overview,
        ))
    }

    fn add(
        &mut self,
        name: &str,
        address: Option<String>,
        summary: Result<Summary, Silence>,
        severity: Severity,
    ) {
        self.brokers.insert(
            name.to_owned(),
            Seen {
                address,
                summary,
                severity,
            },
        );
    }

    pub(super) fn summaries(&self) -> impl Iterator<Item = (&str, &Summary)> {
        (self.brokers.iter())
            .filter_map(|(name, seen)| Some((&**name, seen.summary.as_ref().ok()?)))
    }

    pub(super) fn has_several(&self) -> bool {
        self.brokers.len() > 1
    }
}

impl Answers {
    /// This takes a while for thousands of groups.
    pub(super) fn weighed(self) -> Cluster {
        let (mut cluster, mut rows) = (self.cluster, Vec::new());
        let has_several = cluster.has_several();
        for (name, seen) in &mut cluster.brokers {
            match seen.summary.as_mut().ok().and_then(|it| it.backlogs.take()) {
                Some(backlogs) => rows.push((name.clone(), backlogs)),
                None => cluster.left_out.push(name.clone()),
            }
            for notice in seen.summary.iter().flat_map(|it| &it.notices) {
                seen.severity = seen.severity.max(notice.severity);
                cluster
                    .notices
                    .push((has_several.then(|| name.clone()), notice.clone()));
            }
        }
        cluster.notices.sort_by_key(|(_, it)| Reverse(it.severity));
        cluster.backlogs = weigh(rows, Query::default().drain_in, cluster.left_out.is_empty());
        if has_several {
            // Without -n, this command would ask the broker on the operator's own host.
            let of_all = format!("`ullage retention -n {} ", word(&self.name_servers));
            let rows = cluster.backlogs.iter_mut();
            let findings = rows.flat_map(|it| it.also.iter_mut().chain([&mut it.finding]));
            let notices = cluster.notices.iter_mut().map(|(_, it)| &mut it.remedy);
            for remedy in findings.map(|it| &mut it.remedy).chain(notices).flatten() {
                *remedy = remedy.replace("`ullage retention ", &of_all);
            }
        }
        cluster
    }
}
