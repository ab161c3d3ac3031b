//! All that the metrics and the status page show, gathered at one moment.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Mutex;
use ullage_engine::disk::DiskError;
use ullage_engine::record::Record;
use ullage_engine::retention::Reason;
use ullage_engine::{LogOffset, Now, Timestamp};

use super::Control;
use crate::admin::lag::{Lag, Query};
use crate::admin::retention;
use crate::broker::node::blocking;
use crate::broker::refused::Refused;
use crate::broker::traffic::{Flow, History, MAX_METERS, Pair, Sends, Span};

/// Within Prometheus's usual timeout of ten seconds.
const PATIENCE: Duration = Duration::from_secs(6);
const RECENT: Duration = Duration::from_secs(60);

/// A part that needs the disk, or why it is missing. The rest is wanted most when the disk hangs.
pub(in crate::broker) type Part<T> = Result<T, String>;

pub(in crate::broker) struct Overview {
    pub(in crate::broker) now: Now,

    pub(in crate::broker) disk: Part<Disk>,
    /// The gravest first, and then the largest.
    pub(in crate::broker) backlogs: Part<Vec<Lag>>,
    pub(in crate::broker) refusal: Option<String>,
    /// `None` stands for all that have no meter of their own.
    pub(in crate::broker) sent: Vec<(Option<Arc<str>>, Flow)>,
    pub(in crate::broker) delivered: Vec<(Option<Pair>, Flow)>,
    pub(in crate::broker) recently_sent: Span,
    pub(in crate::broker) recently_delivered: Span,
    pub(in crate::broker) sends: Sends,
    pub(in crate::broker) history: History,
    /// For the largest groups.
    pub(in crate::broker) members: Vec<(Arc<str>, usize)>,
    pub(in crate::broker) producers: usize,
    /// Since the start.
    pub(in crate::broker) lost: BTreeMap<Reason, u64>,
    pub(in crate::broker) scrub_findings: u64,
}

pub(in crate::broker) struct Disk {
    pub(in crate::broker) status: retention::Status,
    pub(in crate::broker) plan: retention::Plan,
    /// Unlike the status, it looks in the open files too.
    pub(in crate::broker) oldest_message: Option<Timestamp>,
}

/// Each part is gathered by one task at a time, so that scrapes do not pile up on a disk that hangs.
#[derive(Default)]
pub(super) struct Turns {
    disk: Arc<Mutex<()>>,
    backlogs: Arc<Mutex<()>>,
}

pub(super) struct LogExtent {
    /// From the start of the first file to the end of the last.
    pub(super) offsets: Range<u64>,
    pub(super) oldest: Option<Timestamp>,
}

impl Control {
    pub(in crate::broker) async fn overview(self: Rc<Self>) -> Overview {
        let control = Rc::clone(&self);
        let disk = patiently(&self.turns.disk, async move {
            Ok(Disk {
                status: control.retention_status().await?,
                plan: control.retention_plan().await?,
                oldest_message: control.log_extent().await?.oldest,
            })
        });
        let control = Rc::clone(&self);
        let backlogs = patiently(&self.turns.backlogs, async move {
            let mut backlogs = control.lag(Query::default()).await;
            backlogs.sort_by_key(|lag| Reverse((lag.finding.severity, lag.counts.backlog)));
            Ok(backlogs)
        });
        let (disk, backlogs) = tokio::join!(disk, backlogs);
        self.gather_traffic().await;

        let (traffic, now) = (self.metering.traffic.borrow(), self.node.clock.now());
        let groups = self.clients.members();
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
            refusal: self.node.refusal(),
            sent: traffic.sent.totals(),
            delivered: traffic.delivered.totals(),
            recently_sent: traffic.sent.all.last(RECENT, now.steady),
            recently_delivered: traffic.delivered.all.last(RECENT, now.steady),
            sends: traffic.sends,
            history: traffic.history.clone(),
            members,
            producers: self.clients.producers.borrow().connections(),
            lost: self.losses.since_start.borrow().clone(),
            scrub_findings: self.node.scrub_findings.load(Relaxed),
        }
    }

    pub(super) async fn log_extent(&self) -> Result<LogExtent, DiskError> {
        let (catalog, file_bytes) = (self.node.catalog.clone(), self.node.options.file_bytes);
        blocking(move || {
            let files = catalog.files()?;
            let times = files.iter().filter_map(|file| {
                file.oldest.or_else(|| {
                    let first = catalog.read_record(LogOffset(file.start.0)).ok()??;
                    Some(Record::parse(&first)?.stored_at())
                })
            });
            let ends = files.first().zip(files.last());
            Ok(LogExtent {
                offsets: ends.map_or(0..0, |(first, last)| {
                    first.start.0..last.start.0 + u64::from(file_bytes)
                }),
                oldest: times.min(),
            })
        })
        .await
    }
}

/// Work that has begun goes on to its end, and keeps its turn until then.
async fn patiently<T: 'static>(
    turn: &Arc<Mutex<()>>,
    work: impl Future<Output = Result<T, Refused>> + 'static,
) -> Part<T> {
    let in_turn = async {
        let turn = Arc::clone(turn).lock_owned().await;
        tokio::task::spawn_local(async move {
            let _turn = turn;
            work.await
        })
        .await
    };
    match tokio::time::timeout(PATIENCE, in_turn).await {
        Ok(Ok(outcome)) => outcome.map_err(|refused| refused.remark),
        _ => Err(format!(
            "no answer in {} s; the disk may be slow or hung",
            PATIENCE.as_secs()
        )),
    }
}
