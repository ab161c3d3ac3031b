//! All that the metrics and the status page show, gathered at one moment.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Mutex;
use ullage_engine::retention::Reason;
use ullage_engine::{Now, Timestamp};

use super::backlog::Backlogs;
use super::driver::Saver;
use super::metering::Metering;
use super::retention::Retention;
use crate::admin::lag::{Lag, Query};
use crate::admin::retention;
use crate::broker::counters::Counters;
use crate::broker::gate::SendGate;
use crate::broker::groups::Groups;
use crate::broker::metadata::MetadataView;
use crate::broker::shard::ShardContext;
use crate::broker::traffic::{Flow, History, MAX_METERS, Pair, Sends, Span};
use crate::clock;
use crate::error::RequestError;

/// Within Prometheus's usual timeout of ten seconds.
const TIMEOUT: Duration = Duration::from_secs(6);
const RECENT: Duration = Duration::from_secs(60);

/// A part that needs the disk, or why it is missing. The rest is wanted most when the disk hangs.
pub(crate) type Part<T> = Result<T, String>;

pub(crate) struct Overview {
    pub(crate) now: Now,
    pub(crate) disk: Part<Disk>,
    /// The gravest first, and then the largest.
    pub(crate) backlogs: Part<Vec<Lag>>,
    pub(crate) refusal: Option<String>,
    /// `None` stands for all that have no meter of their own.
    pub(crate) sent: Vec<(Option<Arc<str>>, Flow)>,
    pub(crate) delivered: Vec<(Option<Pair>, Flow)>,
    pub(crate) recently_sent: Span,
    pub(crate) recently_delivered: Span,
    pub(crate) sends: Sends,
    pub(crate) history: History,
    /// For the largest groups.
    pub(crate) members: Vec<(Arc<str>, usize)>,
    pub(crate) producers: usize,
    /// Since the start.
    pub(crate) lost: BTreeMap<Reason, u64>,
    pub(crate) scrub_findings: u64,
    pub(crate) topics: usize,
    pub(crate) groups: usize,
    pub(crate) open_transactions: usize,
    pub(crate) connections: usize,
    /// These are counted by the kind of request.
    pub(crate) unseen_refusals: Vec<(&'static str, u64)>,
}

pub(crate) struct Disk {
    pub(crate) status: retention::Status,
    pub(crate) plan: retention::Plan,
    /// Unlike the status, it looks in the open files too.
    pub(crate) oldest_message: Option<Timestamp>,
}

pub(crate) struct Observer {
    view: MetadataView,
    gate: Arc<SendGate>,
    counters: Arc<Counters>,
    retention: Rc<Retention>,
    backlogs: Rc<Backlogs>,
    metering: Rc<Metering>,
    groups: Rc<Groups>,
    saver: Rc<Saver>,
    /// Each part is gathered by one task at a time, so that scrapes do not pile up on a disk that hangs.
    disk_turn: Arc<Mutex<()>>,
    backlogs_turn: Arc<Mutex<()>>,
}

impl Observer {
    pub(super) fn new(
        context: &ShardContext,
        retention: &Rc<Retention>,
        backlogs: &Rc<Backlogs>,
        metering: &Rc<Metering>,
        groups: &Rc<Groups>,
        saver: &Rc<Saver>,
    ) -> Self {
        Self {
            view: context.view.clone(),
            gate: Arc::clone(&context.gate),
            counters: Arc::clone(&context.counters),
            retention: Rc::clone(retention),
            backlogs: Rc::clone(backlogs),
            metering: Rc::clone(metering),
            groups: Rc::clone(groups),
            saver: Rc::clone(saver),
            disk_turn: Arc::default(),
            backlogs_turn: Arc::default(),
        }
    }

    pub(crate) async fn overview(&self, query: Query) -> Overview {
        let retention = Rc::clone(&self.retention);
        let disk = with_timeout(&self.disk_turn, async move {
            Ok(Disk {
                status: retention.status().await?,
                plan: retention.plan().await?,
                oldest_message: retention.log_extent().await?.oldest,
            })
        });
        let all = Rc::clone(&self.backlogs);
        let backlogs = with_timeout(&self.backlogs_turn, async move {
            let mut backlogs = all.lag(query).await;
            backlogs.sort_by_key(|lag| Reverse((lag.finding.severity, lag.counts.backlog)));
            Ok(backlogs)
        });
        let (disk, backlogs) = tokio::join!(disk, backlogs);
        self.metering.gather().await;

        let (traffic, now) = (self.metering.traffic.borrow(), clock::now());
        let groups = self.groups.members();
        let sizes = groups
            .groups()
            .map(|(name, group)| (Arc::clone(name), group.members.len()));
        let mut members = Vec::from_iter(sizes);
        members.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
        members.truncate(MAX_METERS);
        Overview {
            now,
            disk,
            backlogs,
            refusal: self.gate.refusal(),
            sent: traffic.sent.totals(),
            delivered: traffic.delivered.totals(),
            recently_sent: traffic.sent.all.last(RECENT, now.steady),
            recently_delivered: traffic.delivered.all.last(RECENT, now.steady),
            sends: traffic.sends,
            history: traffic.history.clone(),
            members,
            producers: self.groups.producers.borrow().connections(),
            lost: self.saver.losses().since_start.clone(),
            scrub_findings: self.counters.scrub_findings.load(Relaxed),
            topics: self.view.topics.load().len(),
            groups: self.view.groups.load().len(),
            open_transactions: self.counters.open_transactions.load(Relaxed),
            connections: self.counters.connections.load(Relaxed),
            unseen_refusals: self.counters.unseen.totals().collect(),
        }
    }
}

/// Work that has begun goes on to its end, and keeps its turn until then.
async fn with_timeout<T: 'static>(
    turn: &Arc<Mutex<()>>,
    work: impl Future<Output = Result<T, RequestError>> + 'static,
) -> Part<T> {
    let in_turn = async {
        let turn = Arc::clone(turn).lock_owned().await;
        tokio::task::spawn_local(async move {
            let _turn = turn;
            work.await
        })
        .await
    };
    match tokio::time::timeout(TIMEOUT, in_turn).await {
        Ok(Ok(outcome)) => outcome.map_err(|error| error.message),
        _ => Err(format!(
            "no answer in {} s; the disk may be slow or hung",
            TIMEOUT.as_secs()
        )),
    }
}
