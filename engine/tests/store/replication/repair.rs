//! Damage on one replica is repaired from the other, and readers wait for that, but not for ever.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ullage_engine::disk::sim::SimDisk;
use ullage_engine::inspection::{Pace, Scrub};
use ullage_engine::record::Record;
use ullage_engine::replication::{Message, Packet, Quorum};
use ullage_engine::*;

use super::pair::Pair;
use crate::rig::{Rig, new_disk, number, options, path, queue};

const FIXED: Quorum = Quorum::Fixed { min_copies: 1 };
const MESSAGES: u64 = 130;
/// Each of the rig's records is a little longer than its 1 KiB body.
const IN_RECORD_9: u64 = 11_000;
const IN_RECORD_30: u64 = 34_000;
const STEP: Duration = Duration::from_millis(250);

/// Both have two sealed files, and an open one. The leader has none of them in memory.
fn filled() -> Pair {
    let mut pair = Pair::new(new_disk(1), new_disk(2), FIXED);
    pair.connect().unwrap();
    pair.send(&queue(0), 0..MESSAGES);
    pair.leader.wait(Duration::from_secs(6));
    pair.pump();
    pair
}

fn restarted(pair: Pair) -> Pair {
    pair.follower_disk.power_cycle();
    Pair::new(pair.leader.cut_power(), pair.follower_disk, FIXED)
}

fn log(disk: &SimDisk, start: u64) -> Vec<u8> {
    let mut bytes = disk.peek(&path("commitlog", start));
    bytes.resize(options(1).file_bytes as usize, 0);
    bytes
}

fn flip(disk: &SimDisk, at: u64) {
    disk.flip_bit(&path("commitlog", 0), at, 2);
}

/// Lets a moment pass, in which the follower is heard if it is connected.
fn step(pair: &mut Pair) {
    if pair.session.is_some() {
        pair.pump();
    }
    pair.leader.segment_manager.tick();
    pair.leader.do_one_job();
    pair.leader.wait(STEP);
}

/// Returns the numbers of the messages that a consumer does not get, and how long it takes.
fn consume(pair: &mut Pair) -> (Vec<u64>, Duration) {
    let (mut missed, began) = (Vec::from_iter(0..MESSAGES), pair.leader.now.steady);
    let mut from = QueueOffset(0);
    while from.0 < MESSAGES {
        assert!(pair.leader.now.steady < began + Duration::from_secs(120));
        match pair.leader.read(ReadRequest::new(queue(0), from, 32)) {
            Ok(found) => {
                missed
                    .retain(|&it| Record::all(&found.records).all(|record| number(&record) != it));
                from = found.next;
            }
            Err(_) => step(pair),
        }
    }
    (missed, pair.leader.now.steady - began)
}

/// Returns the number of findings. Each call is a fortnight after the last.
fn scrub(disk: &SimDisk, catalog: &Catalog, volume: &Volume) -> u64 {
    let (mut scrub, pace) = (
        Scrub::new(volume.clone(), catalog.clone()),
        Arc::new(|_| true) as Pace,
    );
    let now = Timestamp(disk.bytes_read() as i64 * 14 * 24 * 3_600_000);
    while scrub.check_next(now, &pace) {}
    scrub.findings()
}

fn scrub_follower(pair: &mut Pair) -> u64 {
    let findings = scrub(
        &pair.follower_disk,
        pair.follower.catalog(),
        &pair.follower_volume,
    );
    (0..8).for_each(|_| step(pair));
    findings
}

#[test]
fn a_consumer_gets_every_message_and_the_file_is_whole_again_for_good() {
    let harms: [fn(&SimDisk); 6] = [
        |disk| flip(disk, IN_RECORD_9),
        |disk| flip(disk, 2),
        |disk| disk.damage(&path("commitlog", 0), |bytes| bytes[..9000].fill(0)),
        |disk| disk.damage(&path("commitlog", 0), |bytes| bytes[50_000..].fill(7)),
        |disk| disk.spoil_sector(&path("commitlog", 0), 0),
        |disk| disk.spoil_sector(&path("commitlog", 0), IN_RECORD_30),
    ];
    for (harm, restarts) in harms.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut pair = filled();
        let sound = log(&pair.leader.disk, 0);
        let used = sound.iter().rposition(|&byte| byte != 0).unwrap() + 1;
        harm(&pair.leader.disk);
        if restarts {
            pair = restarted(pair);
            pair.connect().unwrap();
        }
        assert_eq!(consume(&mut pair).0, [0; 0]);
        let disk = pair.leader.cut_power();
        assert!(log(&disk, 0)[..used] == sound[..used] && log(&pair.follower_disk, 0) == sound);
        let mut alone = Rig::open(disk, options(1)).unwrap();
        assert_eq!(alone.numbers(&queue(0)), Vec::from_iter(0..MESSAGES));
    }
}

#[test]
fn an_open_file_is_sealed_so_that_it_can_be_repaired() {
    let (mut pair, start) = (filled(), 128 << 10);
    pair.leader.disk.flip_bit(&path("commitlog", start), 500, 0);
    assert_eq!(consume(&mut pair).0, [0; 0]);
    assert!(log(&pair.leader.disk, start) == log(&pair.follower_disk, start));
    assert_eq!(
        scrub(&pair.leader.disk, &pair.leader.catalog, &pair.leader.volume),
        0
    );
}

#[test]
fn two_damaged_copies_repair_each_other_and_only_what_both_have_lost_is_stepped_over() {
    let mut pair = filled();
    let sound = log(&pair.leader.disk, 0);
    for at in [500, IN_RECORD_9, IN_RECORD_30] {
        flip(&pair.leader.disk, at);
    }
    for at in [IN_RECORD_9 + 1, 20_000, 40_000] {
        flip(&pair.follower_disk, at);
    }
    let (missed, took) = consume(&mut pair);
    assert_eq!(missed, [9]);
    assert!(took < 12 * STEP, "it waited for an answer that had come");
    assert_eq!(scrub_follower(&mut pair), 3);
    flip(&pair.leader.disk, IN_RECORD_9);
    flip(&pair.follower_disk, IN_RECORD_9 + 1);
    assert!(log(&pair.leader.disk, 0) == sound && log(&pair.follower_disk, 0) == sound);
}

#[test]
fn a_consumer_waits_once_for_a_follower_that_is_away() {
    let pair = filled();
    flip(&pair.leader.disk, IN_RECORD_9);
    (pair.leader.disk).flip_bit(&path("commitlog", 64 << 10), 500, 0);
    let mut pair = restarted(pair);
    let (missed, took) = consume(&mut pair);
    assert_eq!((missed.len(), took.as_secs()), (2, 30));

    pair.connect().unwrap();
    (0..4).for_each(|_| step(&mut pair));
    assert_eq!(consume(&mut pair).0, [0; 0]);
}

#[test]
fn the_scrub_of_a_follower_has_its_records_its_marker_and_its_index_repaired() {
    let mut pair = filled();
    let (disk, index) = (pair.follower_disk.clone(), path("consumequeue", 64 << 10));
    let (sound, sound_index) = (log(&disk, 0), disk.peek(&index));
    flip(
        &disk,
        sound.iter().rposition(|&byte| byte != 0).unwrap() as u64,
    );
    flip(&disk, 500);
    disk.flip_bit(&index, 200, 0);
    assert_eq!(scrub_follower(&mut pair), 3);
    assert_eq!(scrub_follower(&mut pair), 0);
    assert!(disk.peek(&index) == sound_index);
    disk.power_cycle();
    assert!(log(&disk, 0) == sound);
}

/// The follower has not sealed the file, so it must tell by the first block that it is the leader's.
#[test]
fn catching_up_copies_no_damage_over_a_good_copy() {
    for (messages, at) in [(2, 500), (20, 1), (20, 500), (20, 22_000)] {
        let mut pair = Pair::new(new_disk(1), new_disk(2), FIXED);
        pair.connect().unwrap();
        pair.send(&queue(0), 0..messages);
        flip(&pair.leader.disk, at);
        let mut pair = restarted(pair);
        pair.connect().unwrap();
        assert_eq!(
            pair.promote().numbers(&queue(0)),
            Vec::from_iter(0..messages)
        );
    }
}

#[test]
fn a_new_follower_that_was_given_damage_has_all_other_records() {
    let disk = filled().leader.close();
    disk.damage(&path("commitlog", 0), |bytes| bytes[10_752..11_264].fill(0));
    let mut pair = Pair::new(disk, new_disk(3), FIXED);
    pair.connect().unwrap();
    let missed = consume(&mut pair).0;
    let mut promoted = Pair::new(pair.promote().close(), new_disk(4), FIXED);
    assert_eq!(consume(&mut promoted).0, missed);
}

#[test]
fn no_excerpt_changes_a_byte_unless_its_checksum_holds() {
    let (mut pair, mut random) = (filled(), Rng::with_seed(1));
    let (sound, session) = (log(&pair.leader.disk, 0), pair.session.unwrap());
    flip(&pair.leader.disk, 500);
    let (damaged, mut excerpts) = (log(&pair.leader.disk, 0), 0);
    for _ in 0..20 {
        scrub(&pair.leader.disk, &pair.leader.catalog, &pair.leader.volume);
        for packet in pair.feed.take(session).unwrap() {
            if let Message::Fetch(place) = packet.message {
                let mut payload = [&sound[..], &sound[..]].concat();
                payload[random.usize(..1000)] ^= 1;
                let at = random.usize(2000..70_000);
                random.fill(&mut payload[at..][..300]);
                payload.truncate(random.choice([0, 100, 4096, 9000, 1 << 20]).unwrap());
                let message = Message::Excerpt(place);
                assert!(pair.feed.handle(session, Packet { message, payload }, STEP));
                pair.leader.segment_manager.tick();
                excerpts += 1;
            }
        }
        assert!(log(&pair.leader.disk, 0) == damaged);
    }
    assert_eq!(excerpts, 20);
}
