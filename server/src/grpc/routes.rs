//! Tells a client where a topic's queues are. A broker that is alone gives the client's own endpoints
//! back, so that port mappings and a list of replicas work. Among several, each is named.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use ullage_dialect::{PERM_INHERIT, PERM_READ, PERM_WRITE, TopicConfig};
use ullage_engine::AppendError;
use ullage_messaging::{
    Address, AddressScheme, Assignment, Broker, Code, Endpoints, MessageQueue, MessageType,
    Permission, QueryAssignmentRequest, QueryAssignmentResponse, QueryRouteRequest,
    QueryRouteResponse, Resource, Status,
};
use ullage_protocol::body::QueueData;

use super::call::Call;
use super::directory::{Listening, Others};
use super::link::Link;
use super::status::{Outcome, group_name, topic_name};
use crate::broker::metadata::message_type;
use crate::broker::peer::RequestCost;
use crate::error::RequestError;
use crate::names::TEMPLATE_TOPIC;

/// The broker picks the queue of each send and receive, so a route need not list them all.
const MAX_LISTED_QUEUES: u32 = 256;
const MAX_ADDRESSES: usize = 16;
const MAX_HOST_BYTES: usize = 255;

pub(super) async fn query_route(
    call: &Call,
    request: QueryRouteRequest,
) -> Outcome<QueryRouteResponse> {
    let topic = topic_name(&request.topic)?;
    call.check_route(topic)?;
    let message_queues = queues(&call.link, (topic, &request.topic), request.endpoints).await?;
    Ok(QueryRouteResponse {
        status: Some(Status::ok()),
        message_queues,
    })
}

/// Every member is given every broker. A FIFO consumer works on each assignment in order, so it is
/// given one for each queue.
pub(super) async fn query_assignment(
    call: &Call,
    request: QueryAssignmentRequest,
) -> Outcome<QueryAssignmentResponse> {
    let (topic, group) = (topic_name(&request.topic)?, group_name(&request.group)?);
    call.check_consume(topic, group)?;
    let config = call.link.context().view.group_popping(group, [topic]);
    let is_fifo = config.is_ok_and(|(_, it)| it.consume_message_orderly);
    let mut queues = queues(&call.link, (topic, &request.topic), request.endpoints).await?;
    queues.retain(|it| matches!(it.permission(), Permission::Read | Permission::ReadWrite));
    if !is_fifo {
        queues.dedup_by(|a, b| a.broker == b.broker);
        queues.iter_mut().for_each(|it| it.id = -1);
    }
    if queues.is_empty() {
        let why = format!(
            "topic {topic} may not be read; allow it with `mqadmin updateTopicPerm -t {topic} -p 6`"
        );
        return Err(Status::new(Code::Forbidden, why));
    }
    let assignments = queues.into_iter().map(|it| Assignment {
        message_queue: Some(it),
    });
    Ok(QueryAssignmentResponse {
        status: Some(Status::ok()),
        assignments: assignments.collect(),
    })
}

/// A topic that does not say takes every type.
pub(super) fn accepted_types(topic: Option<&TopicConfig>) -> &'static [MessageType] {
    use MessageType::*;
    match topic.and_then(message_type) {
        Some("NORMAL") => &[Normal],
        Some("FIFO") => &[Fifo],
        Some("DELAY") => &[Delay],
        Some("TRANSACTION") => &[Transaction],
        _ => &[Normal, Fifo, Delay, Transaction],
    }
}

/// Returns the topic after which this broker would create another, if it creates any.
pub(super) fn template(link: &Link) -> Option<Arc<TopicConfig>> {
    let (_, template) = link.context().view.topic(TEMPLATE_TOPIC).ok()?;
    (template.perm & PERM_INHERIT != 0).then_some(template)
}

/// A topic that nobody holds has the queues that its first send will give it.
async fn queues(
    link: &Link,
    (topic, resource): (&str, &Option<Resource>),
    asked_at: Option<Endpoints>,
) -> Outcome<Vec<MessageQueue>> {
    let is_sound = |it: &Endpoints| {
        (1..=MAX_ADDRESSES).contains(&it.addresses.len())
            && it
                .addresses
                .iter()
                .all(|it| it.host.len() <= MAX_HOST_BYTES)
    };
    let asked_at = asked_at.filter(is_sound).ok_or_else(|| {
        Status::new(
            Code::IllegalAccessPoint,
            format!("give 1 to {MAX_ADDRESSES} endpoints, each a host and a port"),
        )
    })?;
    let mut others = find_others(link, topic).await?;
    let config = link.context().view.topic(topic).ok().map(|(_, it)| it);
    let types = Vec::from_iter(
        accepted_types(config.as_deref())
            .iter()
            .map(|&it| it as i32),
    );
    let own = match config {
        None if !others.hold_topic => {
            others = find_others(link, TEMPLATE_TOPIC).await?;
            template(link)
        }
        config => config,
    };
    let settings = &link.context().settings;
    let is_alone = !others.exist && others.by_name.is_empty();
    let each = (others.by_name.into_iter())
        .map(|(name, it)| (name, (endpoints(&it.host, it.port), it.queues)));
    let mut brokers = BTreeMap::from_iter(each);
    if let Some(config) = own {
        let queues = QueueData {
            read_queue_nums: config.read_queue_nums,
            write_queue_nums: config.write_queue_nums,
            perm: config.perm & settings.perm_mask(),
            ..QueueData::default()
        };
        let listening = Listening {
            port: settings.initial.grpc_port,
            outside_address: settings.initial.outside.grpc_address.clone(),
        };
        let endpoints = match listening.endpoint(&settings.initial.advertised_host, link.side) {
            Some((host, port)) if !is_alone => endpoints(&host, port),
            _ => asked_at,
        };
        brokers.insert(settings.initial.broker_name.clone(), (endpoints, queues));
    }
    if brokers.is_empty() {
        return Err(RequestError::no_topic(topic).into());
    }
    // Many calls may have waited for the name server together.
    link.catch_up().await;
    // The client's namespace goes back to it, since some SDKs compare the whole resource.
    let resource = resource
        .clone()
        .filter(|it| it.resource_namespace.len() <= MAX_HOST_BYTES);
    let resource = resource.unwrap_or_else(|| Resource::named(topic));
    let mut all = Vec::new();
    for (name, (endpoints, queues)) in brokers {
        let broker = Broker {
            name,
            id: 0,
            endpoints: Some(endpoints),
        };
        let count = queues.read_queue_nums.max(queues.write_queue_nums);
        all.extend((0..count.min(MAX_LISTED_QUEUES)).map(|id| MessageQueue {
            topic: Some(resource.clone()),
            id: id as i32,
            permission: permission(&queues, id).into(),
            broker: Some(broker.clone()),
            accept_message_types: types.clone(),
        }));
    }
    Ok(all)
}

async fn find_others(link: &Link, topic: &str) -> Result<Others, RequestError> {
    let (front_end, topic, side) = (Arc::clone(&link.front_end), topic.to_owned(), link.side);
    let permit = link
        .peer
        .admit(RequestCost {
            bytes: 4 << 10,
            is_copy: false,
            is_urgent: false,
        })
        .await;
    let found = link
        .front_end
        .main
        .spawn(async move { (front_end.directory.others(&topic, side).await, permit).0 });
    found
        .await
        .unwrap_or_else(|_| Err(AppendError::Closing.into()))
}

fn permission(queues: &QueueData, id: u32) -> Permission {
    let may_read = queues.perm & PERM_READ != 0 && id < queues.read_queue_nums;
    match (
        may_read,
        queues.perm & PERM_WRITE != 0 && id < queues.write_queue_nums,
    ) {
        (true, true) => Permission::ReadWrite,
        (true, false) => Permission::Read,
        (false, true) => Permission::Write,
        (false, false) => Permission::None,
    }
}

fn endpoints(host: &str, port: u16) -> Endpoints {
    let host = host.trim_matches(['[', ']']);
    let scheme = match host.parse() {
        Ok(IpAddr::V4(_)) => AddressScheme::Ipv4,
        Ok(IpAddr::V6(_)) => AddressScheme::Ipv6,
        Err(_) => AddressScheme::DomainName,
    };
    Endpoints {
        scheme: scheme.into(),
        addresses: vec![Address {
            host: host.to_owned(),
            port: port.into(),
        }],
    }
}
