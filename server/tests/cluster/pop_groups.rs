//! What the tests of moving in and out do with POP groups.

use std::time::Duration;

use ullage_protocol::body::RequestMode;
use ullage_protocol::client::{Connection, Leased, Message, Pop, Request};
use ullage_protocol::request::*;

use crate::assignments::{modes, set_mode};
use crate::kit::*;

const JOBS: &str = "jobs";
const WORKERS: &str = "workers";
const IN_ORDER: &str = "in-order";
pub(crate) const RETRIES: &str = "%RETRY%workers_jobs";
const HOUR: Duration = Duration::from_secs(3600);

/// Messages that RocketMQ has delivered, with the part of their receipts that they share.
struct StockPop {
    leased: Vec<Leased>,
    receipt: String,
    revive_queue: String,
}

impl StockPop {
    async fn take(client: &Connection, pop: Pop<'_>) -> Self {
        // RocketMQ refuses a pop that it comes to more than half a second after its wait.
        let wait = Duration::from_secs(20);
        let answer = ask(client, Pop { wait, ..pop }.request()).await;
        let fields = &answer.header.fields;
        let (pop_time, revive_queue) = (
            fields.parse("popTime").unwrap(),
            fields.text("reviveQid").unwrap(),
        );
        let each = Message::decode_all(&answer.body).unwrap().into_iter();
        let leased = Vec::from_iter(each.map(|message| Leased {
            message,
            group: pop.group.into(),
            pop_time,
        }));
        let (start, invisible) = (leased[0].message.queue_offset, pop.invisible.as_millis());
        Self {
            leased,
            receipt: format!("{start} {pop_time} {invisible} {revive_queue} 0 broker-a 0"),
            revive_queue: revive_queue.to_owned(),
        }
    }

    fn about(&self, index: usize, code: i32) -> Request {
        let leased = &self.leased[index];
        let receipt = format!("{} {}", self.receipt, leased.message.queue_offset);
        leased.request(code).field("extraInfo", &*receipt)
    }
}

fn pop(group: &str, max_messages: u32) -> Pop<'_> {
    Pop {
        max_messages,
        invisible: HOUR,
        is_ordered: group == IN_ORDER,
        ..Pop::new(group, JOBS)
    }
}

async fn send_jobs(client: &Connection, label: &str, count: u32) {
    for number in 0..count {
        let job = message(&format!("{label}{number}"));
        client.send(JOBS, 0, &job).await.unwrap();
    }
    read_with(client, JOBS, 0, &[&format!("{label}{}", count - 1)]).await;
}

fn sorted_names(leased: &[Leased]) -> Vec<String> {
    let mut all = names(&Vec::from_iter(leased.iter().map(|it| it.message.clone())));
    all.sort();
    all
}

async fn take_all(client: &Connection, group: &str) -> Vec<String> {
    sorted_names(&client.pop(&pop(group, 32)).await.unwrap())
}

/// Leaves j0 and j2 in flight in both groups, and j4 to be revived for the workers. Returns the
/// receipts of those in flight.
pub(crate) async fn pop_from_stock(client: &Connection) -> [Leased; 4] {
    client.create_topic(JOBS, 1).await.unwrap();
    ask(client, set_mode(WORKERS, JOBS, RequestMode::Pop, 0)).await;
    send_jobs(client, "j", 8).await;
    let long = StockPop::take(client, pop(WORKERS, 4)).await;
    assert_eq!(sorted_names(&long.leased), ["j0", "j1", "j2", "j3"]);
    ask(client, long.about(1, ACK_MESSAGE)).await;
    let fourth = serde_json::json!({"brokerName": "broker-a", "acks": [{
        "c": WORKERS, "t": JOBS, "r": "0", "so": 0, "q": 0, "rq": long.revive_queue,
        "pt": long.leased[0].pop_time, "it": HOUR.as_millis() as u64, "b": "CA==",
    }]});
    ask(
        client,
        Request::new(BATCH_ACK_MESSAGE).body(fourth.to_string()),
    )
    .await;
    let hide = long.about(2, CHANGE_MESSAGE_INVISIBLE_TIME);
    let hidden = ask(client, hide.field("invisibleTime", 7_200_000)).await;
    let hidden = Leased {
        pop_time: hidden.header.fields.parse("popTime").unwrap(),
        ..long.leased[2].clone()
    };

    let brief = Pop {
        invisible: Duration::from_secs(2),
        ..pop(WORKERS, 1)
    };
    StockPop::take(client, brief).await;

    let ordered = StockPop::take(client, pop(IN_ORDER, 3)).await;
    ask(client, ordered.about(1, ACK_MESSAGE)).await;
    [
        &long.leased[0],
        &hidden,
        &ordered.leased[0],
        &ordered.leased[2],
    ]
    .map(Leased::clone)
}

pub(crate) async fn await_revival(client: &Connection) {
    read_with(client, RETRIES, 0, &["j4"]).await;
}

/// RocketMQ's receipts hold, and nothing that it had seen acknowledged comes again.
pub(crate) async fn go_on_with_workers(client: &Connection, [first, second, ..]: &[Leased; 4]) {
    assert_eq!(modes(client).await, ["jobs workers Pop"]);
    assert_eq!(take_all(client, WORKERS).await, ["j4", "j5", "j6", "j7"]);
    for leased in [first, second] {
        client.hide(leased, Duration::ZERO).await.unwrap();
    }
    assert_eq!(take_all(client, WORKERS).await, ["j0", "j2"]);
}

pub(crate) async fn go_on_in_order(client: &Connection, [.., first, second]: &[Leased; 4]) {
    assert_eq!(take_all(client, IN_ORDER).await, NONE);
    for leased in [first, second] {
        client.hide(leased, Duration::ZERO).await.unwrap();
    }
    assert_eq!(take_all(client, IN_ORDER).await, ["j0", "j2"]);
}

/// A slave is not told of ordered pops, so such a group goes on from its offset.
pub(crate) async fn start_over_in_order(client: &Connection) {
    let all = Vec::from_iter((0..8).map(|number| format!("j{number}")));
    assert_eq!(take_all(client, IN_ORDER).await, all);
}

/// Leaves k1 and k3 in flight, with k2 acknowledged between them. All earlier jobs have expired.
pub(crate) async fn pop_from_ullage(client: &Connection) {
    send_jobs(client, "k", 5).await;
    let leased = client.pop(&pop(WORKERS, 4)).await.unwrap();
    assert_eq!(sorted_names(&leased), ["k0", "k1", "k2", "k3"]);
    for index in [0, 2] {
        client.ack(&leased[index]).await.unwrap();
    }
}

pub(crate) async fn finish_jobs_with_stock(client: &Connection) {
    assert_eq!(modes(client).await, ["jobs workers Pop"]);
    let rest = StockPop::take(client, pop(WORKERS, 32)).await;
    assert_eq!(sorted_names(&rest.leased), ["k1", "k2", "k3", "k4"]);
}
