//! The embedded name server. This broker's routes are its topics, so they are never out of date.
//! Other brokers' come from their registrations.

mod key_values;
mod registrations;
mod routes;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use ullage_engine::Volume;
use ullage_protocol::Fields;
use ullage_protocol::body::{
    BrokerData, ClusterInfo, MASTER_ID, PERM_WRITE, QueueData, TopicList, TopicRoute,
};

pub(super) use key_values::KeyValueTable;

use super::Control;
use super::requests::Outcome;
use crate::broker::audit::Requester;
use crate::broker::peer::{Answer, Peer, Service};
use crate::broker::refused::{Refused, quote};
use key_values::KeyValues;
use routes::Routes;

pub(super) struct NameServer {
    routes: RefCell<Routes>,
    pub(super) key_values: KeyValues,
    /// Whether this broker's own routes are given out without write permission.
    is_drained: Cell<bool>,
}

impl NameServer {
    pub(super) fn new(volume: &Volume, saved: KeyValueTable) -> Self {
        Self {
            routes: RefCell::default(),
            key_values: KeyValues::new(volume, saved),
            is_drained: Cell::new(false),
        }
    }

    pub(super) fn disconnect(&self, peer: &Peer) {
        if peer.service == Service::NameServer {
            self.routes.borrow_mut().disconnect(peer.id);
        }
    }

    pub(super) fn expire(&self, now: Duration) {
        self.routes.borrow_mut().expire(now);
    }
}

impl Control {
    pub(super) fn route(&self, topic: &str) -> Outcome {
        let own = self.node.topics.load().get(topic).map(|config| {
            let queues = QueueData {
                broker_name: self.node.settings.broker_name.clone(),
                read_queue_nums: config.read_queue_nums,
                write_queue_nums: config.write_queue_nums,
                perm: routed_perm(
                    config.perm & self.node.perm_mask(),
                    self.name_server.is_drained.get(),
                ),
                topic_sys_flag: config.topic_sys_flag,
            };
            (self.broker_data(), queues)
        });
        let mut holders =
            Vec::from_iter(self.name_server.routes.borrow().holders(topic).chain(own));
        if holders.is_empty() {
            return Err(Refused::no_topic(topic));
        }
        // Every name server then gives the same answer.
        holders.sort_by(|(a, _), (b, _)| a.broker_name.cmp(&b.broker_name));
        let (broker_datas, queue_datas) = holders.into_iter().unzip();
        Ok(Answer::json(&TopicRoute {
            broker_datas,
            queue_datas,
            ..TopicRoute::default()
        }))
    }

    pub(super) fn cluster(&self) -> Answer {
        let mut info = ClusterInfo::default();
        for broker in self
            .name_server
            .routes
            .borrow()
            .brokers()
            .chain([self.broker_data()])
        {
            let names = info
                .cluster_addr_table
                .entry(broker.cluster.clone())
                .or_default();
            names.push(broker.broker_name.clone());
            info.broker_addr_table
                .insert(broker.broker_name.clone(), broker);
        }
        Answer::json(&info)
    }

    pub(super) fn topic_list(&self, cluster: Option<&str>) -> Answer {
        let (routes, own) = (self.name_server.routes.borrow(), self.node.topics.load());
        let mut topics = routes.topics(cluster);
        if self.is_in(cluster) {
            topics.extend(own.keys().map(|name| &**name));
        }
        Answer::json(&TopicList {
            topic_list: topics.into_iter().map(str::to_owned).collect(),
        })
    }

    /// Each broker has a topic of its own name, and one of its cluster's.
    pub(super) fn system_topic_list(&self) -> Answer {
        let (routes, own) = (self.name_server.routes.borrow(), self.node.topics.load());
        let own = own
            .keys()
            .filter(|name| self.is_built_in(name))
            .map(|name| name.to_string());
        let others = routes
            .brokers()
            .flat_map(|broker| [broker.cluster, broker.broker_name]);
        Answer::json(&TopicList {
            topic_list: BTreeSet::from_iter(own.chain(others)).into_iter().collect(),
        })
    }

    /// Tools delete a topic on its brokers, and then its route. This broker's is gone by then.
    pub(super) fn delete_route(&self, fields: &Fields<'_>, by: &Requester) -> Outcome {
        let topic = fields.text("topic")?;
        let cluster = fields.get("clusterName").filter(|name| !name.is_empty());
        if self.is_in(cluster) && self.node.topic(topic).is_ok() {
            return Err(Refused::failed(format!(
                "topic {topic} is still on the broker; delete it there first"
            )));
        }
        self.name_server
            .routes
            .borrow_mut()
            .delete_topic(topic, cluster);
        by.has(format_args!("deleted the route of topic {}", quote(topic)));
        Ok(Answer::success())
    }

    /// Takes write permission out of a broker's routes, or stops doing so. Returns their number.
    pub(super) fn drain(
        &self,
        fields: &Fields<'_>,
        is_drained: bool,
        by: &Requester,
    ) -> Result<usize, Refused> {
        let name = fields.text("brokerName")?;
        let count = if name == self.node.settings.broker_name {
            self.name_server.is_drained.set(is_drained);
            self.node.topics.load().len()
        } else {
            self.name_server
                .routes
                .borrow_mut()
                .set_drained(name, is_drained)
        };
        if count > 0 {
            let verb = if is_drained { "leave out" } else { "include" };
            by.has(format_args!(
                "made producers' routes {verb} broker {}",
                quote(name)
            ));
        }
        Ok(count)
    }

    fn is_in(&self, cluster: Option<&str>) -> bool {
        cluster.is_none_or(|cluster| cluster == self.node.settings.cluster_name)
    }

    fn broker_data(&self) -> BrokerData {
        BrokerData {
            cluster: self.node.settings.cluster_name.clone(),
            broker_name: self.node.settings.broker_name.clone(),
            broker_addrs: [(MASTER_ID, self.node.advertised_address())].into(),
        }
    }
}

fn routed_perm(perm: u32, is_drained: bool) -> u32 {
    if is_drained { perm & !PERM_WRITE } else { perm }
}
