//! The service's codes for the core's errors.

use ullage_messaging::{Code, Resource, Status};

use crate::error::{ErrorKind, RequestError};
use crate::names;

pub(super) type Outcome<T> = Result<T, Status>;

impl From<RequestError> for Status {
    fn from(error: RequestError) -> Self {
        let code = match error.kind {
            ErrorKind::Busy | ErrorKind::TooManyPulls => Code::TooManyRequests,
            ErrorKind::Unsupported => Code::NotImplemented,
            ErrorKind::Forbidden => Code::Forbidden,
            ErrorKind::Invalid | ErrorKind::IllegalMessage | ErrorKind::NotRecallable => {
                Code::BadRequest
            }
            ErrorKind::BadFilter => Code::IllegalFilterExpression,
            ErrorKind::StaleReceipt => Code::InvalidReceiptHandle,
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::NoTopic => Code::TopicNotFound,
            ErrorKind::NoGroup => Code::ConsumerGroupNotFound,
            ErrorKind::Failed
            | ErrorKind::Unavailable
            | ErrorKind::NoSubscription
            | ErrorKind::StaleSubscription
            | ErrorKind::ClientOffline
            | ErrorKind::ClientTimeout => Code::InternalServerError,
        };
        Self::new(code, error.message)
    }
}

pub(super) fn bad_request(message: impl Into<String>) -> Status {
    Status::new(Code::BadRequest, message)
}

/// Clients back off when they get this.
pub(super) fn busy(message: impl Into<String>) -> Status {
    Status::new(Code::TooManyRequests, message)
}

/// As in RocketMQ, a resource's namespace is no part of its name.
fn name_of(resource: &Option<Resource>) -> &str {
    resource.as_ref().map_or("", |it| &it.name)
}

pub(super) fn topic_name(topic: &Option<Resource>) -> Outcome<&str> {
    let name = name_of(topic);
    names::check_topic(name).map_err(|why| Status::new(Code::IllegalTopic, why))?;
    if names::is_internal_topic(name) {
        let why = format!("{name} is the broker's own topic; use one of yours");
        return Err(Status::new(Code::IllegalTopic, why));
    }
    Ok(name)
}

pub(super) fn group_name(group: &Option<Resource>) -> Outcome<&str> {
    let name = name_of(group);
    // A longer name would leave no room in the name of its topic for dead letters.
    let checked = names::retry_topic(name);
    checked.map_err(|error| Status::new(Code::IllegalConsumerGroup, error.message))?;
    Ok(name)
}
