//! Space that was allocated and never used comes back, even if the reclaimer never gets a turn.

use std::path::Path;

use ullage_engine::disk::{Access, Disk};
use ullage_engine::*;

use crate::rig::*;

fn used_bytes(rig: &Rig) -> u64 {
    rig.disk.space(Path::new(ROOT)).unwrap().used_bytes
}

#[test]
fn a_crash_loop_takes_no_more_space_than_its_messages() {
    let options = Options {
        file_bytes: 1 << 20,
        shard_memory_bytes: 16 << 20,
        ..options(1)
    };
    let mut rig = Rig::new(options);
    let mut sent = 0;
    // With 700 messages the shard has its next file ready. With none it dies as it gets its first.
    for (count, is_clean) in [(1, false), (1, true), (700, false), (700, true), (0, false)] {
        let before = used_bytes(&rig);
        rig.send(&queue(0), sent..sent + count);
        if count == 0 {
            rig.submit(&queue(0), sent, &body(sent, 10), "");
            rig.drive(0);
            rig.do_one_job();
        }
        sent += count;
        assert!(used_bytes(&rig) >= before + (1 << 20));
        let disk = if is_clean {
            rig.close()
        } else {
            rig.cut_power()
        };
        rig = Rig::open(disk, options).unwrap();
        let grown = used_bytes(&rig) - before;
        assert!(grown < count * 1200 + 32_768, "{grown} bytes for {count}");
    }
    assert_eq!(rig.numbers(&queue(0)), Vec::from_iter(0..sent));
}

#[test]
fn an_index_that_a_crash_left_unfinished_is_deleted() {
    let mut rig = Rig::new(options(1));
    rig.send(&queue(0), 0..1);
    let (disk, unfinished) = (rig.close(), path("index", 0).with_extension("tmp"));
    disk.create(&unfinished, Access::Direct).unwrap();
    let mut rig = Rig::open(disk, options(1)).unwrap();
    assert!(!rig.disk.exists(&unfinished).unwrap());
    assert!(rig.segment_manager.take_output().reclaim_jobs[0].unlink);
}
