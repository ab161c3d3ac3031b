//! Turns `host:port` into addresses, anew for each connection, since names come late and change.
//!
//! The C library's look-up blocks and cannot be cancelled. So it runs on a thread of its own, which
//! no pool and no stop waits for, and all who want one name share one look-up.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::process::spawn;

/// An answer or a failure holds for so long, so that quick retries do not hammer DNS.
const LIFETIME: Duration = Duration::from_secs(1);
/// After this, the last addresses serve while a look-up goes on. Slow DNS must not hold a failover up.
const PATIENCE: Duration = Duration::from_millis(100);
/// A full table forgets the names that are not being looked up.
const MAX_NAMES: usize = 4096;
/// A further look-up fails.
const MAX_THREADS: usize = 256;

static RESOLVER: Resolver = Resolver::new(|address| address.to_socket_addrs().map(Vec::from_iter));

struct Resolver {
    look_up: fn(&str) -> io::Result<Vec<SocketAddr>>,
    names: Mutex<BTreeMap<String, watch::Sender<Name>>>,
}

#[derive(Default)]
struct Name {
    last: Option<(Instant, Result<Vec<SocketAddr>, String>)>,
    is_looked_up: bool,
}

pub(crate) async fn connect(address: &str) -> io::Result<TcpStream> {
    TcpStream::connect(&*resolve(address).await?).await
}

pub(crate) async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    match address.parse() {
        Ok(literal) => Ok(vec![literal]),
        Err(_) => RESOLVER.resolve(address, Instant::now()).await,
    }
}

impl Resolver {
    const fn new(look_up: fn(&str) -> io::Result<Vec<SocketAddr>>) -> Self {
        Self {
            look_up,
            names: Mutex::new(BTreeMap::new()),
        }
    }

    async fn resolve(&self, address: &str, now: Instant) -> io::Result<Vec<SocketAddr>> {
        let mut name = self.refresh(address, now)?;
        let is_known = matches!(name.borrow().last, Some((_, Ok(_))));
        let answered = async { drop(name.wait_for(|it| !it.is_looked_up).await) };
        match is_known {
            true => drop(timeout(PATIENCE, answered).await),
            false => answered.await,
        }
        let (_, outcome) = name.borrow().last.clone().expect("it was waited for");
        outcome.map_err(|cause| io::Error::other(format!("its name does not resolve: {cause}")))
    }

    /// Begins a look-up, unless one is under way or has just ended.
    fn refresh(&self, address: &str, now: Instant) -> io::Result<watch::Receiver<Name>> {
        let mut names = self.names.lock().expect("a panic aborts the process");
        let is_busy = |name: &watch::Sender<Name>| name.borrow().is_looked_up;
        let is_fresh = |name: &watch::Sender<Name>| {
            (name.borrow().last.as_ref()).is_some_and(|(at, _)| now < *at + LIFETIME)
        };
        if let Some(name) = names.get(address).filter(|it| is_busy(it) || is_fresh(it)) {
            return Ok(name.subscribe());
        }
        if names.values().filter(|it| is_busy(it)).count() >= MAX_THREADS {
            let cause = format!("{MAX_THREADS} other names wait for DNS; check /etc/resolv.conf");
            return Err(io::Error::other(cause));
        }
        if names.len() >= MAX_NAMES {
            names.retain(|_, it| is_busy(it));
        }
        let name = names.entry(address.to_owned()).or_default();
        name.send_modify(|it| it.is_looked_up = true);
        let finish = |name: &watch::Sender<Name>, outcome| {
            name.send_replace(Name {
                last: Some((Instant::now(), outcome)),
                is_looked_up: false,
            });
        };
        let (look_up, address, own) = (self.look_up, address.to_owned(), name.clone());
        let work = move || finish(&own, look_up(&address).map_err(|it| it.to_string()));
        if let Err(error) = spawn("ullage-resolve", work) {
            finish(name, Err(format!("{error:#}")));
        }
        Ok(name.subscribe())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use crossbeam_channel::{Receiver, Sender, unbounded};
    use futures_util::future::join_all;

    use super::*;

    type Answer = io::Result<Vec<SocketAddr>>;

    /// Each look-up hangs until it can take an answer from here.
    static DNS: LazyLock<(Sender<Answer>, Receiver<Answer>)> = LazyLock::new(unbounded);

    #[tokio::test]
    async fn callers_share_a_look_up_and_a_hanging_one_leaves_them_the_last_address() {
        let resolver = Resolver::new(|_| DNS.1.recv().unwrap());
        let at = |host: u8| vec![SocketAddr::from(([10, 0, 0, host], 9876))];
        let later = || resolver.resolve("mq:9876", Instant::now() + LIFETIME);

        DNS.0.send(Err(io::Error::other("not yet"))).unwrap();
        assert!(later().await.unwrap_err().to_string().contains("not yet"));

        let crowd = join_all((0..1000).map(|_| later()));
        let (answers, ()) = tokio::join!(biased; crowd, async { DNS.0.send(Ok(at(1))).unwrap() });
        assert!(answers.into_iter().all(|it| it.unwrap() == at(1)));

        assert_eq!(later().await.unwrap(), at(1));
        DNS.0.send(Ok(at(2))).unwrap();
        while later().await.unwrap() != at(2) {}
    }
}
