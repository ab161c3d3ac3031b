//! Which handler answers which request, and the handlers for clients and tools.

use std::collections::BTreeSet;

use serde::Serialize;
use ullage_protocol::body::{BrokerData, ClusterInfo, TopicList, TopicRoute};
use ullage_protocol::json;
use ullage_protocol::request::*;

use super::routes::routed_perm;
use super::server::{LocalBroker, NameServer, ORDER_NAMESPACE};
use crate::config::{parse_changes, to_properties};
use crate::error::{ErrorKind, RequestError, quote};
use crate::serving::answer::Answer;
use crate::serving::entrance::Side;
use crate::serving::guards::Guards;
use crate::serving::service::{Outcome, Request, Service};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct OrderedRoute {
    #[serde(flatten)]
    route: TopicRoute,
    #[serde(skip_serializing_if = "Option::is_none")]
    order_topic_conf: Option<String>,
}

impl Service for NameServer {
    fn guards(&self) -> &Guards {
        &self.guards
    }

    fn disconnect(&self, connection: u64) {
        self.routes.borrow_mut().disconnect(connection, self.now());
    }

    async fn handle(&self, request: &Request<'_>) -> Outcome {
        let (fields, done) = (&request.header.fields, Answer::success());
        match request.header.code {
            GET_ROUTEINFO_BY_TOPIC => self.route(fields.text("topic")?, request.side).await,
            GET_BROKER_CLUSTER_INFO => Ok(self.cluster(request.side)),
            GET_ALL_TOPIC_LIST_FROM_NAMESERVER => Ok(self.topic_list(None)),
            GET_TOPICS_BY_CLUSTER => Ok(self.topic_list(Some(fields.text("cluster")?))),
            GET_SYSTEM_TOPIC_LIST_FROM_NS => Ok(self.system_topic_list()),
            DELETE_TOPIC_IN_NAMESRV => self.delete_route(request),
            WIPE_WRITE_PERM_OF_BROKER => {
                Ok(done.field("wipeTopicCount", self.drain(request, true)?))
            }
            ADD_WRITE_PERM_OF_BROKER => {
                Ok(done.field("addTopicCount", self.drain(request, false)?))
            }

            REGISTER_BROKER => self.register_broker(request).await,
            UNREGISTER_BROKER => self.unregister_broker(request),
            QUERY_DATA_VERSION => self.compare_versions(fields, json::from_slice(request.body)?),
            BROKER_HEARTBEAT => self.hear_broker(fields).map(|_| done),

            PUT_KV_CONFIG => self.set_value(request, Some(fields.text("value")?)).await,
            DELETE_KV_CONFIG => self.set_value(request, None).await,
            GET_KV_CONFIG => {
                let (namespace, key) = (fields.text("namespace")?, fields.text("key")?);
                Ok(done.field("value", self.key_values.get(namespace, key)?))
            }
            GET_KVLIST_BY_NAMESPACE => self.list_values(fields.text("namespace")?),
            GET_NAMESRV_CONFIG => Ok(Answer::body(
                to_properties(&self.settings_in_force()).into(),
            )),
            UPDATE_NAMESRV_CONFIG => {
                let asked = parse_changes(request.body).map_err(RequestError::invalid)?;
                let by = self.requester(request);
                self.update_settings(&asked, &by).await.map(|()| done)
            }
            ULLAGE_LIST_CONTROLLERS => Ok(Answer::json(&self.controllers)),
            code => Err(RequestError::new(
                ErrorKind::Unsupported,
                format!("Ullage's name server does not support request {code}"),
            )),
        }
    }
}

impl NameServer {
    /// A client that is given a route without a master may not ask again for 30 seconds. The wait
    /// counts from the master's loss, so queries behind this one do not each wait anew.
    async fn wait_for_election(&self, topic: &str) {
        let vacancy = || self.routes.borrow().vacant_until(topic, self.now());
        let Some(end) = vacancy() else { return };
        let elected = async {
            while vacancy().is_some() {
                self.master_registered.notified().await;
            }
        };
        let _ = tokio::time::timeout(end.saturating_sub(self.now()), elected).await;
    }

    async fn route(&self, topic: &str, side: Side) -> Outcome {
        let mut route = self.find_route(topic).await?;
        (route.broker_datas.iter_mut()).for_each(|broker| self.address_for(side, broker));
        let order = || self.key_values.get(ORDER_NAMESPACE, topic).ok();
        Ok(Answer::json(&OrderedRoute {
            route,
            order_topic_conf: self.gives_order().then(order).flatten(),
        }))
    }

    pub(super) async fn find_route(&self, topic: &str) -> Result<TopicRoute, RequestError> {
        self.wait_for_election(topic).await;
        let local = self.local.as_ref().and_then(|local| {
            let mut queues = local.queues(topic)?;
            queues.perm = routed_perm(queues.perm, self.is_local_drained.get());
            Some((self.describe_local()?, queues))
        });
        let mut holders = Vec::from_iter(self.routes.borrow().holders(topic).chain(local));
        if holders.is_empty() {
            return Err(RequestError::no_topic(topic));
        }
        // Every name server then gives the same answer.
        holders.sort_by(|(a, _), (b, _)| a.broker_name.cmp(&b.broker_name));
        let (broker_datas, queue_datas) = holders.into_iter().unzip();
        Ok(TopicRoute {
            broker_datas,
            queue_datas,
            ..TopicRoute::default()
        })
    }

    fn cluster(&self, side: Side) -> Answer {
        let mut info = ClusterInfo::default();
        let local = self.describe_local();
        let routes = self.routes.borrow();
        let others = routes
            .brokers()
            .filter(|it| self.local_named(&it.broker_name).is_none());
        for mut broker in others.chain(local) {
            self.address_for(side, &mut broker);
            let BrokerData {
                cluster,
                broker_name,
                ..
            } = broker.clone();
            let names = info.cluster_addr_table.entry(cluster).or_default();
            names.push(broker_name.clone());
            info.broker_addr_table.insert(broker_name, broker);
        }
        Answer::json(&info)
    }

    fn topic_list(&self, cluster: Option<&str>) -> Answer {
        let routes = self.routes.borrow();
        let registered = routes.topics(cluster).into_iter().map(str::to_owned);
        let local = self.local_in(cluster).map(LocalBroker::topic_names);
        list(registered.chain(local.into_iter().flatten()))
    }

    /// Each broker has a topic of its own name, and one of its cluster's.
    fn system_topic_list(&self) -> Answer {
        let local = self.local.iter().flat_map(|it| it.system_topic_names());
        let routes = self.routes.borrow();
        let registered = routes.brokers().flat_map(|it| [it.cluster, it.broker_name]);
        list(registered.chain(local))
    }

    /// Tools delete a topic on its brokers, and then its route. The local broker's is gone by then.
    fn delete_route(&self, request: &Request<'_>) -> Outcome {
        let fields = &request.header.fields;
        let topic = fields.text("topic")?;
        let cluster = fields.get("clusterName").filter(|name| !name.is_empty());
        if self
            .local_in(cluster)
            .is_some_and(|local| local.queues(topic).is_some())
        {
            return Err(RequestError::failed(format!(
                "topic {topic} is still on the broker; delete it there first"
            )));
        }
        self.routes.borrow_mut().delete_topic(topic, cluster);
        let by = self.requester(request);
        by.has(format_args!("deleted the route of topic {}", quote(topic)));
        Ok(Answer::success())
    }

    /// Takes write permission out of a broker's routes, or stops doing so. Returns their number.
    fn drain(&self, request: &Request<'_>, is_drained: bool) -> Result<usize, RequestError> {
        let name = request.header.fields.text("brokerName")?;
        let count = match self.local_named(name) {
            Some(local) => {
                self.is_local_drained.set(is_drained);
                local.topic_names().len()
            }
            None => self.routes.borrow_mut().set_drained(name, is_drained),
        };
        if count > 0 {
            let verb = if is_drained { "leave out" } else { "include" };
            self.requester(request).has(format_args!(
                "made producers' routes {verb} broker {}",
                quote(name)
            ));
        }
        Ok(count)
    }

    async fn set_value(&self, request: &Request<'_>, value: Option<&str>) -> Outcome {
        let fields = &request.header.fields;
        let (namespace, key) = (fields.text("namespace")?, fields.text("key")?);
        let old = self.key_values.set(namespace, key, value).await?;
        if old.as_deref() != value {
            let [old, new] = [old.as_deref(), value].map(|it| it.map_or("unset".to_owned(), quote));
            let (key, namespace) = (quote(key), quote(namespace));
            self.requester(request).has(format_args!(
                "changed the key {key} of namespace {namespace} from {old} to {new}"
            ));
        }
        Ok(Answer::success())
    }

    fn local_in(&self, cluster: Option<&str>) -> Option<&dyn LocalBroker> {
        let local = self.local.as_deref();
        local.filter(|local| cluster.is_none_or(|name| name == local.describe().cluster))
    }
}

fn list(topics: impl Iterator<Item = String>) -> Answer {
    Answer::json(&TopicList {
        topic_list: BTreeSet::from_iter(topics).into_iter().collect(),
    })
}
