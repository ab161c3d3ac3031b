//! Runs a [`Service`] on one thread, with a listener and connections of its own.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use anyhow::Context;
use tokio::net::TcpSocket;
use tokio::sync::oneshot;
use tokio::task::{LocalSet, spawn_local};

use super::connection::{self, FrameRoom};
use super::entrance::Port;
use super::listener::{Capacity, Listener};
use super::service::Service;
use crate::process::spawn;

/// A server on a thread of its own. Dropping this stops it.
pub(crate) struct ServerThread(Option<(oneshot::Sender<()>, JoinHandle<anyhow::Result<()>>)>);

/// The server's end of a [`ServerThread`].
pub(crate) struct Lifetime {
    ready: mpsc::Sender<()>,
    stopped: oneshot::Receiver<()>,
}

impl ServerThread {
    /// Returns once `serve` waits on its [`Lifetime`], or has failed.
    pub(crate) fn start(
        name: &'static str,
        serve: impl AsyncFnOnce(Lifetime) -> anyhow::Result<()> + Send + 'static,
    ) -> anyhow::Result<Self> {
        let ((ready, is_ready), (stop, stopped)) = (mpsc::channel(), oneshot::channel());
        let thread = spawn(name, move || {
            block_on(name, serve(Lifetime { ready, stopped }))
        })?;
        match is_ready.recv() {
            Ok(()) => Ok(Self(Some((stop, thread)))),
            Err(_) => (thread.join().expect("a panic aborts the process")).map(|()| Self(None)),
        }
    }
}

impl Drop for ServerThread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Lifetime {
    /// Reports that the server is ready, and waits until it is to stop.
    pub(crate) async fn wait(self) {
        let _ = self.ready.send(());
        let _ = self.stopped.await;
    }
}

/// Runs `serve` and its tasks on this thread. A save that is under way at the end is finished.
pub(crate) fn block_on(
    name: &str,
    serve: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name(name)
        .build()
        .with_context(|| format!("cannot start the runtime of {name}"))?;
    LocalSet::new().block_on(&runtime, serve)
}

/// Begins to accept connections, and goes on until [`block_on`] returns.
pub(crate) fn listen(
    server: Rc<impl Service>,
    sockets: Vec<(TcpSocket, Port)>,
    capacity: Capacity,
) -> anyhow::Result<()> {
    let (room, next_id) = (Rc::new(FrameRoom::default()), Rc::new(Cell::new(0)));
    for (socket, port) in sockets {
        let mut listener = Listener::new(socket, capacity.clone())?;
        let (server, room, next_id) = (Rc::clone(&server), Rc::clone(&room), Rc::clone(&next_id));
        let connections = Arc::clone(&capacity.connections);
        spawn_local(async move {
            loop {
                let new = listener.accept().await;
                let id = next_id.replace(next_id.get() + 1);
                let (server, room) = (Rc::clone(&server), Rc::clone(&room));
                let connections = Arc::clone(&connections);
                spawn_local(async move {
                    connection::serve(&*server, &room, id, (new, port)).await;
                    connections.fetch_sub(1, Relaxed);
                });
            }
        });
    }
    Ok(())
}
