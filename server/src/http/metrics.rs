//! The metrics, for Prometheus. A name that begins with `rocketmq_` means what it does in RocketMQ 5.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};
use ullage_engine::Now;

use crate::admin::lag::Lag;
use crate::admin::replication::Status;
use crate::admin::retention::Action;
use crate::broker::control::{Disk, Overview};
use crate::broker::settings::LiveSettings;
use crate::broker::traffic::{Latency, MAX_METERS, Sends};
use crate::config::Settings;
use crate::{clock, names};

/// Stands for all that are beyond the limit on labels. No topic or group can have this name.
const OTHERS: &str = "(others)";

pub(super) fn render(
    settings: &LiveSettings,
    overview: &Overview,
    replicas: &Status,
) -> anyhow::Result<String> {
    let mut metrics = Metrics::of_any_replica(&settings.initial, replicas, overview.now);
    metrics.broker(overview);
    metrics.traffic(overview);
    metrics.harm(overview);
    if let Ok(disk) = &overview.disk {
        metrics.disk(disk, overview);
    }
    if let Ok(backlogs) = &overview.backlogs {
        metrics.backlogs(backlogs);
    }
    metrics.encode()
}

pub(super) fn render_follower(
    settings: &Settings,
    replicas: &Status,
    scrub_findings: u64,
) -> anyhow::Result<String> {
    let mut metrics = Metrics::of_any_replica(settings, replicas, clock::now());
    metrics.scrub(scrub_findings);
    metrics.encode()
}

struct Metrics<'a> {
    settings: &'a Settings,
    families: Vec<MetricFamily>,
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

#[rustfmt::skip]
impl Metrics<'_> {
    fn broker(&mut self, overview: &Overview) {
        let parts = [("disk", overview.disk.is_ok()), ("backlogs", overview.backlogs.is_ok())];
        self.family("ullage_scrape_complete", "1 if this part of the metrics was gathered in time.", parts.map(|(part, is_there)| (vec![("part", part)], f64::from(is_there))));
        self.one("rocketmq_topic_number", "Topics, with the broker's own.", overview.topics as f64);
        self.one("rocketmq_consumer_group_number", "Consumer groups that have settings.", overview.groups as f64);
        self.one("rocketmq_half_messages", "Transactions that are neither committed nor rolled back.", overview.open_transactions as f64);
        self.one("ullage_connections", "Connections to the broker and the name server.", overview.connections as f64);
        self.one("rocketmq_producer_connections", "Connections with a producer.", overview.producers as f64);
        let members = overview.members.iter().map(|(group, members)| (vec![("consumer_group", &**group)], *members as f64));
        self.family("rocketmq_consumer_connections", "Members of the group.", members);
    }

    fn traffic(&mut self, Overview { sent, delivered, sends, .. }: &Overview) {
        let sent = sent.iter().map(|(topic, flow)| (vec![("topic", topic.as_deref().unwrap_or(OTHERS))], flow));
        self.family("rocketmq_messages_in_total", "Messages that were acknowledged.", sent.clone().map(|(labels, flow)| (labels, flow.messages as f64)));
        self.family("rocketmq_throughput_in_total", "Their bytes, as stored.", sent.map(|(labels, flow)| (labels, flow.bytes as f64)));
        let delivered = delivered.iter().map(|(reader, flow)| match reader {
            Some((group, topic)) => (reading(group, topic), flow),
            None => (reading(OTHERS, OTHERS), flow),
        });
        self.family("rocketmq_messages_out_total", "Messages that were given to consumers.", delivered.clone().map(|(labels, flow)| (labels, flow.messages as f64)));
        self.family("rocketmq_throughput_out_total", "Their bytes, as stored.", delivered.map(|(labels, flow)| (labels, flow.bytes as f64)));
        self.histogram("ullage_send_duration_seconds", "From reading a send to acknowledging it.", &sends.latency);
    }

    /// These begin at zero, or `increase` would miss the first of each.
    fn scrub(&mut self, findings: u64) {
        self.one("ullage_scrub_findings_total", "Damaged or unreadable places that the scrub has found.", findings as f64);
    }

    fn harm(&mut self, overview: &Overview) {
        self.one("ullage_accepting_sends", "0 while sends are refused for lack of room or of replicas.", overview.refusal.is_none().into());
        let refused = Sends::REASONS.into_iter().zip(overview.sends.refused);
        self.family("ullage_refused_sends_total", "Sends that were refused.", refused.map(|(reason, sends)| (vec![("reason", reason)], sends as f64)));
        let unseen = overview.unseen_refusals.iter().map(|&(request, total)| (vec![("request", request)], total as f64));
        self.family("ullage_unseen_refusals_total", "Refused requests whose senders may not notice.", unseen);
        let lost = Vec::from_iter(overview.lost.iter().map(|(reason, &messages)| (reason.to_string(), messages as f64)));
        self.family("ullage_lost_messages_total", "Messages that left before a group had read them, once for each group.", lost.iter().map(|(reason, messages)| (vec![("reason", reason.as_str())], *messages)));
        self.scrub(overview.scrub_findings);

        let readers = overview.delivered.iter().filter_map(|(reader, _)| Some((&*reader.as_ref()?.0, 0)));
        let letters = overview.sent.iter().filter_map(|(topic, flow)| Some((topic.as_ref()?.strip_prefix(names::DEAD_LETTER_PREFIX)?, flow.messages)));
        let dead = BTreeMap::from_iter(readers.chain(letters)).into_iter();
        self.family("rocketmq_send_to_dlq_messages_total", "Messages that became dead letters.", dead.map(|(group, messages)| (vec![("consumer_group", group)], messages as f64)));
    }

    fn backlogs(&mut self, backlogs: &[Lag]) {
        let (named, others) = backlogs.split_at(backlogs.len().min(MAX_METERS));
        let rows = named.iter().map(|lag| (reading(&lag.group, &lag.topic), lag.counts));
        let rows = rows.chain((!others.is_empty()).then(|| (reading(OTHERS, OTHERS), others.iter().map(|lag| lag.counts).sum())));
        self.family("rocketmq_consumer_lag_messages", "What the group has yet to handle, without filtered and expired messages.", rows.clone().map(|(labels, counts)| (labels, counts.backlog as f64)));
        let popped = rows.clone().filter_map(|(labels, counts)| Some((labels, counts.in_flight?, counts.backlog)));
        self.family("rocketmq_consumer_inflight_messages", "The part of a POP group's lag that was delivered and not acknowledged.", popped.clone().map(|(labels, in_flight, _)| (labels, in_flight as f64)));
        self.family("rocketmq_consumer_ready_messages", "The rest of a POP group's lag.", popped.map(|(labels, in_flight, backlog)| (labels, (backlog - in_flight) as f64)));
        self.family("rocketmq_consumer_lag_latency", "The age of the first message of the lag, in milliseconds.", rows.map(|(labels, counts)| (labels, counts.oldest_seconds.unwrap_or(0) as f64 * 1000.0)));
        let verdicts = Vec::from_iter(named.iter().map(|lag| (lag, lag.finding.verdict.to_string())));
        let severities = verdicts.iter().map(|(lag, verdict)| ([reading(&lag.group, &lag.topic), vec![("verdict", verdict.as_str())]].concat(), f64::from(lag.finding.severity as u8)));
        self.family("ullage_consumer_severity", "Of the verdict of ullage lag: 0 for ok, 1 for a warning, 2 if critical.", severities);
    }

    fn disk(&mut self, Disk { status, plan, oldest_message }: &Disk, overview: &Overview) {
        self.one("rocketmq_storage_size", "Bytes in use on the store's file system.", status.used_bytes as f64);
        self.one("ullage_disk_free_bytes", "Free on the store's file system.", status.free_bytes as f64);
        let limits = status.limits.iter().map(|limit| (vec![("action", action(limit.action))], limit));
        self.family("ullage_disk_limit_free_bytes", "With less than this free, the action is taken.", limits.clone().map(|(labels, limit)| (labels, limit.min_free_bytes as f64)));
        let forecasts = limits.map(|(labels, limit)| (labels, limit.reached_in_seconds.map_or(f64::INFINITY, |seconds| seconds as f64)));
        self.family("ullage_disk_limit_reached_in_seconds", "At today's rate; infinite if not within 90 days.", forecasts);
        self.one("ullage_log_bytes", "The log files and their indexes.", status.log_bytes as f64);
        self.one("ullage_trash_bytes", "Retired, and not yet freed.", status.trash_bytes as f64);
        self.one("ullage_retention_held_back", "1 while less is deleted than the limits ask for.", status.obstacle.is_some().into());
        self.one("ullage_next_deletion_bytes", "What the next window will delete.", plan.deletion.bytes as f64);
        let unread: u64 = plan.deletion.losses.iter().map(|loss| loss.messages).sum();
        self.one("ullage_next_deletion_unread_messages", "What groups will lose in it, if they read no further.", unread as f64);
        let age = oldest_message.map(|oldest| overview.now.wall.since(oldest)).unwrap_or_default();
        self.one("rocketmq_storage_message_reserve_time", "The oldest message's age, in milliseconds.", age.as_millis() as f64);
    }

    fn replicas(&mut self, status: &Status) {
        self.one("ullage_replica_leads", "1 on the leader, and on a broker that has no replicas.", status.is_leader.into());
        self.one("ullage_replica_epoch", "Counts the leaders; 0 where roles are fixed.", status.epoch as f64);
        match status.is_leader {
            true => self.one("ullage_replicas_in_sync", "Replicas that have every acknowledged message, with the leader.", (1 + status.followers_in_sync()) as f64),
            false => self.one("ullage_replica_following", "1 while this follower keeps up with a leader.", status.trouble.is_none().into()),
        }
        let followers = status.followers.iter().map(|it| (vec![("follower", it.address.as_str())], it));
        let stock_slaves = status.stock_slaves.iter().map(|it| (vec![("follower", it.as_str())], 0.0));
        self.family("ullage_follower_in_sync", "0 while the follower is away or catching up, and for a slave that is RocketMQ's.", followers.clone().map(|(labels, it)| (labels, it.in_sync.into())).chain(stock_slaves));
        self.family("ullage_follower_lag_bytes", "What the follower lacks.", followers.filter_map(|(labels, it)| Some((labels, it.lag_bytes? as f64))));
        self.family("ullage_controllers_answer", "0 while there could be no failover.", status.controllers_answer.map(|answer| (Vec::new(), answer.into())));
    }

    fn process(&mut self, now: Now) {
        self.family("ullage_build_info", "Always 1.", [(vec![("version", env!("CARGO_PKG_VERSION"))], 1.0)]);
        self.one("process_start_time_seconds", "When the broker started, since 1970.", ((now.wall - now.steady).0 / 1000) as f64);
        if let Some((cpu_seconds, resident_bytes)) = usage() {
            self.one("process_cpu_seconds_total", "User and system time.", cpu_seconds);
            self.one("process_resident_memory_bytes", "Resident memory.", resident_bytes);
        }
    }
}

impl<'s> Metrics<'s> {
    fn of_any_replica(settings: &'s Settings, replicas: &Status, now: Now) -> Self {
        let mut metrics = Self {
            settings,
            families: Vec::new(),
        };
        metrics.process(now);
        metrics.replicas(replicas);
        metrics
    }

    fn encode(self) -> anyhow::Result<String> {
        Ok(TextEncoder::new().encode_to_string(&self.families)?)
    }

    fn one(&mut self, name: &str, help: &str, value: f64) {
        self.family(name, help, [(Vec::new(), value)]);
    }

    /// A counter if its name ends in `_total`, and otherwise a gauge.
    fn family<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a>, f64)>,
    ) {
        let is_counter = name.ends_with("_total");
        let metrics = samples.into_iter().map(|(labels, value)| {
            let mut metric = self.labelled(labels);
            if is_counter {
                let mut counter = Counter::default();
                counter.set_value(value);
                metric.set_counter(counter);
            } else {
                let mut gauge = Gauge::default();
                gauge.set_value(value);
                metric.set_gauge(gauge);
            }
            metric
        });
        let kind = if is_counter {
            MetricType::COUNTER
        } else {
            MetricType::GAUGE
        };
        self.push(name, help, kind, metrics.collect());
    }

    fn histogram(&mut self, name: &str, help: &str, latency: &Latency) {
        let buckets = latency.buckets().map(|(bound, within)| {
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound.as_secs_f64());
            bucket.set_cumulative_count(within);
            bucket
        });
        let mut histogram = Histogram::default();
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(latency.count());
        histogram.set_sample_sum(latency.sum().as_secs_f64());
        let mut metric = self.labelled(Vec::new());
        metric.set_histogram(histogram);
        self.push(name, help, MetricType::HISTOGRAM, vec![metric]);
    }

    fn labelled(&self, labels: Labels<'_>) -> Metric {
        let settings = self.settings;
        let common = [
            ("cluster", &*settings.cluster_name),
            ("node_id", &settings.broker_name),
            ("node_type", "broker"),
        ];
        let pairs = common.into_iter().chain(labels).map(|(name, value)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(value.to_owned());
            pair
        });
        Metric::from_label(pairs.collect())
    }

    fn push(&mut self, name: &str, help: &str, kind: MetricType, metrics: Vec<Metric>) {
        if !metrics.is_empty() {
            let mut family = MetricFamily::default();
            family.set_name(name.to_owned());
            family.set_help(help.to_owned());
            family.set_field_type(kind);
            family.set_metric(metrics);
            self.families.push(family);
        }
    }
}

fn reading<'a>(group: &'a str, topic: &'a str) -> Labels<'a> {
    vec![("consumer_group", group), ("topic", topic)]
}

fn action(action: Action) -> &'static str {
    match action {
        Action::DeleteExpired => "delete-expired",
        Action::DeleteRead => "delete-read",
        Action::DeleteUnexpired => "delete-unexpired",
        Action::RefuseSends => "refuse-sends",
    }
}

/// CPU seconds and resident bytes.
fn usage() -> Option<(f64, f64)> {
    /// Linux reports in these, whatever its own tick is.
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let mut after_name = stat.rsplit_once(") ")?.1.split(' ').skip(11);
    let mut ticks = || after_name.next()?.parse::<f64>().ok();
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.split_once("VmRSS:")?.1.split_whitespace().next()?;
    Some((
        (ticks()? + ticks()?) / TICKS_PER_SECOND,
        kib.parse::<f64>().ok()? * 1024.0,
    ))
}
