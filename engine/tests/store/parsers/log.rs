//! Recovery of a log file made of records, forgeries, markers, noise, zeros and flipped bits.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use ullage_engine::disk::sim::SimDisk;
use ullage_engine::disk::{Access, Disk};
use ullage_engine::inspection::{Damage, Inspection, Pace, Part};
use ullage_engine::record::{Draft, Record};
use ullage_engine::*;

use super::input::Input;
use super::record::set_checksum;
use crate::rig::{ROOT, Rig, message, new_disk, options, path, queue};

const FILE_BYTES: usize = 16 << 10;

pub(super) type Served = BTreeMap<(QueueKey, QueueOffset), Vec<u8>>;

#[derive(Default)]
struct Log {
    bytes: Vec<u8>,
    next: [u64; 3],
    /// The records that a broker could have written, up to the first thing that it could not.
    orderly: Served,
    is_spoiled: bool,
    /// Some record has a valid checksum over fields of the input's choosing.
    has_forgery: bool,
}

pub(crate) fn check(bytes: &[u8]) {
    let (mut input, mut log) = (Input(bytes), Log::default());
    while !input.0.is_empty() && log.bytes.len() < FILE_BYTES {
        log.extend(&mut input);
    }
    log.is_spoiled |= log.bytes.len() + 8 > FILE_BYTES;
    log.bytes.truncate(FILE_BYTES);
    let disk = empty_store();
    put(&disk, &path("commitlog", 0), &log.bytes, FILE_BYTES);

    let (damage, _) = inspect(&disk);
    assert!(log.is_spoiled || damage.is_empty(), "{damage:?}");

    let mut rig = open(disk);
    let served = serve_all(&mut rig);
    for record in served.values() {
        let at = Record::parse(record).unwrap().log_offset().0 as usize;
        let mut written = log.bytes[at..].iter().chain(std::iter::repeat(&0));
        assert!(record.iter().all(|byte| Some(byte) == written.next()));
    }
    // A forgery may claim an earlier record's offset, and the later record wins.
    for (place, record) in log.orderly.iter().filter(|_| !log.has_forgery) {
        assert_eq!(served.get(place), Some(record), "{place:?} was lost");
    }

    let disk = rig.close();
    let (damage, records) = inspect(&disk);
    assert!(damage.iter().all(|it| it.part != Part::Index), "{damage:?}");
    assert!(served.values().all(|record| records.contains(record)));
    assert_eq!(serve_all(&mut open(disk)), served);
}

/// What `ullage store verify` finds outside `config/`, and the records that `ullage store dump` prints.
pub(crate) fn inspect(disk: &SimDisk) -> (Vec<Damage>, Vec<Vec<u8>>) {
    let mut store = Inspection::open(Arc::new(disk.clone()), Path::new(ROOT)).unwrap();
    let (mut damage, mut records) = (Vec::new(), Vec::new());
    let pace: Pace = Arc::new(|_| true);
    for file in store.files().to_vec() {
        let mut keep = |record: &Record<'_>| records.push(record.bytes().to_vec());
        let checked = store.check(file, &pace, &mut keep, &mut |it| damage.push(it));
        checked.unwrap();
    }
    damage.extend(store.gaps());
    (damage, records)
}

impl Log {
    fn extend(&mut self, input: &mut Input<'_>) {
        let (at, choice) = (self.bytes.len(), input.number(1) % 16);
        self.is_spoiled |= choice < 6;
        match choice {
            0 => self.bytes.extend(input.counted(255)),
            1 => self.bytes.resize(at + input.number(2) % 5000, 0),
            2 => {
                self.bytes.extend(((FILE_BYTES - at) as u32).to_be_bytes());
                self.bytes.extend(0xCBD4_3194_u32.to_be_bytes());
            }
            3 | 4 if at > 0 => {
                let from = input.number(2) % at;
                let to = match choice {
                    3 => from + 1,
                    _ => at.min((from + 1).next_multiple_of(512)),
                };
                match choice {
                    3 => self.bytes[from] ^= 1 << (input.number(1) % 8),
                    _ => self.bytes[from..to].fill(0),
                }
                // What lies before the damage is still owed.
                self.orderly.retain(|_, record| {
                    let start = Record::parse(record).unwrap().log_offset().0 as usize;
                    start + record.len() <= from
                });
            }
            _ => self.add_record(input, choice == 5),
        }
    }

    fn add_record(&mut self, input: &mut Input<'_>, is_forged: bool) {
        let (id, at) = (input.number(1) % self.next.len(), self.bytes.len());
        let (key, offset) = (queue(id as u32), self.next[id]);
        self.next[id] += 1;
        let body = vec![0xB0; input.number(1) * 4];
        let draft = Draft::of(&message(&key, &body), &[input.counted(7)]).unwrap();
        let mut record = draft.records().next().unwrap().bytes().to_vec();
        record[20..28].copy_from_slice(&offset.to_be_bytes());
        record[28..36].copy_from_slice(&(at as u64).to_be_bytes());
        record[56..64].copy_from_slice(&(1000 + at as u64).to_be_bytes());
        if is_forged {
            let (from, change) = (input.number(2) % record.len(), input.counted(15));
            let places = record[from..].iter_mut();
            places.zip(change).for_each(|(byte, new)| *byte = *new);
            self.has_forgery = true;
        }
        set_checksum(&mut record);
        self.bytes.extend(&record);
        if !self.is_spoiled && self.bytes.len() + 8 <= FILE_BYTES {
            self.orderly.insert((key, QueueOffset(offset)), record);
        }
    }
}

pub(super) fn empty_store() -> SimDisk {
    let disk = new_disk(1);
    // A small disk has a small reserve, which is quick to make.
    disk.set_free_bytes(64 << 20);
    Volume::open(Arc::new(disk.clone()), Path::new(ROOT)).unwrap();
    disk
}

pub(super) fn put(disk: &SimDisk, path: &Path, bytes: &[u8], len: usize) {
    let file = disk.create(path, Access::Buffered).unwrap();
    file.write_at(bytes, 0).unwrap();
    file.set_len(len as u64).unwrap();
}

pub(super) fn small_options() -> Options {
    Options {
        file_bytes: FILE_BYTES as u32,
        max_message_bytes: 1024,
        ..options(1)
    }
}

pub(super) fn open(disk: SimDisk) -> Rig {
    Rig::open(disk, small_options()).unwrap()
}

/// Every message of every queue. Each must be intact, and in its own place.
pub(super) fn serve_all(rig: &mut Rig) -> Served {
    let mut served = Served::new();
    let keys = rig.shards[0].all_bounds().map(|(key, _)| key.clone());
    for key in Vec::from_iter(keys) {
        let mut from = QueueOffset(0);
        for round in 0.. {
            assert!(round < 10_000, "the read makes no progress");
            let found = match rig.read(ReadRequest::new(key.clone(), from, 32)) {
                Err(ReadError::Rebuilding(_)) => {
                    rig.wait(std::time::Duration::ZERO);
                    continue;
                }
                found => found.unwrap(),
            };
            for record in Record::all(&found.records) {
                assert!(record.is_intact());
                let offset = record.queue_offset();
                let is_in_place = QueueKey::new(record.topic(), record.queue_id()) == key
                    && (from..found.next).contains(&offset);
                assert!(is_in_place);
                served.insert((key.clone(), offset), record.bytes().to_vec());
                from = offset + 1;
            }
            from = found.next;
            if from >= found.bounds.end {
                break;
            }
        }
    }
    served
}
