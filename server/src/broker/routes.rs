//! Says when this broker's routes have changed, and learns when the outside name servers have them.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

/// A name server that takes longer is not waited for again until it has caught up.
const TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct Routes {
    wanted: watch::Sender<Announcement>,
    /// Each name server has this edition, or `None` if it is not to be waited for.
    reached: watch::Sender<Vec<Option<u64>>>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Announcement {
    /// This counts the announcements. Nothing is registered before the first.
    pub(crate) edition: u64,
    pub(crate) is_leaving: bool,
}

impl Routes {
    pub(crate) fn new(name_servers: usize) -> Self {
        Self {
            wanted: watch::Sender::default(),
            reached: watch::Sender::new(vec![Some(0); name_servers]),
        }
    }

    /// Waits a moment for the name servers that are well, since a client that finds no route asks
    /// again only after 30 seconds.
    pub(crate) async fn announce(&self) {
        self.wanted.send_modify(|wanted| wanted.edition += 1);
        let edition = self.wanted.borrow().edition;
        let is_behind = |reached: &Option<u64>| reached.is_some_and(|reached| reached < edition);
        let mut reached = self.reached.subscribe();
        let _ = timeout(TIMEOUT, reached.wait_for(|all| !all.iter().any(is_behind))).await;
        self.reached.send_modify(|all| {
            all.iter_mut()
                .filter(|reached| is_behind(reached))
                .for_each(|reached| *reached = None);
        });
    }

    /// A name server that misses this notices the closed connection.
    pub(crate) async fn leave(&self) {
        self.begin_leaving();
        self.announce().await;
    }

    pub(crate) fn begin_leaving(&self) {
        self.wanted.send_modify(|wanted| wanted.is_leaving = true);
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Announcement> {
        self.wanted.subscribe()
    }

    pub(crate) fn report(&self, name_server: usize, edition: Option<u64>) {
        self.reached.send_modify(|all| all[name_server] = edition);
    }
}
