//! A broker with small files, and a user of it who waits for each answer.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tokio::runtime::Runtime;
use ullage_protocol::client::{ClientError, Connection, NewMessage, Pull, Pulled, Request};
use ullage_protocol::request::DELETE_EXPIRED_COMMITLOG;
use ullage_protocol::response::SERVICE_NOT_AVAILABLE;
use ullage_testkit::{Broker, Disk, Need, broker, hour_in, needs, wait_until};

pub(crate) const TOPIC: &str = "orders";
pub(crate) const GROUP: &str = "billing";
pub(crate) const MIB: u64 = 1 << 20;
/// Of most bodies here: a file of 1 MiB takes 15 of them.
pub(crate) const LARGE: usize = 64 << 10;

/// Its window is hours away, and how full this machine's disk is does not matter to it.
pub(crate) fn small_broker() -> Broker {
    configured(broker!()).with("diskMinFreeBytes", "1MiB")
}

fn configured(broker: Broker) -> Broker {
    broker
        .with("mappedFileSizeCommitLog", MIB)
        .with("maxMessageSize", 2 * LARGE)
        .with("deleteWhen", hour_in(12))
        .with("cleanResourceInterval", 100)
}

/// `None` if the test cannot run.
pub(crate) fn disk(mkfs_options: &[&str]) -> Option<Disk> {
    needs(&[Need::Root]).then(|| Disk::ext4(env!("CARGO_TARGET_TMPDIR"), mkfs_options))
}

/// With RocketMQ's limits, and files of 4 MiB.
pub(crate) fn on_disk(broker: Broker, disk: &Disk) -> Broker {
    // Relative, since a confined broker may be barred from the directories above.
    let root = Path::new("..").join(
        disk.root()
            .strip_prefix(env!("CARGO_TARGET_TMPDIR"))
            .unwrap(),
    );
    configured(broker)
        .with("storePathRootDir", root.join("store").display())
        .with("mappedFileSizeCommitLog", 4 * MIB)
}

/// 200 messages in 14 sealed files, which have expired, and a group that has read 20 of them.
pub(crate) fn with_expired_files(broker: Broker) -> Broker {
    let mut broker = broker.started();
    let user = User::of(&broker);
    user.send_all(0..200, LARGE);
    user.commit(20);
    broker.set("fileReservedTime", 0).restart();
    broker
}

/// The files in one of the store's directories, oldest first.
pub(crate) fn files(broker: &Broker, directory: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(broker.store().join(directory)).unwrap();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.retain(|path| !path.ends_with("ULLAGE"));
    paths.sort();
    paths
}

#[track_caller]
pub(crate) fn wait_for_empty_trash(broker: &Broker) {
    wait_until("an empty trash", || files(broker, "trash").is_empty());
}

/// `ullage retention …`, aimed at this broker.
pub(crate) fn command(broker: &Broker, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ullage"));
    command
        .arg("retention")
        .args(arguments.split(' '))
        .env("ULLAGE_ADMIN", broker.admin_address().to_string())
        .env_remove("ULLAGE_ADMIN_TOKEN")
        .stdin(Stdio::null());
    command
}

/// Its exit code, stdout and stderr.
pub(crate) fn outcome(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, err)
}

#[track_caller]
pub(crate) fn text(broker: &Broker, arguments: &str) -> String {
    let (code, out, err) = outcome(&mut command(broker, arguments));
    assert_eq!(code, 0, "{arguments}: {err}");
    out
}

#[track_caller]
pub(crate) fn json(broker: &Broker, arguments: &str) -> Value {
    serde_json::from_str(&text(broker, &format!("{arguments} --json"))).unwrap()
}

/// The ledger, as lines such as `billing orders 0 20..200 expired`.
pub(crate) fn losses(broker: &Broker) -> Vec<String> {
    let line = |loss: &Value| {
        let [group, topic, queue, from, to, reason] =
            ["group", "topic", "queue", "from", "to", "reason"].map(|name| &loss[name]);
        assert_eq!(
            loss["messages"],
            to.as_u64().unwrap() - from.as_u64().unwrap()
        );
        format!("{group} {topic} {queue} {from}..{to} {reason}").replace('"', "")
    };
    json(broker, "losses")
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

fn body(number: u64, len: usize) -> Vec<u8> {
    let mut body = vec![number as u8; len];
    body[..8].copy_from_slice(&number.to_be_bytes());
    body
}

/// Unless told otherwise it uses queue 0 of [`TOPIC`], as [`GROUP`].
pub(crate) struct User {
    connection: Connection,
    runtime: Runtime,
}

impl User {
    pub(crate) fn of(broker: &Broker) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let connection = runtime
            .block_on(Connection::connect(broker.address()))
            .unwrap();
        Self {
            connection,
            runtime,
        }
    }

    #[track_caller]
    pub(crate) fn ask<T>(&self, ask: impl AsyncFnOnce(&Connection) -> Result<T, ClientError>) -> T {
        self.runtime.block_on(ask(&self.connection)).unwrap()
    }

    /// The message's offset, or the remark that came with code 14. No other code is allowed.
    #[track_caller]
    pub(crate) fn send_to(
        &self,
        topic: &str,
        queue: i32,
        number: u64,
        len: usize,
    ) -> Result<u64, String> {
        self.try_send(topic, queue, &NewMessage::new(body(number, len)))
    }

    #[track_caller]
    pub(crate) fn try_send(
        &self,
        topic: &str,
        queue: i32,
        message: &NewMessage,
    ) -> Result<u64, String> {
        match self
            .runtime
            .block_on(self.connection.send(topic, queue, message))
        {
            Err(error) if error.code() == Some(SERVICE_NOT_AVAILABLE) => Err(error.to_string()),
            sent => Ok(sent.unwrap().queue_offset),
        }
    }

    #[track_caller]
    pub(crate) fn send(&self, number: u64, len: usize) -> Result<u64, String> {
        self.send_to(TOPIC, 0, number, len)
    }

    /// Each message's number is its offset.
    #[track_caller]
    pub(crate) fn send_all(&self, numbers: Range<u64>, len: usize) {
        for number in numbers {
            assert_eq!(self.send(number, len), Ok(number));
        }
    }

    /// Goes on from `next` until the remark of a refusal has `cause` in it, and returns the remark.
    #[track_caller]
    pub(crate) fn send_until_refused(&self, next: &mut u64, cause: &str) -> String {
        let mut remark = String::new();
        wait_until(&format!("a refusal that names {cause:?}"), || {
            match self.send(*next, LARGE) {
                Ok(_) => *next += 1,
                Err(refusal) => remark = refusal,
            }
            remark.contains(cause)
        });
        remark
    }

    #[track_caller]
    pub(crate) fn send_once_accepted(&self, number: u64) {
        wait_until("sends to be accepted", || self.send(number, LARGE).is_ok());
    }

    pub(crate) fn pull(&self, offset: u64) -> Pulled {
        self.ask(async |broker| broker.pull(&Pull::new(GROUP, TOPIC, 0, offset)).await)
    }

    /// The queue holds these messages, whole, and no others.
    #[track_caller]
    pub(crate) fn assert_holds(&self, numbers: Range<u64>) {
        assert_eq!(self.bounds(), numbers);
        let mut next = numbers.start;
        while next < numbers.end {
            let messages = self.pull(next).messages;
            assert!(!messages.is_empty(), "nothing at {next}");
            for message in messages {
                assert_eq!(message.queue_offset, next);
                assert!(
                    message.body == body(next, message.body.len()),
                    "{next} has changed"
                );
                next += 1;
            }
        }
    }

    pub(crate) fn bounds(&self) -> Range<u64> {
        self.ask(async |it| Ok(it.min_offset(TOPIC, 0).await?..it.max_offset(TOPIC, 0).await?))
    }

    pub(crate) fn commit(&self, offset: u64) {
        self.ask(async |broker| broker.commit_offset(GROUP, TOPIC, 0, offset).await);
    }

    pub(crate) fn committed(&self) -> Option<u64> {
        self.ask(async |broker| broker.read_offset(GROUP, TOPIC, 0).await)
    }

    /// As `mqadmin deleteExpiredCommitLog` does.
    #[track_caller]
    pub(crate) fn request_deletion(&self) {
        self.ask(async |broker| {
            broker
                .call(Request::new(DELETE_EXPIRED_COMMITLOG))
                .await?
                .success()
        });
    }
}
