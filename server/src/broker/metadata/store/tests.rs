//! The store on the simulated disk.

use std::collections::BTreeMap;
use std::path::Path;

use ullage_dialect::{GroupConfig, TopicConfig};
use ullage_engine::disk::sim::{Faults, Lie, SimDisk};
use ullage_engine::disk::{Access, Disk};
use ullage_engine::retention::Limits;
use ullage_engine::{JournalError, Options};

use super::super::{Command, Recovered};
use super::*;

const JOURNAL: &str = "/store/config/metadata.journal";
const NOW: Timestamp = Timestamp(1);

type Rows = (BTreeMap<String, TopicConfig>, BTreeMap<String, GroupConfig>);

fn rows(snapshot: &Snapshot) -> Rows {
    (snapshot.topics.to_map(), snapshot.groups.to_map())
}

fn new_disk(seed: u64) -> (SimDisk, Volume) {
    let disk = SimDisk::new(seed);
    disk.create_dir(Path::new("/store")).unwrap();
    disk.sync_dir(Path::new("/")).unwrap();
    let volume = Volume::open(Arc::new(disk.clone()), Path::new("/store")).unwrap();
    (disk, volume)
}

fn open(volume: &Volume) -> Result<Store, JournalError> {
    let recovered = Recovered::load(volume)?;
    let mut store = Store::new(volume, recovered.snapshot, recovered.has_journal);
    // A broker starts even if this fails.
    let _ = store.checkpoint();
    Ok(store)
}

fn recover(volume: &Volume) -> Rows {
    rows(&Recovered::load(volume).unwrap().snapshot)
}

fn journal_end(disk: &SimDisk) -> u64 {
    u64::from_le_bytes(disk.peek(Path::new(JOURNAL))[8..16].try_into().unwrap())
}

fn put_topic(name: &str, queues: u32) -> Command {
    Command::PutTopic(TopicConfig::new(name, queues).into())
}

fn commit(store: &mut Store, command: Command) -> bool {
    store.commit(vec![Proposal::Command(command)], NOW)[0].is_ok()
}

/// A few rows are changed again and again, by records that span sectors.
fn random_command(random: &mut fastrand::Rng) -> Command {
    let name = random.u8(..3).to_string();
    match random.u8(..6) {
        0 => Command::DeleteTopic(name.into()),
        1 => Command::DeleteGroup(name.into()),
        2 | 3 => put_topic(&name, random.u32(1..1000)),
        _ => Command::PutGroup(Arc::new(GroupConfig {
            attributes: [("note".to_owned(), "x".repeat(random.usize(..1500)))].into(),
            ..GroupConfig::new(name)
        })),
    }
}

/// What the disk may hold: the acknowledged rows, or for each row one that was refused since.
#[derive(Default)]
struct Model {
    acknowledged: Snapshot,
    refused: Vec<Snapshot>,
}

impl Model {
    fn commit(&mut self, store: &mut Store, command: Command) {
        let next = self.acknowledged.clone().apply(&command, NOW);
        match commit(store, command) {
            true => (self.acknowledged, self.refused) = (next, Vec::new()),
            false => self.refused.push(next),
        }
        assert_eq!(rows(store.snapshot()), rows(&self.acknowledged));
    }

    fn allows(&self, found: &Rows) -> bool {
        let all = Vec::from_iter(self.refused.iter().chain([&self.acknowledged]).map(rows));
        ["0", "1", "2"].into_iter().all(|name| {
            all.iter().any(|it| it.0.get(name) == found.0.get(name))
                && all.iter().any(|it| it.1.get(name) == found.1.get(name))
        })
    }

    /// Plays a first start, changes, checkpoints and a restart for as long as the power lasts.
    fn play(&mut self, disk: &SimDisk, volume: &Volume, random: &mut fastrand::Rng) {
        for _ in 0..2 {
            let Ok(mut store) = open(volume) else { return };
            for step in 0..6 {
                if !disk.has_power() {
                    return;
                }
                self.commit(&mut store, random_command(random));
                if step == 2 {
                    let _ = store.checkpoint();
                }
            }
        }
    }
}

/// Cuts the power before each operation in turn. Returns the cuts that cost an acknowledged change.
fn harmful_cuts(seed: u64, lie: Option<Lie>) -> Vec<u64> {
    let mut harmful = Vec::new();
    for cut in 0.. {
        let (disk, volume) = new_disk(seed << 32 | cut);
        lie.into_iter().for_each(|lie| disk.tell(lie));
        disk.cut_power_after(cut);
        let mut model = Model::default();
        model.play(&disk, &volume, &mut fastrand::Rng::with_seed(seed));
        if disk.has_power() {
            assert!(cut > 100, "too little was played");
            break;
        }
        disk.power_cycle();
        let found = Recovered::load(&volume);
        if !found.is_ok_and(|it| model.allows(&rows(&it.snapshot))) {
            harmful.push(cut);
        }
    }
    harmful
}

#[test]
fn a_power_cut_at_any_step_costs_no_acknowledged_change() {
    for seed in 0..4 {
        assert_eq!(harmful_cuts(seed, None), [0; 0], "seed {seed}");
    }
}

#[test]
fn a_disk_that_lies_would_be_noticed() {
    assert!(!harmful_cuts(0, Some(Lie::DirectorySync)).is_empty());
}

#[test]
fn kills_failed_writes_and_power_cuts_together_cost_no_acknowledged_change() {
    for seed in 0..40 {
        let ((disk, volume), mut model) = (new_disk(seed), Model::default());
        let random = &mut fastrand::Rng::with_seed(seed);
        for life in 0..20 {
            let mut store = open(&volume).unwrap_or_else(|it| panic!("seed {seed}: {it}"));
            let found = store.snapshot().clone();
            assert!(model.allows(&rows(&found)), "seed {seed}, life {life}");
            (model.acknowledged, model.refused) = (found, Vec::new());
            disk.set_faults(Faults {
                write_error: 0.05,
                sync_error: 0.05,
                ..Faults::default()
            });
            disk.cut_power_after(random.u64(..200));
            while disk.has_power() {
                match random.u8(..8) {
                    0 => drop(store.checkpoint()),
                    _ => model.commit(&mut store, random_command(random)),
                }
            }
            disk.set_faults(Faults::default());
            match random.bool() {
                true => disk.power_cycle(),
                false => disk.survive_kill(),
            }
        }
    }
}

#[test]
fn no_flipped_bit_or_shortened_journal_undoes_a_change_in_silence() {
    let (disk, volume) = new_disk(1);
    let mut store = open(&volume).unwrap();
    assert!(commit(&mut store, put_topic("a", 1)) && commit(&mut store, put_topic("b", 2)));
    let end = journal_end(&disk);
    let path = Path::new(JOURNAL);
    let assert_refused = || {
        let error = Recovered::load(&volume).err().expect("it is damaged");
        assert!(error.to_string().contains("move it away"), "{error}");
    };
    for at in 0..end + 100 {
        disk.flip_bit(path, at, at as u8 % 8);
        match at < 20 || (512..end).contains(&at) {
            true => assert_refused(),
            false => assert_eq!(recover(&volume), rows(store.snapshot())),
        }
        disk.flip_bit(path, at, at as u8 % 8);
    }
    disk.spoil_sector(path, 600);
    assert_refused();
    disk.heal_sectors(path);
    let file = disk.open(path, Access::Buffered).unwrap();
    for len in (0..end).rev().filter(|len| !(20..512).contains(len)) {
        file.set_len(len).unwrap();
        assert_refused();
    }
    disk.remove(path).unwrap();
    assert!(commit(&mut open(&volume).unwrap(), put_topic("c", 3)));
}

#[test]
fn the_backups_are_as_good_as_the_files() {
    let (disk, volume) = new_disk(1);
    let mut store = open(&volume).unwrap();
    let group = Command::PutGroup(GroupConfig::new("g").into());
    assert!(commit(&mut store, put_topic("a", 1)) && commit(&mut store, group));
    store.checkpoint().unwrap();
    assert!(commit(&mut store, put_topic("b", 2)));
    for name in [TOPICS_FILE, GROUPS_FILE] {
        disk.damage(&Path::new("/store/config").join(name), |it| it.fill(0));
    }
    assert_eq!(recover(&volume), rows(store.snapshot()));
}

#[test]
fn changes_go_on_while_the_disk_is_full() {
    let (disk, volume) = new_disk(1);
    let options = Options {
        shards: 1,
        file_bytes: 1 << 20,
        sync_flush: true,
        max_message_bytes: 1024,
        shard_memory_bytes: 8 << 20,
        shard_backlog_memory_bytes: 0,
        max_open_time: Duration::from_secs(3600),
        limits: Limits::default(),
    };
    // The segment manager makes the reserve.
    let mut log = ullage_engine::Store::open(&volume, options, []).unwrap();
    log.segment_manager.tick();
    let mut store = open(&volume).unwrap();
    for number in 0..300 {
        disk.set_free_bytes(0);
        let command = match number < 30 {
            true => put_topic(&number.to_string(), 1),
            false => put_topic("0", number),
        };
        assert!(commit(&mut store, command), "change {number}");
    }
    disk.power_cycle();
    assert_eq!(recover(&volume), rows(store.snapshot()));
}

#[test]
fn checkpoints_write_a_constant_amount_for_each_change() {
    let (disk, volume) = new_disk(1);
    let (mut store, mut written) = (open(&volume).unwrap(), 0);
    for batch in 0..200 {
        let each = (0..100).map(|it| Proposal::Command(put_topic(&format!("{batch}-{it}"), 8)));
        assert!(store.commit(each.collect(), NOW).iter().all(Result::is_ok));
        let end = journal_end(&disk);
        assert!(end <= store.json_bytes().max(MIN_JOURNAL_BYTES));
        if end == 512 {
            written += store.json_bytes();
        }
    }
    assert!((1..500).contains(&(written / 20_000)), "{written} bytes");
    assert!(store.idle_time() > Duration::from_secs(2));
}
