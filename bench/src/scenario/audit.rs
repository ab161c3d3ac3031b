//! Stamps bodies on their way out, and accounts for them when they come back.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::report::Verification;

/// Four numbers: the run, the connection, the send's serial, and when it was due.
const STAMP_BYTES: usize = 32;

pub(super) struct Audit {
    /// The body before it is stamped. It is random, so its first number names the run.
    body: Vec<u8>,
    start: Instant,
    sent: u64,
    acknowledged: Serials,
    received: Serials,
    /// The highest serial so far, by the connection that sent it and the queue that it came from.
    latest: HashMap<(u64, usize), u64>,
    tally: Verification,
}

impl Audit {
    pub(super) fn new(body: &[u8], start: Instant) -> Result<Self> {
        ensure!(
            body.len() >= STAMP_BYTES,
            "messages are told apart by their first {STAMP_BYTES} bytes; raise --body-bytes"
        );
        Ok(Self {
            body: body.to_vec(),
            start,
            sent: 0,
            acknowledged: Serials::default(),
            received: Serials::default(),
            latest: HashMap::new(),
            tally: Verification::default(),
        })
    }

    pub(super) fn stamp(&mut self, body: &mut [u8], connection: usize, serial: u64, due: Instant) {
        let numbers = [
            connection as u64,
            serial,
            (due - self.start).as_nanos() as u64,
        ];
        body[8..STAMP_BYTES].copy_from_slice(numbers.map(u64::to_le_bytes).as_flattened());
        self.sent = serial + 1;
    }

    pub(super) fn acknowledge(&mut self, serial: u64) {
        self.acknowledged.insert(serial);
        self.tally.acknowledged += 1;
        // A consumer may have the message before its producer has the answer.
        self.tally.lost += u64::from(!self.received.contains(serial));
    }

    /// Returns when the message was due, unless it is another run's, damaged or a repeat.
    pub(super) fn receive(&mut self, queue: usize, body: &[u8]) -> Option<Instant> {
        let numbers: [[u8; 8]; 4] = *body.as_chunks().0.first_chunk()?;
        if !self.body.starts_with(&numbers[0]) {
            return None;
        }
        let [_, connection, serial, due_nanos] = numbers.map(u64::from_le_bytes);
        if serial >= self.sent || body[STAMP_BYTES..] != self.body[STAMP_BYTES..] {
            self.tally.damaged += 1;
            return None;
        }
        if self.received.contains(serial) {
            self.tally.repeated += 1;
            return None;
        }
        self.received.insert(serial);
        self.tally.received += 1;
        self.tally.lost -= u64::from(self.acknowledged.contains(serial));
        let latest = self.latest.entry((connection, queue)).or_default();
        self.tally.reordered += u64::from(serial < *latest);
        *latest = serial.max(*latest);
        self.start.checked_add(Duration::from_nanos(due_nanos))
    }

    /// What has not come back yet counts as lost.
    pub(super) fn tally(&self) -> Verification {
        self.tally
    }
}

/// A bit for each send.
#[derive(Default)]
struct Serials(Vec<u64>);

impl Serials {
    fn insert(&mut self, serial: u64) {
        let word = (serial / 64) as usize;
        self.0.resize(self.0.len().max(word + 1), 0);
        self.0[word] |= 1 << (serial % 64);
    }

    fn contains(&self, serial: u64) -> bool {
        let word = self.0.get((serial / 64) as usize);
        word.is_some_and(|word| word >> (serial % 64) & 1 == 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_fault_is_counted() {
        let (body, start) = ([9; 40], Instant::now());
        let mut audit = Audit::new(&body, start).unwrap();
        let mut sent = [body; 5];
        for (serial, body) in (0..).zip(&mut sent) {
            audit.stamp(body, 0, serial, start);
            audit.acknowledge(serial);
        }
        sent[3][39] ^= 1;
        for serial in [0, 2, 1, 2, 3] {
            audit.receive(0, &sent[serial]);
        }
        assert_eq!(audit.receive(0, &[8; 40]), None, "another run's message");
        let Verification {
            received,
            lost,
            repeated,
            reordered,
            damaged,
            ..
        } = audit.tally();
        assert_eq!(
            [received, lost, repeated, reordered, damaged],
            [3, 2, 1, 1, 1]
        );
    }
}
