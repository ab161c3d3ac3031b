//! A forwarded client's requests that its leader has yet to answer, and their fate if it never does.

use std::collections::BTreeMap;

use tokio::sync::OwnedSemaphorePermit;
use ullage_protocol::Form;
use ullage_protocol::request::*;

use super::LastHeartbeat;
use super::inflow::{Head, Room};
use crate::error::RequestError;
use crate::serving::answer::Answer;

/// A client with so many is not read until some are answered.
const MAX_UNANSWERED: usize = 16_384;

/// The requests are listed by their opaque.
#[derive(Default)]
pub(super) struct Unanswered {
    /// Each of these is refused, unless it has no form. Go clients take any answer to a send-back
    /// for a success, so one of those gets none.
    awaited: BTreeMap<i32, Option<Form>>,
    /// These frames are given to the next leader. A pull is not awaited, since it may take half a minute.
    repeated: BTreeMap<i32, (Vec<u8>, OwnedSemaphorePermit)>,
    heartbeat: (LastHeartbeat, Option<OwnedSemaphorePermit>),
    /// The client has been sent only a part of a frame.
    pub(super) is_mid_frame: bool,
}

impl Unanswered {
    /// `bytes` begin with the request, and need not have all of it.
    pub(super) fn note_request(&mut self, head: &Head, bytes: &[u8], room: &Room) {
        if head.is_response {
            return;
        }
        let is_pull = matches!(
            head.code,
            PULL_MESSAGE | LITE_PULL_MESSAGE | POP_MESSAGE | NOTIFICATION
        );
        let is_ack = matches!(
            head.code,
            ACK_MESSAGE | BATCH_ACK_MESSAGE | CHANGE_MESSAGE_INVISIBLE_TIME
        );
        let is_send_back = head.code == CONSUMER_SEND_MSG_BACK;
        let frame = bytes.get(..head.prefix.frame_bytes);
        let frame = frame.filter(|_| is_pull || is_ack || is_send_back || head.code == HEART_BEAT);
        let (frame, permit) = frame
            .and_then(|it| Some((it, room.take(it.len())?)))
            .unzip();
        self.heartbeat.0.note(head.code, frame);
        let mut is_repeated = false;
        match frame.zip(permit) {
            Some((_, permit)) if head.code == HEART_BEAT => self.heartbeat.1 = Some(permit),
            Some((frame, permit)) if !head.is_one_way => {
                self.repeated.insert(head.opaque, (frame.to_vec(), permit));
                is_repeated = true;
            }
            _ => {}
        }
        if !(head.is_one_way || is_pull && is_repeated) {
            self.awaited
                .insert(head.opaque, (!is_send_back).then_some(head.prefix.form));
        }
    }

    pub(super) fn note_answer(&mut self, head: &Head) {
        self.is_mid_frame = false;
        if head.is_response {
            self.awaited.remove(&head.opaque);
            self.repeated.remove(&head.opaque);
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.awaited.len() + self.repeated.len() < MAX_UNANSWERED
    }

    /// Says whether the client could turn to another leader without noticing.
    pub(super) fn is_settled(&self) -> bool {
        self.awaited.is_empty() && !self.is_mid_frame
    }

    /// A producer that only waits for checks sends nothing, so its heartbeat must not wait for a request.
    pub(super) fn needs_leader(&self) -> bool {
        !self.repeated.is_empty() || !self.heartbeat.0.frame().is_empty()
    }

    pub(super) fn frames_to_repeat(&self) -> Vec<u8> {
        let frames = self.repeated.values().flat_map(|(frame, _)| frame);
        Vec::from_iter(self.heartbeat.0.frame().iter().chain(frames).copied())
    }

    /// Stops awaiting, and returns the refusals for the client.
    pub(super) fn refuse(&mut self, why: &str) -> Vec<u8> {
        let mut frames = Vec::new();
        for (opaque, form) in std::mem::take(&mut self.awaited) {
            if let Some(form) = form {
                Answer::from(RequestError::unavailable(why)).encode(form, opaque, &mut frames);
            }
        }
        frames
    }
}

#[cfg(test)]
mod tests {
    use ullage_protocol::client::Request;

    use super::*;

    #[test]
    fn a_lost_leaders_send_is_refused_and_its_pull_and_send_back_are_repeated() {
        let (mut unanswered, room) = (Unanswered::default(), Room::default());
        let codes = [SEND_MESSAGE_V2, PULL_MESSAGE, CONSUMER_SEND_MSG_BACK];
        let frames = codes.map(|code| Request::new(code).encode(Form::Json, code, false).unwrap());
        for frame in &frames {
            unanswered.note_request(&Head::parse(frame).unwrap().unwrap(), frame, &room);
        }
        let refusals = unanswered.refuse("lost");
        let refusal = Head::parse(&refusals).unwrap().unwrap();
        assert_eq!(
            (refusal.opaque, refusal.prefix.frame_bytes),
            (SEND_MESSAGE_V2, refusals.len())
        );
        assert_eq!(unanswered.frames_to_repeat(), frames[1..].concat());
        assert!(unanswered.is_settled());
    }
}
