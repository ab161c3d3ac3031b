//! Routes and topics.

use super::{ClientError, Connection, Request, Response};
use crate::body::{ClusterInfo, TopicConfig, TopicList, TopicRoute};
use crate::request;

/// The topic from which brokers create others.
pub(super) const DEFAULT_TOPIC: &str = "TBW102";

impl Request {
    /// Creates a topic on a broker, or gives it these settings. Its attributes are left alone.
    pub fn set_topic(config: &TopicConfig) -> Self {
        Self::new(request::UPDATE_AND_CREATE_TOPIC)
            .field("topic", &config.topic_name)
            .field("defaultTopic", DEFAULT_TOPIC)
            .field("readQueueNums", config.read_queue_nums)
            .field("writeQueueNums", config.write_queue_nums)
            .field("perm", config.perm)
            .field("topicFilterType", &config.topic_filter_type)
            .field("topicSysFlag", config.topic_sys_flag)
            .field("order", config.order)
    }
}

impl Connection {
    /// Asks a name server where a topic's queues are.
    pub async fn route(&self, topic: &str) -> Result<TopicRoute, ClientError> {
        let request = Request::new(request::GET_ROUTEINFO_BY_TOPIC).field("topic", topic);
        self.ask(request).await?.json()
    }

    /// Asks a name server for its brokers.
    pub async fn cluster(&self) -> Result<ClusterInfo, ClientError> {
        let request = Request::new(request::GET_BROKER_CLUSTER_INFO);
        self.ask(request).await?.json()
    }

    /// Asks a name server for the names of all topics, and sorts them.
    pub async fn topics(&self) -> Result<Vec<String>, ClientError> {
        let request = Request::new(request::GET_ALL_TOPIC_LIST_FROM_NAMESERVER);
        let TopicList { mut topic_list } = self.ask(request).await?.json()?;
        topic_list.sort_unstable();
        Ok(topic_list)
    }

    /// Has a name server forget a topic, after [`delete_topic`](Self::delete_topic).
    pub async fn delete_route(&self, topic: &str) -> Result<(), ClientError> {
        let request = Request::new(request::DELETE_TOPIC_IN_NAMESRV).field("topic", topic);
        self.ask(request).await.map(drop)
    }

    /// Has a broker create a readable and writable topic, or make an existing one so.
    pub async fn create_topic(&self, topic: &str, queue_count: u32) -> Result<(), ClientError> {
        let request = Request::set_topic(&TopicConfig::new(topic, queue_count));
        self.ask(request).await.map(drop)
    }

    /// Has a broker delete a topic.
    pub async fn delete_topic(&self, topic: &str) -> Result<(), ClientError> {
        let request = Request::new(request::DELETE_TOPIC_IN_BROKER).field("topic", topic);
        self.ask(request).await.map(drop)
    }

    /// Makes a request that must succeed.
    pub async fn ask(&self, request: Request) -> Result<Response, ClientError> {
        self.call(request).await?.success()
    }
}
