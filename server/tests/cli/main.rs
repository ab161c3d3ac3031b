//! The commands that speak RocketMQ's protocol, as a user runs them, on Ullage and on stock RocketMQ.

mod groups;
mod kit;
mod messages;
mod mistakes;
mod topics;

use kit::Cli;
use ullage_testkit::{Need, Stock, broker, needs};

/// Each scenario is a test on Ullage. On RocketMQ, which is slow to start, they share one.
macro_rules! scenarios {
    ($($module:ident::$name:ident),* $(,)?) => {
        mod on_ullage {
            $(#[test]
            fn $name() {
                let broker = super::broker!().started();
                super::$module::$name(&super::Cli(broker.name_server()));
            })*
        }

        #[test]
        fn on_stock_rocketmq() {
            if needs(&[Need::Stock]) {
                let stock = Stock::start(env!("CARGO_TARGET_TMPDIR"), &[]);
                stock.inside(|| {
                    let cli = Cli(stock.name_server());
                    cli.wait_for_topic("TBW102");
                    $($module::$name(&cli);)*
                });
            }
        }
    };
}

scenarios!(
    messages::a_message_goes_round,
    messages::lines_come_back_in_order_across_queues,
    messages::a_group_resumes_after_what_was_printed,
    messages::tags_are_matched_by_text_and_not_by_hash,
    messages::follow_waits_for_the_topic_and_then_for_messages,
    messages::odd_bodies_are_escaped_or_decompressed,
    messages::a_closed_pipe_loses_nothing,
    topics::a_topic_is_created_changed_and_deleted,
    messages::messages_are_looked_up,
    groups::a_group_is_shown_and_reset,
    groups::dead_letters_are_listed_exported_and_resent_once,
    mistakes::mistakes_name_their_cure,
);
