//! The one writer of topics, groups and members. It also answers every request that is not a send,
//! a pull or about one offset. Shards read its state as snapshots in [`Node`].

mod access;
mod clients;
mod cursors;
mod deferred;
mod expiry;
mod first_offsets;
mod groups;
mod lag;
mod lookups;
mod losses;
mod offsets;
mod overview;
mod relay;
mod replies;
mod requests;
mod resets;
mod retention;
mod runtime;
mod saved;
mod settings;
mod stats;
mod stop;
mod topics;
mod traffic;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::spawn_local;
use ullage_engine::retention::{Loss, Reason};
use ullage_engine::{Report, Timestamp, Volume};
use ullage_protocol::Header;

pub(crate) use offsets::OffsetTable;
pub(super) use overview::{Disk, Overview};
pub(super) use replies::Reply;
pub(crate) use saved::Saved;
pub(crate) use settings::ChangedSettings;

use super::acl::Account;
use super::groups::Groups;
use super::metadata::Metadata;
use super::node::Node;
use super::peer::{Answer, Hold, Peer, Ticket};
use super::recent::RecentLog;
use super::refused::Refused;
use super::registrar::Registrar;
use deferred::DeferredMessages;
use first_offsets::Newcomers;
use lag::Backlogs;
use losses::Losses;
use offsets::OffsetFile;
use overview::Turns;
use replies::Calls;
use retention::Retention;
use traffic::Metering;

const LOOKUPS_AT_ONCE: usize = 4;
const MAX_SAVE_PAUSE: Duration = Duration::from_secs(5);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// It lives on the main thread, whose tasks share it. No borrow lives across a wait.
pub(super) struct Control {
    node: Arc<Node>,
    metadata: Metadata,
    newcomers: RefCell<Newcomers>,
    recent: RefCell<RecentLog>,
    offsets: OffsetFile,
    pub(super) registrar: Registrar,
    clients: Groups<clients::Contact>,
    backlogs: Backlogs,
    metering: Metering,
    turns: Turns,
    calls: Calls,
    deferred: DeferredMessages,
    /// Look-ups take turns, which leaves the pool threads for saving files.
    lookups: Semaphore,
    losses: Losses,
    retention: Retention,
    settings: ChangedSettings,
}

pub(super) enum Errand {
    Request(Box<Request>, Ticket, Hold),
    Call(Box<dyn FnOnce(Rc<Control>) -> LocalBoxFuture<'static, ()> + Send>),
    /// What pulls have stepped over.
    Lost(Vec<Loss>),
    /// A shard has added so many bytes to the log, up to that time.
    Wrote(u64, Timestamp),
    /// A client has answered a request of the broker's.
    Answered {
        peer: u64,
        opaque: i32,
        reply: Reply,
        _hold: Hold,
    },
    Closed(Arc<Peer>),
}

pub(super) struct Request {
    pub(super) header: Header<'static>,
    pub(super) body: Vec<u8>,
    /// Set if the sender's rights are yet to be checked against what the request holds.
    pub(super) account: Option<Arc<Account>>,
}

/// Runs `work` on the control thread, from any.
pub(super) fn spawn(node: &Node, work: impl AsyncFnOnce(Rc<Control>) + Send + 'static) {
    node.tell_control(Errand::Call(Box::new(|control| Box::pin(work(control)))));
}

/// The same, with an outcome. The work runs to its end, even if no one waits.
pub(super) async fn call<T: Send + 'static>(
    node: &Node,
    work: impl AsyncFnOnce(Rc<Control>) -> Result<T, Refused> + Send + 'static,
) -> Result<T, Refused> {
    let (reply, answer) = oneshot::channel();
    spawn(node, async |control| drop(reply.send(work(control).await)));
    answer
        .await
        .unwrap_or_else(|_| Err(ullage_engine::Refusal::Closing.into()))
}

impl Control {
    pub(super) async fn start(
        node: &Arc<Node>,
        volume: &Volume,
        saved: Saved,
        settings: ChangedSettings,
        report: &Report,
        inbox: mpsc::UnboundedReceiver<Errand>,
    ) -> anyhow::Result<Rc<Self>> {
        saved.warn_of_missing(report);
        let recent = RecentLog::new(node.recent_bytes, &node.catalog.files()?);
        node.set_recent_after(recent.boundary());
        let control = Rc::new(Self {
            node: Arc::clone(node),
            metadata: topics::start_metadata(node, volume, saved.metadata).await,
            newcomers: RefCell::default(),
            recent: recent.into(),
            offsets: OffsetFile::new(volume),
            registrar: Registrar::start(node)?,
            clients: Groups::load(volume, &node.filters, &node.settings.features, node.clock)?,
            backlogs: Backlogs::default(),
            metering: Metering::default(),
            turns: Turns::default(),
            calls: Calls::default(),
            deferred: DeferredMessages::restore(node, volume, saved.progress).await,
            lookups: Semaphore::new(LOOKUPS_AT_ONCE),
            losses: Losses::new(volume, saved.ledger),
            retention: Retention::new(node, volume).await?,
            settings,
        });
        control.restore_offsets(saved.offsets).await;
        // Made now, while there is room, these files can be saved again on a full disk.
        for outcome in [
            control.save_offsets().await,
            control.deferred.save(&control.losses).await,
        ] {
            if let Err(error) = outcome {
                tracing::warn!("{error}");
            }
        }
        if !report.missing.is_empty() {
            control
                .record_unread(&report.missing, Reason::Missing, None)
                .await?;
        }
        node.housekeeping
            .on_segment_manager(ullage_engine::SegmentManager::tick)
            .await;

        control.check_space().await?;

        let picker = Arc::clone(node);
        control
            .deferred
            .start(async move |group| {
                let pick = async move |control: Rc<Self>| {
                    let mut producers = control.clients.producers.borrow_mut();
                    Ok(producers.pick(&group).map(|it| Arc::clone(&it.peer)))
                };
                call(&picker, pick).await.ok()?
            })
            .await;
        let saver = Rc::clone(&control);
        spawn_local(async move {
            let save = async || saver.deferred.save(&saver.losses).await;
            keep_saving(
                deferred::SAVE_INTERVAL,
                "the progress of delayed messages",
                save,
            )
            .await;
        });
        let it = Rc::clone(&control);
        spawn_local(async move { it.deferred.keep_collecting_losses(&it.losses).await });
        spawn_local(Rc::clone(&control).watch_disk());
        spawn_local(Rc::clone(&control).keep_retiring());
        spawn_local(Rc::clone(&control).run_errands(inbox));
        let saver = Rc::clone(&control);
        spawn_local(async move {
            keep_saving(
                saver.node.settings.offset_save_interval,
                "consumer offsets",
                async || saver.save_offsets().await,
            )
            .await;
        });
        let saver = Rc::clone(&control);
        spawn_local(async move { saver.metadata.keep_checkpointing().await });
        spawn_local(Rc::clone(&control).serve_members());
        spawn_local(Rc::clone(&control).keep_sampling());
        spawn_local(Rc::clone(&control).keep_metering());
        spawn_local(Rc::clone(&control).sweep());
        Ok(control)
    }

    pub(super) fn answer(&self, ticket: &Ticket, outcome: Result<Answer, Refused>) {
        if let Err(refused) = &outcome {
            self.node.note_refusal(ticket, refused);
        }
        if !ticket.one_way {
            let mut frame = Vec::new();
            outcome
                .unwrap_or_else(Answer::from)
                .write(ticket, &mut frame);
            self.node.write_to(&ticket.peer, frame);
        }
    }

    async fn run_errands(self: Rc<Self>, mut inbox: mpsc::UnboundedReceiver<Errand>) {
        while let Some(errand) = inbox.recv().await {
            spawn_local(Rc::clone(&self).run_errand(errand));
        }
    }

    async fn run_errand(self: Rc<Self>, errand: Errand) {
        match errand {
            Errand::Request(request, ticket, _hold) => {
                let has_long_answer = requests::has_long_answer(request.header.code);
                let _turn = if has_long_answer {
                    Some(ticket.peer.turn.lock().await)
                } else {
                    None
                };
                let outcome =
                    match has_long_answer && (ticket.peer.is_behind() || ticket.peer.is_closed()) {
                        true => Err(Refused::failed(
                            "this connection is not reading its answers",
                        )),
                        false => self.handle(&request, &ticket.peer).await,
                    };
                self.answer(&ticket, outcome);
            }
            Errand::Call(call) => call(self).await,
            Errand::Lost(losses) => self.losses.record(losses),
            Errand::Wrote(bytes, time) => {
                let mut recent = self.recent.borrow_mut();
                recent.note_written(bytes, time);
                self.node.set_recent_after(recent.boundary());
            }
            Errand::Answered {
                peer,
                opaque,
                reply,
                ..
            } => self.calls.answered(peer, opaque, reply),
            Errand::Closed(peer) => self.clients.disconnect(peer.id),
        }
    }

    async fn sweep(self: Rc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let now = self.node.clock.steady();
            self.clients.expire();
            self.newcomers.borrow_mut().expire(now);
        }
    }
}

async fn keep_saving(interval: Duration, what: &str, save: impl AsyncFn() -> Result<(), Refused>) {
    let (mut was_failing, mut took) = (false, Duration::ZERO);
    loop {
        // A file that has grown large is saved less often, so that it does not take the disk over.
        tokio::time::sleep(interval.max((took * 10).min(MAX_SAVE_PAUSE))).await;
        let began = tokio::time::Instant::now();
        let failure = save().await.err();
        took = began.elapsed();
        if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
            tracing::error!("cannot save {what}: {error}; this will be tried again");
        }
        was_failing = failure.is_some();
    }
}
