//! Applies files again: the access rules and certificates when they change, and the settings on SIGHUP.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

use crate::audit::Requester;
use crate::config::{Differences, InForce, Loaded, read_bounded};
use crate::process::spawn;

const INTERVAL: Duration = Duration::from_millis(500);

/// Contents are compared, and not times, so that any way of replacing a file is noticed.
#[derive(Clone, PartialEq)]
pub(super) struct Snapshot(Vec<(PathBuf, Option<Vec<u8>>)>);

impl Snapshot {
    /// To be taken before the files are first read, so that no change falls between the two.
    pub(super) fn take(paths: Vec<PathBuf>) -> Self {
        Self(
            paths
                .into_iter()
                .map(|path| (path.clone(), read_bounded(&path).ok()))
                .collect(),
        )
    }
}

/// Calls `reload`, on a thread of its own, whenever the files differ from those that were `tried`.
pub(super) fn watch(
    what: &'static str,
    mut tried: Snapshot,
    paths: impl Fn() -> Vec<PathBuf> + Send + 'static,
    reload: impl Fn() -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<()> {
    let mut last = tried.clone();
    let look = move || loop {
        std::thread::sleep(INTERVAL);
        let now = Snapshot::take(paths());
        // Half a file could be valid, and lack a denial. So a change has to stand still first.
        if now != tried && now == last {
            match reload() {
                Ok(()) => tracing::info!("reloaded {what}"),
                Err(error) => tracing::error!("keeping {what} as they were: {error:#}"),
            }
            tried = now.clone();
        }
        last = now;
    };
    spawn::<()>("ullage-reload", look).map(drop)
}

/// From the moment that this is made, SIGHUP no longer ends the process.
pub(crate) struct Hangups(Runtime, Signal);

impl Hangups {
    pub(crate) fn catch() -> anyhow::Result<Self> {
        let runtime = Builder::new_current_thread().enable_io().build()?;
        let hangups = runtime.block_on(async { signal(SignalKind::hangup()) });
        Ok(Self(runtime, hangups.context("cannot catch SIGHUP")?))
    }

    /// Calls `read` on a thread of its own for each SIGHUP, also for one that has come already.
    /// Returns the settings that it `started` with, with the live keys as they were last read.
    pub(crate) fn handle(
        self,
        file: Option<PathBuf>,
        started: &InForce,
        read: impl Fn() -> anyhow::Result<InForce> + Send + 'static,
    ) -> anyhow::Result<watch::Receiver<InForce>> {
        let (Self(runtime, mut hangups), (publish, written)) =
            (self, watch::channel(started.clone()));
        let reload = move || {
            // A pipe would now read as empty, and so as all the defaults.
            if let Some(file) = &file {
                ensure!(file.is_file(), "{file:?} is missing, or is no regular file");
            }
            let (new, mut differences) = (read()?, Differences::default());
            publish.send_if_modified(|running| {
                differences = running.adopt_live_keys(&new);
                !differences.live.is_empty()
            });
            Ok(differences)
        };
        spawn("ullage-sighup", move || {
            while runtime.block_on(hangups.recv()).is_some() {
                match reload() {
                    Ok(differences) => report(&differences),
                    Err(error) => {
                        tracing::error!("SIGHUP: keeping the settings as they were: {error:#}")
                    }
                }
            }
        })?;
        Ok(written)
    }
}

pub(crate) fn log_warnings<S>(Loaded { settings, warnings }: Loaded<S>) -> S {
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    settings
}

fn report(Differences { live, need_restart }: &Differences) {
    for (key, values) in live {
        let [old, new] = (values.each_ref())
            .map(|it| it.as_ref().map_or("unset".into(), |it| format!("{it:?}")));
        Requester::sighup().has(format_args!(
            "changed the setting {key} from {old} to {new}"
        ));
    }
    if !need_restart.is_empty() {
        let keys = need_restart.join(", ");
        tracing::warn!("SIGHUP: only a restart applies the change of {keys}");
    }
    tracing::info!("SIGHUP: reloaded the settings, and changed {}", live.len());
}
