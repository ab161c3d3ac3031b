//! What a server asks of its process: threads, descriptors, and a word to the service manager.

use std::thread::{self, JoinHandle};

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> anyhow::Result<JoinHandle<T>> {
    let thread = thread::Builder::new().name(name.to_owned()).spawn(run);
    thread.with_context(|| format!("cannot start the thread {name}; raise the limit of tasks"))
}

/// Runs work that blocks on the pool of the caller's runtime.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .expect("a panic aborts the process")
}

/// Does nothing unless a unit with `Type=notify` started this process.
pub(crate) fn tell_systemd(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot reach the service manager through NOTIFY_SOCKET: {error}");
    }
}

/// Each connection takes a descriptor, and the usual soft limit is 1024.
pub(crate) fn raise_open_files_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::warn!("cannot raise the limit of open files: {error}");
    }
}
