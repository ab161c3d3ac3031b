//! Queues that the broker shares out, and whether a group then pulls or pops them.

use ullage_protocol::body::{
    Assignment, AssignmentRequest, Assignments, MessageModel, MessageQueue, ModeConfig, PERM_READ,
    QueueData, RequestMode, TopicRoute,
};

use super::{Handler, Outcome};
use crate::account::rights::{SUB, UPDATE};
use crate::broker::consume::assignment::{Seat, Strategy, pop_neighbours};
use crate::error::{ErrorKind, RequestError};
use crate::names::{self, MAX_QUEUES_OF_TOPIC};
use crate::serving::answer::Answer;

const ALL_QUEUES: i32 = -1;

impl Handler<'_> {
    pub(super) async fn set_mode(&self, config: ModeConfig) -> Outcome {
        let (group, topic) = (&config.consumer_group, &config.topic);
        self.check_access(|account| account.check(|it| it.check_both(group, topic, UPDATE)))?;
        (self.broker.membership.set_mode(config, &self.requester())).await?;
        Ok(Answer::success())
    }

    /// A client asks one of the topic's brokers at random, and takes the answer for all of them.
    pub(super) async fn assignment(&self, request: AssignmentRequest) -> Outcome {
        let (topic, group) = (&request.topic, &request.consumer_group);
        self.check_access(|account| {
            account.check_group(group)?;
            account.check_topic(topic, SUB)
        })?;
        names::check_topic(topic).map_err(RequestError::invalid)?;
        let assignments = match self.request.front_end.routes.route(topic).await {
            Err(error) if error.kind == ErrorKind::NoTopic => None,
            route => self.assign(&request, &readable_queues(route?))?,
        };
        Ok(Answer::json(&Assignments {
            message_queue_assignments: assignments,
        }))
    }

    fn assign(
        &self,
        request: &AssignmentRequest,
        brokers: &[QueueData],
    ) -> Result<Option<Vec<Assignment>>, RequestError> {
        let (topic, group) = (&request.topic, &request.consumer_group);
        let config = self.broker.membership.mode(group, topic);
        let assignment = |mode, broker: &QueueData, queue_id| Assignment {
            message_queue: MessageQueue {
                topic: topic.clone(),
                broker_name: broker.broker_name.clone(),
                queue_id,
            },
            mode,
        };
        let count = brokers.iter().map(|it| it.read_queue_nums as usize).sum();
        let at = |mode, positions: Vec<usize>| {
            let found = positions.into_iter().filter_map(|it| locate(brokers, it));
            Vec::from_iter(found.map(|(broker, id)| assignment(mode, broker, id)))
        };
        // Under POP each message would go to only one of those that all want it.
        if request.message_model == MessageModel::Broadcasting {
            return Ok(Some(at(RequestMode::Pull, (0..count).collect())));
        }
        let members = self.broker.groups.members();
        let Some(seat) = (members.group(group)).and_then(|it| it.seat(&request.client_id)) else {
            return Ok(None);
        };
        let (index, members) = seat;
        let (seat, strategy) = (
            Seat { index, members },
            Strategy::named(&request.strategy_name),
        );
        let neighbours = pop_neighbours(config.pop_share, members);
        Ok(Some(match (config.mode, neighbours) {
            (mode @ RequestMode::Pull, _) => at(mode, strategy?.share(seat, count)),
            (mode, Some(neighbours)) => at(mode, strategy?.pop_share(seat, count, neighbours)),
            (mode, None) => {
                Vec::from_iter(brokers.iter().map(|it| assignment(mode, it, ALL_QUEUES)))
            }
        }))
    }
}

/// Lists the brokers from which the topic can be read, by name.
fn readable_queues(route: TopicRoute) -> Vec<QueueData> {
    let mut brokers = route.queue_datas;
    brokers.retain(|it| {
        it.perm & PERM_READ != 0 && (1..=MAX_QUEUES_OF_TOPIC).contains(&it.read_queue_nums)
    });
    brokers.sort_by(|a, b| a.broker_name.cmp(&b.broker_name));
    brokers
}

/// Finds a queue by its position among those of all brokers.
fn locate(brokers: &[QueueData], mut position: usize) -> Option<(&QueueData, i32)> {
    for broker in brokers {
        match position.checked_sub(broker.read_queue_nums as usize) {
            Some(rest) => position = rest,
            None => return Some((broker, position as i32)),
        }
    }
    None
}
