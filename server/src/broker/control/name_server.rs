//! The embedded name server. Its routes are the broker's topics, so it is never out of date.

use std::collections::BTreeMap;

use ullage_protocol::body::{BrokerData, ClusterInfo, MASTER_ID, QueueData, TopicList, TopicRoute};

use super::Control;
use super::requests::Outcome;
use crate::broker::peer::Answer;
use crate::broker::refused::Refused;

impl Control {
    pub(super) fn route(&self, topic: &str) -> Outcome {
        let (_, config) = self.node.topic(topic)?;
        let queues = QueueData {
            broker_name: self.node.settings.broker_name.clone(),
            read_queue_nums: config.read_queue_nums,
            write_queue_nums: config.write_queue_nums,
            perm: config.perm,
            topic_sys_flag: config.topic_sys_flag,
        };
        Ok(Answer::json(&TopicRoute {
            broker_datas: vec![self.broker_data()],
            queue_datas: vec![queues],
            filter_server_table: BTreeMap::new(),
        }))
    }

    pub(super) fn cluster(&self) -> Answer {
        let broker = self.broker_data();
        Answer::json(&ClusterInfo {
            cluster_addr_table: [(broker.cluster.clone(), vec![broker.broker_name.clone()])].into(),
            broker_addr_table: [(broker.broker_name.clone(), broker)].into(),
        })
    }

    pub(super) fn topic_list(&self, wanted: impl Fn(&str) -> bool) -> Answer {
        let topics = self.node.topics.load();
        let mut topic_list: Vec<String> = topics
            .keys()
            .filter(|name| wanted(name))
            .map(|name| name.to_string())
            .collect();
        topic_list.sort();
        Answer::json(&TopicList { topic_list })
    }

    /// Tools delete a topic on the broker and then its route, which by then is gone.
    pub(super) fn confirm_no_route(&self, topic: &str) -> Outcome {
        match self.node.topic(topic) {
            Ok(_) => Err(Refused::failed(format!(
                "topic {topic} is still on the broker; delete it there first"
            ))),
            Err(_) => Ok(Answer::success()),
        }
    }

    fn broker_data(&self) -> BrokerData {
        BrokerData {
            cluster: self.node.settings.cluster_name.clone(),
            broker_name: self.node.settings.broker_name.clone(),
            broker_addrs: [(MASTER_ID, self.node.advertised_address())].into(),
        }
    }
}
