//! One damaged record costs one record, and derived files come back.

use std::path::Path;
use std::sync::Arc;

use ullage_engine::disk::sim::SimDisk;
use ullage_engine::disk::{Access, Disk};
use ullage_engine::record::Record;
use ullage_engine::*;

use crate::rig::*;

fn remove_all(disk: &SimDisk, directory: &str) {
    let directory = Path::new(ROOT).join(directory);
    disk.list(&directory)
        .unwrap()
        .iter()
        .for_each(|name| disk.remove(&directory.join(name)).unwrap());
}

fn all_but(count: u64, lost: u64) -> (Vec<(u64, u64)>, Vec<u64>) {
    (
        (0..count)
            .filter(|&number| number != lost)
            .map(|number| (number, number))
            .collect(),
        vec![lost],
    )
}

#[test]
fn a_flipped_bit_anywhere_in_a_record_costs_that_record_and_not_its_offset() {
    let bytes = (0..92).chain([500]).chain(1110..1141);
    for (byte, (victim, clean)) in bytes.zip(
        [(0, false), (3, false), (7, false), (7, true), (7, false)]
            .iter()
            .cycle(),
    ) {
        let mut rig = Rig::new(options(1));
        let positions = rig.send(&queue(0), 0..8);
        let disk = if *clean { rig.close() } else { rig.cut_power() };
        disk.damage(&path("commitlog", 0), |log| {
            log[positions[*victim] as usize + byte] ^= 1 << (byte % 8)
        });
        let mut rig = Rig::open(disk, options(1)).unwrap();
        rig.send(&queue(0), 8..9);
        assert_eq!(
            rig.read_all(&queue(0)),
            all_but(9, *victim as u64),
            "byte {byte} of record {victim}"
        );
    }
}

#[test]
fn records_after_an_unreadable_header_are_kept() {
    let mut rig = Rig::new(options(1));
    let positions = rig.send(&queue(0), 0..20);
    let disk = rig.cut_power();
    disk.damage(&path("commitlog", 0), |log| {
        log[positions[5] as usize..][..200].fill(0xEE)
    });
    assert_eq!(
        Rig::open(disk, options(1)).unwrap().read_all(&queue(0)),
        all_but(20, 5)
    );
}

#[test]
fn a_body_that_imitates_a_record_is_never_served() {
    // Another store supplies a record that is valid at the position where this body will be.
    let mut forger = Rig::new(options(1));
    let at = forger.send(&queue(1), 0..3)[2] as usize;
    let imitation = forger
        .read(ReadRequest::new(queue(1), QueueOffset(2), 1))
        .unwrap()
        .records;
    for (filler, torn_end) in [(0xEE, false), (0, false), (0, true)] {
        let mut rig = Rig::new(options(1));
        let mut carrier = body(0, at - 88);
        carrier.extend(&imitation);
        carrier.resize(5000, 0);
        rig.submit(&queue(0), 0, &carrier, "");
        rig.outcome().unwrap();
        let disk = rig.cut_power();
        disk.damage(&path("commitlog", 0), |log| {
            log[..512].fill(filler);
            if torn_end {
                log[4096..].fill(0);
            }
        });
        let mut rig = Rig::open(disk, options(1)).unwrap();
        assert_eq!(rig.numbers(&queue(1)), [0; 0]);
        let disk = rig.close();
        remove_all(&disk, "consumequeue");
        assert_eq!(
            Rig::open(disk, options(1)).unwrap().numbers(&queue(1)),
            [0; 0]
        );
    }
}

#[test]
fn a_missing_or_damaged_index_is_rebuilt() {
    let harms: [fn(&SimDisk); 5] = [
        |disk| remove_all(disk, "consumequeue"),
        |disk| remove_all(disk, "index"),
        |disk| disk.damage(&path("consumequeue", 0), |index| index[70] ^= 1),
        |disk| disk.damage(&path("consumequeue", 0), |index| index[500] ^= 1),
        |disk| {
            disk.exchange(&path("consumequeue", 0), &path("consumequeue", 64 << 10))
                .unwrap()
        },
    ];
    for harm in harms {
        let mut rig = Rig::new(options(1));
        rig.send(&queue(0), 0..150);
        let disk = rig.close();
        harm(&disk);
        assert_eq!(
            Rig::open(disk, options(1)).unwrap().numbers(&queue(0)),
            Vec::from_iter(0..150)
        );
    }
}

#[test]
fn a_rebuilt_index_gives_a_torn_write_no_offset() {
    let mut rig = Rig::new(options(1));
    let torn = rig.send(&queue(0), 0..3)[2] as usize;
    rig.send(&queue(1), 0..1);
    let disk = rig.cut_power();
    disk.damage(&path("commitlog", 0), |log| {
        log[(torn + 120).next_multiple_of(512)..][..512].fill(0)
    });
    let disk = Rig::open(disk, options(1)).unwrap().close();
    remove_all(&disk, "consumequeue");
    let mut rig = Rig::open(disk, options(1)).unwrap();
    rig.send(&queue(0), 3..4);
    assert_eq!(
        rig.read_all(&queue(0)),
        (vec![(0, 0), (1, 1), (2, 3)], vec![])
    );
}

#[test]
fn offsets_outlive_a_wiped_log() {
    let mut rig = Rig::new(options(1));
    let positions = rig.send(&queue(0), 0..100);
    let disk = rig.close();
    remove_all(&disk, "commitlog");
    let mut rig = Rig::open(disk, options(1)).unwrap();
    assert_eq!(
        rig.report.missing,
        [(queue(0), QueueOffset(0)..QueueOffset(100))]
    );
    assert!(rig.send(&queue(0), 100..101)[0] > positions[99]);
    assert_eq!(rig.read_all(&queue(0)), (vec![(100, 100)], vec![]));
}

#[test]
fn a_saved_file_falls_back_on_its_backup_and_never_resets_silently() {
    let disk = new_disk(1);
    let saved = SavedFile::new(
        &Volume::open(Arc::new(disk.clone()), Path::new(ROOT)).unwrap(),
        "a.json",
    );
    let cut = |path: &Path| {
        disk.open(path, Access::Buffered)
            .unwrap()
            .set_len(9)
            .unwrap()
    };
    assert_eq!(saved.load_json::<u32>(1).unwrap(), None);
    [1, 2]
        .iter()
        .for_each(|value| saved.save_json(1, value).unwrap());
    cut(saved.path());
    assert_eq!(saved.load_json(1).unwrap(), Some(2));
    saved.save_json(1, &3).unwrap();
    cut(saved.path());
    assert_eq!(
        saved.load_json(1).unwrap(),
        Some(3),
        "the bad file did not become the backup"
    );
    cut(&saved.path().with_added_extension("bak"));
    assert!(matches!(
        saved.load_json::<u32>(1),
        Err(SavedError::Damaged { .. })
    ));
    saved.save_json(2, &4).unwrap();
    assert!(matches!(
        saved.load_json::<u32>(1),
        Err(SavedError::Newer { version: 2, .. })
    ));
}

#[test]
fn a_bad_sector_in_an_index_or_a_saved_file_costs_nothing() {
    let checkpoint = Path::new(ROOT).join("config/queues.json");
    for victim in [path("consumequeue", 0), path("index", 0), checkpoint] {
        let mut rig = Rig::new(options(1));
        rig.send(&queue(0), 0..20);
        let mut rig = Rig::open(rig.close(), options(1)).unwrap();
        for _while_running_then_at_start in 0..2 {
            rig.disk.spoil_sector(&victim, 0);
            assert_eq!(rig.numbers(&queue(0)), Vec::from_iter(0..20));
            rig.disk.spoil_sector(&victim, 0);
            rig = Rig::open(rig.cut_power(), options(1)).unwrap();
        }
    }
}

#[test]
fn a_bad_sector_at_the_end_of_the_log_does_not_stop_a_start() {
    let mut rig = Rig::new(options(1));
    let positions = rig.send(&queue(0), 0..10);
    let disk = rig.close();
    disk.spoil_sector(&path("commitlog", 0), positions[9]);
    remove_all(&disk, "consumequeue");
    let mut rig = Rig::open(disk, options(1)).unwrap();
    assert_eq!(rig.numbers(&queue(0)), Vec::from_iter(0..7));
}

#[test]
fn a_flipped_bit_in_a_body_of_zeros_is_not_taken_for_a_torn_write() {
    for byte in [200, 1500, 2090, 2105, 2116] {
        let mut rig = Rig::new(options(1));
        rig.submit(&queue(0), 0, &[0; 2000], "");
        rig.outcome().unwrap();
        let disk = rig.cut_power();
        disk.flip_bit(&path("commitlog", 0), byte, byte as u8 % 8);
        let mut rig = Rig::open(disk, options(1)).unwrap();
        rig.send(&queue(0), 1..2);
        assert_eq!(rig.read_all(&queue(0)), all_but(2, 0), "byte {byte}");
    }
}

#[test]
fn no_flipped_bit_moves_the_progress_of_delay_levels() {
    let disk = new_disk(1);
    let volume = Volume::open(Arc::new(disk.clone()), Path::new(ROOT)).unwrap();
    let file = SavedFile::new(&volume, "delayOffset.json");
    file.save(br#"{"offsetTable":{"1":20}}"#).unwrap();
    let load = || deferred::Progress::load(&volume).unwrap().0;
    let progress = load();
    assert_eq!(progress.offsets()[0].1, QueueOffset(20));
    (0..2).for_each(|_| progress.save(&volume, None).unwrap());
    for bit in 0..disk.peek(file.path()).len() as u64 * 8 {
        disk.flip_bit(file.path(), bit / 8, bit as u8 % 8);
        assert_eq!(load(), progress, "bit {bit}");
        progress.save(&volume, None).unwrap();
        progress.save(&volume, None).unwrap();
    }
}

#[test]
fn a_deletion_does_not_last_until_its_floors_are_saved() {
    let mut rig = Rig::new(options(1));
    rig.send(&queue(0), 0..3);
    rig.owner(&queue(0)).delete_topic("orders");
    rig.wait(std::time::Duration::from_secs(6));
    let mut rig = Rig::open(rig.cut_power(), options(1)).unwrap();
    assert_eq!(rig.numbers(&queue(0)), [0, 1, 2]);
}

#[test]
fn a_bad_sector_does_not_fail_a_neighbour_that_is_read_at_the_same_time() {
    let mut rig = Rig::new(options(1));
    let positions = rig.send(&queue(0), 0..10);
    let mut rig = Rig::open(rig.close(), options(1)).unwrap();
    // Record 3 begins in the block of record 2, and ends in the next.
    assert!(positions[3] < 4096 && positions[4] > 4096);
    rig.disk.spoil_sector(&path("commitlog", 0), 4096);
    let request = |offset| ReadRequest::new(queue(0), QueueOffset(offset), 1);
    let outcomes = rig.read_together([request(3), request(2)]);
    let mut served = Vec::from_iter(outcomes.iter().map(|it| it.as_ref().ok().map(|it| it.next)));
    served.sort();
    assert_eq!(served, [None, Some(QueueOffset(3))]);
}

#[test]
fn a_hidden_half_message_keeps_its_offset_if_its_resolution_survives() {
    use ullage_engine::deferred::records::{HALF_TOPIC, OP_TOPIC};
    let [halves, resolutions] = [HALF_TOPIC, OP_TOPIC].map(|topic| QueueKey::new(topic, 0));
    for (tag, note) in [("d", "0,1"), ("c", "1,0,7")] {
        let mut rig = Rig::new(options(1));
        rig.send(&halves, 0..2);
        rig.send(&queue(0), 0..8);
        rig.submit(&resolutions, 0, note.as_bytes(), &format!("TAGS\x01{tag}"));
        rig.outcome().unwrap();
        let disk = rig.cut_power();
        disk.spoil_sector(&path("commitlog", 0), 0);
        // The first start seals the file, and gets no further.
        let volume = Volume::open(Arc::new(disk.clone()), Path::new(ROOT)).unwrap();
        drop(Store::open(&volume, options(1), []).unwrap());
        disk.power_cycle();
        let mut rig = Rig::open(disk, options(2)).unwrap();
        rig.submit(&halves, 0, b"new", "");
        assert_eq!(
            rig.outcome().unwrap().queue_offset,
            QueueOffset(2),
            "{note}"
        );
    }
}

#[test]
fn a_long_file_is_scanned_whole_but_for_its_damage() {
    let options = Options {
        file_bytes: 32 << 20,
        shard_memory_bytes: 16 << 20,
        ..options(1)
    };
    let mut rig = Rig::new(options);
    let positions = Vec::from_iter((0..2000).map(|number| {
        rig.submit(&queue(0), number, &body(number, 15_000), "");
        rig.outcome().unwrap().log_offset.0
    }));
    assert!(positions[1999] < 32 << 20, "all are in the open file");
    let disk = rig.cut_power();
    disk.spoil_sector(&path("commitlog", 0), positions[300] + 7000);
    disk.flip_bit(&path("commitlog", 0), positions[1500] + 7000, 1);
    let mut rig = Rig::open(disk, options).unwrap();
    for offset in 0..2000 {
        let outcome = rig.read(ReadRequest::new(queue(0), QueueOffset(offset), 1));
        let served = outcome.map(|found| Record::all(&found.records).next().map(|it| number(&it)));
        match offset {
            300 => assert!(matches!(served, Err(ReadError::Disk(_)))),
            1500 => assert_eq!(served.unwrap(), Some(1501)),
            _ => assert_eq!(served.unwrap(), Some(offset)),
        }
    }
}
