//! Whether sends can be taken. Retention closes the gate when the disk has no room.

use std::fmt::Display;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwapOption;
use ullage_engine::replication::Feed;
use ullage_engine::retention::Obstacle;

use crate::error::RequestError;

#[derive(Default)]
pub(crate) struct SendGate {
    /// While this is set, producers get it for an answer.
    pub(crate) closed: ArcSwapOption<RequestError>,
    /// This is why the last round of retention deleted less than the limits ask for.
    pub(crate) obstacle: ArcSwapOption<Obstacle>,
    /// The allocator's last request found no room.
    pub(crate) is_starved: AtomicBool,
    /// The engine refuses sends by itself while this lacks replicas.
    pub(crate) feed: Feed,
}

impl SendGate {
    /// Returns why sends are refused, if they are.
    pub(crate) fn refusal(&self) -> Option<String> {
        const STARVED: &str = "the file system last refused to let the log grow, although it has room; raise the quota";
        match &*self.closed.load() {
            Some(error) => Some(error.message.clone()),
            None => self.is_starved.load(Relaxed).then(|| STARVED.to_owned()),
        }
        .or_else(|| self.feed.shortage().map(|it| it.to_string()))
    }

    /// Adds to a lack of room how it will end.
    pub(crate) fn with_cure(&self, cause: impl Display) -> String {
        match &*self.obstacle.load() {
            Some(obstacle) => format!("{cause}; {obstacle}"),
            None => format!(
                "{cause}; sends resume once space is freed, and `ullage retention status` says who holds it"
            ),
        }
    }
}
