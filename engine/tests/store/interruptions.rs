//! What the kernel puts off or does in part is submitted again. What the disk fails is not.

use ullage_engine::disk::sim::Faults;
use ullage_engine::record::Draft;
use ullage_engine::*;

use crate::rig::*;

/// The broker's own appends wait for a sync in either flush mode.
fn append_durably(rig: &mut Rig, number: u64) -> Result<Appended, AppendError> {
    let mut draft = Draft::of(&message(&queue(0), &body(number, 9000)), &[]).unwrap();
    rig.shards[0].append(&mut draft, Origin::Broker, number, rig.now);
    rig.outcome()
}

#[test]
fn interrupted_and_short_operations_fail_no_send_and_no_read() {
    for sync_flush in [true, false] {
        let options = Options {
            sync_flush,
            ..options(1)
        };
        let mut rig = Rig::new(options);
        rig.disk.set_faults(Faults {
            interruption: 0.2,
            short_write: 0.5,
            short_read: 0.5,
            ..Faults::default()
        });
        for number in 0..100 {
            append_durably(&mut rig, number).unwrap();
        }
        let mut rig = Rig::open(rig.cut_power(), options).unwrap();
        assert_eq!(rig.numbers(&queue(0)), Vec::from_iter(0..100));
    }
}

#[test]
fn an_operation_that_is_put_off_for_ever_fails_and_costs_no_message() {
    let mut rig = Rig::new(options(1));
    append_durably(&mut rig, 0).unwrap();
    let mut rig = Rig::open(rig.close(), options(1)).unwrap();
    rig.disk.set_faults(Faults {
        interruption: 1.0,
        ..Faults::default()
    });
    assert!(matches!(
        append_durably(&mut rig, 1),
        Err(AppendError::Disk(_))
    ));
    for _ in 0..30 {
        let outcome = rig.read(ReadRequest::new(queue(0), QueueOffset(0), 1));
        assert!(matches!(outcome, Err(ReadError::Disk(_))));
    }
    rig.disk.set_faults(Faults::default());
    assert_eq!(rig.read_all(&queue(0)), (vec![(0, 0)], vec![]));
}

#[test]
fn a_sync_that_the_disk_has_failed_is_not_repeated() {
    for sync_flush in [true, false] {
        let mut rig = Rig::new(Options {
            sync_flush,
            ..options(1)
        });
        append_durably(&mut rig, 0).unwrap();
        rig.disk.set_faults(Faults {
            sync_error: 1.0,
            interruption: 0.3,
            ..Faults::default()
        });
        assert!(matches!(
            append_durably(&mut rig, 1),
            Err(AppendError::Disk(_))
        ));
        assert_eq!(rig.disk.failed_writes(), 1);
    }
}
