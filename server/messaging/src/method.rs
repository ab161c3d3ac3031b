//! The service's methods, each known by the type of its request, and the metadata of a call.

use std::convert::identity;

use crate::*;

pub const CLIENT_ID: &str = "x-mq-client-id";
/// A signature covers this value and nothing else.
pub const DATE_TIME: &str = "x-mq-date-time";
pub const AUTHORIZATION: &str = "authorization";

pub trait Method: prost::Message + Default + 'static {
    /// This is the request's full name in protobuf.
    const NAME: &str;
    const PATH: &str;
    type Response: prost::Message + Default + 'static;

    /// Returns an answer that says nothing but `status`.
    fn answer(status: Status) -> Self::Response;
}

macro_rules! methods {
    ($($name:literal: $request:ty => $response:ident { $field:ident: $wrap:expr }),* $(,)?) => {$(
        impl Method for $request {
            const NAME: &str = concat!("apache.rocketmq.v2.", stringify!($request));
            const PATH: &str = concat!("/apache.rocketmq.v2.MessagingService/", $name);
            type Response = $response;

            #[allow(clippy::needless_update, reason = "some answers have no other field")]
            fn answer(status: Status) -> $response {
                $response { $field: Some($wrap(status)), ..Default::default() }
            }
        }
    )*};
}

methods! {
    "QueryRoute": QueryRouteRequest => QueryRouteResponse { status: identity },
    "QueryAssignment": QueryAssignmentRequest => QueryAssignmentResponse { status: identity },
    "Telemetry": TelemetryCommand => TelemetryCommand { status: identity },
    "Heartbeat": HeartbeatRequest => HeartbeatResponse { status: identity },
    "NotifyClientTermination":
        NotifyClientTerminationRequest => NotifyClientTerminationResponse { status: identity },
    "SendMessage": SendMessageRequest => SendMessageResponse { status: identity },
    "EndTransaction": EndTransactionRequest => EndTransactionResponse { status: identity },
    "RecallMessage": RecallMessageRequest => RecallMessageResponse { status: identity },
    "ReceiveMessage": ReceiveMessageRequest => ReceiveMessageResponse { content: Content::Status },
    "AckMessage": AckMessageRequest => AckMessageResponse { status: identity },
    "ChangeInvisibleDuration":
        ChangeInvisibleDurationRequest => ChangeInvisibleDurationResponse { status: identity },
    "ForwardMessageToDeadLetterQueue":
        ForwardMessageToDeadLetterQueueRequest => ForwardMessageToDeadLetterQueueResponse { status: identity },
}
