//! The faults. Each comes while the broker is acknowledging sends.

use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use ullage_testkit::{Broker, Disk, Signal, wait_until};

use super::history::Tally;
use super::traffic::Traffic;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    /// And again, while the next start recovers the store.
    KillTwice,
    Pause,
    CleanRestart,
    FullDisk,
    /// The broker starts with no block free.
    KillAndFullDisk,
    /// The file system loses what its journal had not committed.
    KillAndShutDown,
}

/// Dealt in a shuffled order, so that even a short run has each.
const DECK: [Fault; 10] = {
    use Fault::*;
    [
        Kill,
        Kill,
        Kill,
        KillTwice,
        Pause,
        CleanRestart,
        FullDisk,
        KillAndFullDisk,
        KillAndShutDown,
        KillAndShutDown,
    ]
};

pub(super) struct Nemesis<'a> {
    broker: &'a mut Broker,
    binary: &'a Path,
    disk: Option<&'a Disk>,
    traffic: &'a Traffic,
    rng: Rng,
    is_sync_flush: bool,
    kills: u64,
}

impl<'a> Nemesis<'a> {
    pub(super) fn new(
        broker: &'a mut Broker,
        binary: &'a Path,
        disk: Option<&'a Disk>,
        traffic: &'a Traffic,
        seed: u64,
    ) -> Self {
        let rng = Rng::with_seed(!seed);
        Self {
            broker,
            binary,
            disk,
            traffic,
            rng,
            is_sync_flush: true,
            kills: 0,
        }
    }

    /// Goes on until it has killed a serving broker so many times, and leaves one serving.
    pub(super) fn strike(mut self, kills: u64, tally: &mut Tally) {
        let mut deck = Vec::new();
        while self.kills < kills {
            if deck.is_empty() {
                deck.extend(DECK);
                self.rng.shuffle(&mut deck);
            }
            self.await_acknowledgements();
            self.rest(0..300);
            let done = self.inflict(deck.pop().unwrap());
            *tally.entry(done).or_default() += 1;
        }
        self.await_acknowledgements();
    }

    fn inflict(&mut self, fault: Fault) -> &'static str {
        match (fault, self.disk) {
            (Fault::Pause, _) => {
                self.pause();
                self.broker.signal(Signal::CONT);
                "pauses"
            }
            (Fault::CleanRestart, _) => {
                let status = self.broker.terminate().status;
                assert!(status.success(), "SIGTERM ended the broker with {status}");
                self.start();
                "clean restarts"
            }
            (Fault::KillTwice, _) => {
                self.kill();
                self.kill_while_starting();
                self.start();
                "kills, with another during the next start"
            }
            (Fault::FullDisk, Some(disk)) => {
                // Or retention would free blocks as fast as they are taken.
                self.pause();
                disk.fill();
                self.broker.signal(Signal::CONT);
                self.clear_later(disk);
                "full disks"
            }
            (Fault::KillAndFullDisk, Some(disk)) => {
                self.kill();
                self.rest(50..100);
                disk.fill();
                self.start();
                self.clear_later(disk);
                "kills, with a start on a full disk"
            }
            (Fault::KillAndShutDown, Some(disk)) if self.is_sync_flush => {
                self.stop();
                disk.shut_down();
                self.kill();
                disk.mount_again();
                self.start();
                "kills, with the file system cut off"
            }
            _ => {
                self.kill();
                self.start();
                "kills"
            }
        }
    }

    fn kill(&mut self) {
        self.broker.kill();
        self.kills += 1;
    }

    /// Returns once every thread has stopped.
    fn stop(&mut self) {
        self.broker.signal(Signal::STOP);
        let pid = Pid::from_raw(self.broker.pid() as i32).unwrap();
        waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED).unwrap();
    }

    fn pause(&mut self) {
        self.stop();
        self.rest(100..400);
    }

    fn start(&mut self) {
        self.is_sync_flush = self.rng.u32(0..3) > 0;
        let flush = if self.is_sync_flush {
            "SYNC_FLUSH"
        } else {
            "ASYNC_FLUSH"
        };
        let shards = self.rng.u32(1..=4);
        self.broker
            .set("flushDiskType", flush)
            .set("shards", shards)
            .start();
    }

    fn kill_while_starting(&mut self) {
        let mut starting = Command::new(self.binary)
            .args(["serve", "-c", "broker.conf"])
            .current_dir(self.broker.directory())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        self.rest(5..80);
        starting.kill().and_then(|()| starting.wait()).unwrap();
    }

    fn clear_later(&mut self, disk: &Disk) {
        let before = self.traffic.history().refused;
        wait_until("a refusal", || self.traffic.history().refused > before);
        self.rest(0..600);
        disk.clear();
    }

    fn await_acknowledgements(&mut self) {
        let wanted = self.traffic.history().acknowledged + 200;
        wait_until("sends to be acknowledged", || {
            assert!(self.broker.is_running(), "the broker ended by itself");
            let history = self.traffic.history();
            history.assert_no_breach();
            history.acknowledged >= wanted
        });
    }

    fn rest(&mut self, millis: std::ops::Range<u64>) {
        thread::sleep(Duration::from_millis(self.rng.u64(millis)));
    }
}
