//! Whom a leader waits for, and what it says when they are not there.

use std::time::Duration;

use ullage_engine::replication::*;
use ullage_engine::*;

use super::pair::{FOLLOWER, Pair};
use crate::rig::{body, new_disk, queue};

const LEADER: ReplicaId = ReplicaId(1);

fn connected(quorum: Quorum) -> Pair {
    let mut pair = Pair::new(new_disk(1), new_disk(2), quorum);
    pair.connect().unwrap();
    pair
}

fn join(set: &mut ReplicaSet, id: ReplicaId, boot: &str) {
    let (address, boot) = (id.to_string(), Some(boot.to_owned()));
    set.apply(SetCommand::Join { id, address, boot }).unwrap();
}

fn controlled() -> (Pair, ReplicaSet) {
    let mut set = ReplicaSet::default();
    join(&mut set, LEADER, "first");
    join(&mut set, FOLLOWER, "first");
    let (id, version) = (LEADER, set.version);
    set.apply(SetCommand::Claim { id, version }).unwrap();
    let pair = connected(Quorum::Controlled {
        min_copies: 1,
        leader: LEADER,
        epoch: set.epoch,
        version: set.version,
    });
    set.apply(pair.feed.propose().unwrap()).unwrap();
    pair.feed.handle_set(&set);
    (pair, set)
}

/// Sends one message, of which the follower hears nothing. Returns the answer, if one comes in ten seconds.
fn send_unheard(pair: &mut Pair, number: u64) -> Result<Appended, AppendError> {
    pair.leader
        .submit(&queue(0), number, &body(number, 100), "");
    pair.leader.wait(Duration::from_secs(1));
    assert!(
        pair.leader.appended.is_empty(),
        "the follower was not awaited"
    );
    assert_eq!(pair.leader.numbers(&queue(0)), Vec::from_iter(0..number));
    pair.feed.take(pair.session.unwrap());
    for _ in 0..10 {
        pair.feed.tick(pair.leader.now.steady);
        pair.leader.wait(Duration::from_secs(1));
    }
    pair.leader.outcome()
}

#[test]
fn a_fixed_leader_goes_on_without_a_silent_follower_if_one_copy_is_enough() {
    let mut pair = connected(Quorum::Fixed { min_copies: 1 });
    pair.send(&queue(0), 0..3);
    send_unheard(&mut pair, 3).unwrap();
    assert!(pair.feed.followers().is_empty());
}

#[test]
fn a_fixed_leader_refuses_sends_until_it_has_enough_copies_again() {
    let mut pair = connected(Quorum::Fixed { min_copies: 2 });
    pair.send(&queue(0), 0..3);
    let Err(AppendError::Replication(shortage)) = send_unheard(&mut pair, 3) else {
        panic!("the send was not refused for a lack of copies");
    };
    let (copies, needed) = (1, 2);
    assert_eq!(shortage, Shortage::TooFewCopies { copies, needed });
    assert_eq!(pair.leader.numbers(&queue(0)), [0, 1, 2]);

    pair.connect().unwrap();
    pair.feed.tick(pair.leader.now.steady);
    pair.send(&queue(0), 4..5);
    assert_eq!(pair.promote().numbers(&queue(0)), [0, 1, 2, 3, 4]);
}

#[test]
fn a_leader_that_cannot_have_a_silent_follower_dropped_refuses_sends() {
    let (mut pair, _) = controlled();
    pair.send(&queue(0), 0..3);
    assert!(matches!(
        send_unheard(&mut pair, 3),
        Err(AppendError::Replication(Shortage::NoMajority))
    ));
}

#[test]
fn a_follower_that_has_rebooted_is_not_proposed_on_the_strength_of_its_old_answers() {
    let (mut pair, mut set) = controlled();
    pair.send(&queue(0), 0..3);
    join(&mut set, FOLLOWER, "second");
    pair.feed.handle_set(&set);
    assert_eq!(pair.feed.propose(), None);
    // The same session answers, so that `Join` was a late one from an earlier boot.
    pair.pump();
    assert!(pair.feed.propose().is_some());
}

#[test]
fn a_leader_that_waits_for_nobody_drops_a_slow_follower_which_catches_up_later() {
    let mut pair = connected(Quorum::LeaderAlone);
    pair.leader.send(&queue(0), 0..20);
    assert!(pair.feed.followers()[0].lag_bytes > 20 << 10);
    pair.pump();
    assert_eq!(pair.feed.followers()[0].lag_bytes, 0);

    pair.leader.send(&queue(0), 20..120);
    assert!(pair.feed.take(pair.session.unwrap()).is_none());
    pair.connect().unwrap();
    assert_eq!(pair.promote().numbers(&queue(0)), Vec::from_iter(0..120));
}
