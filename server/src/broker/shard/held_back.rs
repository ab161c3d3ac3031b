//! Pulls whose answers would pile up in the mailbox of a shard that is slower than this one. Each
//! still counts against its connection's allowance, which bounds their number.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use super::context::ShardContext;
use super::pull::Pull;
use super::{Shard, ShardCommand};

/// The pulls of one other shard's connections, oldest first.
pub(super) type HeldBack = VecDeque<Box<Pull>>;

impl Shard {
    pub(super) fn is_way_full(&self, home: usize) -> bool {
        let ShardContext { shards, budget, .. } = &self.context;
        home != self.number
            && shards.answer_bytes(home).load(Relaxed) >= budget.crossing_answers_bytes
    }

    pub(super) fn hold_back(&mut self, pull: Box<Pull>) {
        let home = pull.home();
        if self.held_back[home].is_empty() {
            self.release_after_mail(home);
        }
        self.held_back[home].push_back(pull);
    }

    /// A mailbox keeps its order, so this comes back once `home` has taken the answers before it.
    fn release_after_mail(&mut self, home: usize) {
        let here = self.number;
        let release = ShardCommand::Call(Box::new(move |shard| shard.release(home)));
        let send_back = move |other: &mut Shard| other.outboxes[here].push(release);
        self.outboxes[home].push(ShardCommand::Call(Box::new(send_back)));
    }

    fn release(&mut self, home: usize) {
        while !self.is_way_full(home)
            && let Some(pull) = self.held_back[home].pop_front()
        {
            self.read_for(pull);
        }
        if !self.held_back[home].is_empty() {
            self.release_after_mail(home);
        }
    }
}
