//! RocketMQ's clients against a broker with two shards.
//!
//! The scenarios, and their assertions, are in `../peers`. With `ULLAGE_TEST_STOCK` set they run
//! against stock RocketMQ instead, which shows that they ask for what RocketMQ does.

use std::env;

use ullage_testkit::{Client, Need, Stock, broker, needs};

const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

/// A module of tests, one for each client, that runs some scenarios on a broker of its own.
macro_rules! scenarios {
    ($module:ident, $settings:expr, { $($test:ident: $client:ident $scenarios:expr),+ $(,)? }) => {
        mod $module {
            use super::*;
            $(
                #[test]
                fn $test() {
                    crate::run(ullage_testkit::Client::$client, &$scenarios, &$settings);
                }
            )+
        }
    };
}

mod basics;
mod dialect;
mod features;
mod grpc;

fn is_on_stock() -> bool {
    env::var_os("ULLAGE_TEST_STOCK").is_some()
}

fn run(client: Client, scenarios: &[&str], settings: &[(&str, &str)]) {
    if is_on_stock() {
        run_on_stock(client, scenarios, settings);
    } else if needs(&[Need::Client(client)]) {
        let mut broker = broker!();
        for (key, value) in settings {
            broker.set(key, value);
        }
        broker.start();
        client.run(broker.name_server(), scenarios, SCRATCH);
        let status = broker.terminate().status;
        assert!(status.success(), "SIGTERM ended the broker with {status}");
    }
}

fn run_on_stock(client: Client, scenarios: &[&str], settings: &[(&str, &str)]) {
    if needs(&[Need::Client(client), Need::Stock]) {
        let stock = Stock::start(SCRATCH, settings);
        stock.inside(|| client.run(stock.name_server(), scenarios, SCRATCH));
    }
}

/// Keeps the reference usable between runs of `make test-stock`.
#[test]
fn stock_rocketmq_starts_and_serves() {
    run_on_stock(Client::Go, &["sync"], &[]);
}
