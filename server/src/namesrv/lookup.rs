//! How a broker learns where else a topic has queues: from its own name server, and from the others.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join_all, select_ok};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio::time::timeout;
use ullage_protocol::body::TopicRoute;
use ullage_protocol::client::ClientError;
use ullage_protocol::response::TOPIC_NOT_EXIST;

use super::server::NameServer;
use crate::config::Settings;
use crate::dial::Dialer;
use crate::error::{ErrorKind, RequestError, quote};
use crate::process::spawn;
use crate::serving::thread::block_on;

const THREAD: &str = "ullage-routes";
/// So many queries may wait for one name server. Further ones are refused.
const MAX_QUERIES: usize = 4096;
/// A name server holds a query for two seconds during an election, and clients give up after three.
const TIMEOUT: Duration = Duration::from_millis(2500);

type Outcome = Result<TopicRoute, RequestError>;
type Query = (String, oneshot::Sender<Outcome>);

/// Any thread may use this.
#[derive(Clone)]
pub(crate) struct RouteLookup {
    embedded: Option<mpsc::Sender<Query>>,
    outside: Vec<mpsc::Sender<Query>>,
}

/// The embedded name server's end of a [`RouteLookup`].
pub(crate) struct Queries(mpsc::Receiver<Query>);

impl RouteLookup {
    /// The outside name servers get a thread, so that a name that does not resolve holds up nothing
    /// else. It ends with the last copy of the look-up.
    pub(crate) fn start(settings: &Settings) -> anyhow::Result<(Self, Queries)> {
        let (embedded, queries) = mpsc::channel(MAX_QUERIES);
        let each = settings.name_servers.outside.iter().map(|address| {
            let (sender, queries) = mpsc::channel(MAX_QUERIES);
            (sender, (address.clone(), queries))
        });
        let (outside, servers): (Vec<_>, Vec<_>) = each.unzip();
        if !servers.is_empty() {
            let dialer = Dialer::new(&settings.security.outbound)?;
            spawn(THREAD, move || {
                let each = servers.into_iter();
                let tasks = each.map(|(address, queries)| pass_on(&dialer, address, queries));
                let outcome = block_on(THREAD, async {
                    join_all(tasks).await;
                    Ok(())
                });
                outcome.inspect_err(|error| tracing::error!("{error:#}"))
            })?;
        }
        let embedded = settings.name_servers.runs_embedded.then_some(embedded);
        Ok((Self { embedded, outside }, Queries(queries)))
    }

    /// Lists the brokers that the embedded name server knows, and those of the first outside one
    /// that has the topic.
    pub(crate) async fn route(&self, topic: &str) -> Outcome {
        let outside = async {
            let each = self.outside.iter().map(|it| Box::pin(ask(it, topic)));
            select_ok(each).await.map(|(route, _)| route)
        };
        match &self.embedded {
            None if self.outside.is_empty() => Err(RequestError::no_topic(topic)),
            None => outside.await,
            Some(embedded) if self.outside.is_empty() => ask(embedded, topic).await,
            Some(embedded) => match tokio::join!(ask(embedded, topic), outside) {
                (Ok(own), Ok(other)) => Ok(union(own, other)),
                (own, other) => other.or(own),
            },
        }
    }
}

impl Queries {
    pub(super) async fn answer(mut self, server: Rc<NameServer>) {
        while let Some((topic, reply)) = self.0.recv().await {
            let server = Rc::clone(&server);
            spawn_local(async move { reply.send(server.find_route(&topic).await) });
        }
    }
}

async fn ask(server: &mpsc::Sender<Query>, topic: &str) -> Outcome {
    let silence = || {
        RequestError::unavailable(format!(
            "no name server tells this broker where topic {} is; check its namesrvAddr",
            quote(topic)
        ))
    };
    let (reply, answer) = oneshot::channel();
    let sent = server.try_send((topic.to_owned(), reply));
    sent.map_err(|_| RequestError::new(ErrorKind::Busy, "too many routes are asked for at once"))?;
    match timeout(TIMEOUT, answer).await {
        Ok(Ok(outcome)) => outcome,
        _ => Err(silence()),
    }
}

/// Connects when there is a query. One that is dropped counts as unanswered.
async fn pass_on(dialer: &Dialer, address: String, mut queries: mpsc::Receiver<Query>) {
    while let Some(mut query) = queries.recv().await {
        let Ok(connection) = dialer.connect(&address).await.map(Rc::new) else {
            while queries.try_recv().is_ok() {}
            continue;
        };
        let (lost, mut is_lost) = mpsc::channel(1);
        loop {
            let (caller, lost, (topic, reply)) = (Rc::clone(&connection), lost.clone(), query);
            spawn_local(async move {
                match caller.route(&topic).await {
                    Ok(route) => drop(reply.send(Ok(route))),
                    Err(error) if error.code() == Some(TOPIC_NOT_EXIST) => {
                        drop(reply.send(Err(RequestError::no_topic(&topic))));
                    }
                    Err(error @ ClientError::Refused { .. }) => {
                        let error = RequestError::unavailable(format!("a name server has {error}"));
                        drop(reply.send(Err(error)));
                    }
                    Err(_) => drop(lost.try_send(())),
                }
            });
            query = tokio::select! {
                biased;
                _ = is_lost.recv() => break,
                None = connection.next_request() => break,
                next = queries.recv() => match next {
                    Some(next) => next,
                    None => return,
                },
            };
        }
    }
}

fn union(mut route: TopicRoute, other: TopicRoute) -> TopicRoute {
    route.broker_datas.extend(other.broker_datas);
    route
        .broker_datas
        .sort_by(|a, b| a.broker_name.cmp(&b.broker_name));
    route
        .broker_datas
        .dedup_by(|a, b| a.broker_name == b.broker_name);
    route.queue_datas.extend(other.queue_datas);
    route
        .queue_datas
        .sort_by(|a, b| a.broker_name.cmp(&b.broker_name));
    route
        .queue_datas
        .dedup_by(|a, b| a.broker_name == b.broker_name);
    route
}
