//! A sealed file whose indexes were changed, with or without checksums to match.

use std::sync::LazyLock;
use std::time::Duration;

use ullage_engine::disk::{Access, Disk};
use ullage_engine::record::Record;
use ullage_engine::*;

use super::input::Input;
use super::log::{Served, empty_store, inspect, open, put, serve_all, small_options};
use crate::rig::{Rig, body, path, queue};

const DIRECTORIES: [&str; 3] = ["commitlog", "consumequeue", "index"];
const MESSAGES: u64 = 12;

/// The three files as a broker wrote them, and what they serve.
static ORIGINAL: LazyLock<([Vec<u8>; 3], Served)> = LazyLock::new(|| {
    let disk = empty_store();
    disk.set_free_bytes(1 << 40);
    let mut rig = Rig::open(disk, small_options()).unwrap();
    for number in 0..MESSAGES {
        let keys = format!("KEYS\x01k{}", number % 2);
        rig.submit(&queue(number as u32 % 3), number, &body(number, 20), &keys);
        rig.outcome().unwrap();
    }
    let served = serve_all(&mut rig);
    let disk = rig.close();
    let files = DIRECTORIES.map(|directory| {
        let file = disk.open(&path(directory, 0), Access::Buffered).unwrap();
        let mut bytes = vec![0; file.stat().unwrap().len as usize];
        file.read_at(&mut bytes, 0).unwrap();
        bytes
    });
    (files, served)
});

pub(crate) fn check(bytes: &[u8]) {
    let (mut input, mut files) = (Input(bytes), ORIGINAL.0.clone());
    let is_forged = input.number(1) % 2 == 1;
    while !input.0.is_empty() {
        let choice = input.number(1);
        let index = &mut files[1 + choice % 2];
        // Each block has its content at the front, and a key block its checksum at the back.
        let at = match choice / 2 % 4 {
            0 | 1 => input.number(2) % 512,
            2 => 4096 + input.number(1),
            _ => input.number(2),
        };
        let at = at.min(index.len());
        match input.counted(15) {
            [] if choice >= 128 => index.truncate(at),
            change => (index[at..].iter_mut().zip(change)).for_each(|(byte, new)| *byte = *new),
        }
    }
    if is_forged {
        fix_queue_index(&mut files[1]);
        fix_key_index(&mut files[2]);
    }
    let disk = empty_store();
    for (directory, bytes) in DIRECTORIES.iter().zip(&files) {
        put(&disk, &path(directory, 0), bytes, bytes.len());
    }

    let (damage, _) = inspect(&disk);
    assert!(files != ORIGINAL.0 || damage.is_empty(), "{damage:?}");

    let mut rig = open(disk);
    let (served, found) = (serve_all(&mut rig), find_key(&mut rig));
    let records = found.iter().map(|&at| rig.catalog.read_record(at).unwrap());
    let records: Vec<Vec<u8>> = records.flatten().collect();
    let is_original = |record| ORIGINAL.1.values().any(|other| other == record);
    assert!(served.values().chain(&records).all(is_original));
    // An index whose checksums hold is believed, so a forged one may hide messages.
    // An inspection then finds it out.
    if !is_forged || damage.is_empty() {
        assert_eq!(served, ORIGINAL.1);
        let has_key =
            |record: &&Vec<u8>| Record::parse(record).unwrap().property("KEYS") == Some("k0");
        assert_eq!(records.iter().filter(has_key).count() as u64, MESSAGES / 2);
    }
}

fn find_key(rig: &mut Rig) -> Vec<LogOffset> {
    let always = Timestamp(i64::MIN)..=Timestamp(i64::MAX);
    let find = |rig: &Rig| (rig.catalog).find_key("orders", "k0", &always, LogOffset(1 << 40), 32);
    find(rig).unwrap_or_else(|_| {
        assert!(rig.segment_manager.tick());
        rig.wait(Duration::ZERO);
        find(rig).expect("the index was rebuilt")
    })
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(*bytes[at..].first_chunk().unwrap())
}

/// Ends `bytes` with the CRC-32 of the rest.
fn end_with_crc(bytes: &mut [u8]) {
    let (covered, crc) = bytes.split_last_chunk_mut().unwrap();
    *crc = crc32fast::hash(covered).to_le_bytes();
}

// These two follow docs/storage-format.md.

fn fix_queue_index(index: &mut [u8]) {
    let Some((header, rest)) = index.split_at_mut_checked(64) else {
        return;
    };
    let (directory, entries) = rest.split_at_mut(rest.len().min(word(header, 44) as usize));
    header[48..52].copy_from_slice(&crc32fast::hash(directory).to_le_bytes());
    end_with_crc(header);
    for (entry, number) in entries.chunks_exact_mut(24).zip(0..word(header, 40)) {
        entry[20..].copy_from_slice(&(number ^ word(header, 36)).to_le_bytes());
        let check = crc32fast::hash(entry);
        entry[20..].copy_from_slice(&check.to_le_bytes());
    }
}

fn fix_key_index(index: &mut [u8]) {
    let mut blocks = index.chunks_exact_mut(4096);
    if let Some(first) = blocks.next() {
        end_with_crc(&mut first[..64]);
    }
    blocks.for_each(end_with_crc);
}
