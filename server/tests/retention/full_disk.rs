//! A disk on which another program has left no block at all.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use ullage_testkit::{Broker, Confinement, Disk, broker, wait_until};

use crate::kit::*;

#[test]
fn sends_are_refused_while_another_program_fills_the_disk_and_nothing_is_lost() {
    for reserved in ["-m5", "-m0"] {
        let Some(disk) = disk(&[reserved]) else {
            return;
        };
        let mut broker = on_disk(broker!(), &disk).started();
        // A log so large that deleting it would get the disk below its limits.
        let (user, mut next) = (User::of(&broker), 640);
        user.send_all(0..next, LARGE);
        std::thread::scope(|scope| {
            scope.spawn(|| disk.fill());
            user.send_until_refused(&mut next, "no room in");
        });
        let remark = user.send_until_refused(&mut next, "another program has just filled the disk");
        let store = "root/store";
        assert_has(
            &remark,
            &[store, "bytes free", "diskSpaceWarningLevelRatio"],
        );
        user.commit(7);
        user.assert_holds(0..next);

        disk.clear();
        user.send_once_accepted(next);
        broker.kill();
        broker.start();
        User::of(&broker).assert_holds(0..next + 1);
        assert_eq!(losses(&broker), [""; 0]);
    }
}

fn starts_serves_and_deletes_with_no_block_free(broker: Broker, disk: &Disk) {
    let mut broker = on_disk(broker, disk).started();
    User::of(&broker).send_all(0..1000, 6000);
    broker.kill();
    disk.fill();
    broker.start();
    let user = User::of(&broker);
    user.assert_holds(0..1000);
    assert!(user.send(1000, 100).is_err());
    user.commit(500);
    // So many offsets, and later so many losses, that their files need new blocks.
    let others = Vec::from_iter((0..60).map(|number| format!("other{number:0100}")));
    for group in &others {
        user.ask(async |it| it.commit_offset(group, TOPIC, 0, 999).await);
    }

    assert!(broker.terminate().status.success());
    disk.fill();
    broker.start();
    let user = User::of(&broker);
    assert_eq!(user.committed(), Some(500));
    user.assert_holds(0..1000);

    broker.kill();
    disk.fill();
    broker.set("fileReservedTime", 0).start();
    let user = User::of(&broker);
    wait_until("the files to go", || {
        user.bounds() == (1000..1000) && files(&broker, "commitlog").is_empty()
    });
    wait_for_empty_trash(&broker);
    broker.kill();
    broker.start();
    let losses = losses(&broker);
    assert_eq!(losses[0], "billing orders 0 500..1000 expired");
    assert_eq!(losses.len(), 1 + others.len());
    disk.clear();
    User::of(&broker).send_once_accepted(1000);
}

#[test]
fn the_broker_works_on_a_disk_whose_last_block_is_taken() {
    for reserved in ["-m5", "-m0"] {
        let Some(disk) = disk(&[reserved]) else {
            return;
        };
        starts_serves_and_deletes_with_no_block_free(broker!(), &disk);
    }
}

/// What such a broker frees, its own reserve too, goes to refill root's 5% first.
#[test]
fn so_does_one_that_may_not_use_the_blocks_reserved_for_root() {
    let Some(disk) = disk(&["-m5"]) else { return };
    fs::set_permissions(disk.root(), Permissions::from_mode(0o777)).unwrap();
    let broker = broker!().confined(Confinement::User {
        locked_bytes: 8 * MIB,
    });
    starts_serves_and_deletes_with_no_block_free(broker, &disk);
}
