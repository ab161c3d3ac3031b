//! SQL92 filters that could be taken for something else than was written.

use serde_json::json;
use ullage_protocol::client::Request;
use ullage_protocol::request::CHECK_CLIENT_CONFIG;
use ullage_protocol::response::SUBSCRIPTION_PARSE_FAILED;
use ullage_testkit::broker;
use ullage_testkit::talk::{GROUP, TOPIC, assert_refused, with_topic};

#[tokio::test]
async fn a_filter_that_is_read_only_in_part_is_refused_with_the_position() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    for (filter, fault) in [
        ("a = 1 ADN b = 2", "character 7: expected an operator"),
        ("name LIKE 'x%'", "character 6: there is no LIKE"),
    ] {
        let subscription = json!({"topic": TOPIC, "expressionType": "SQL92", "subString": filter});
        let body = json!({"clientId": "only", "group": GROUP, "subscriptionData": subscription});
        let check = Request::new(CHECK_CLIENT_CONFIG).body(body.to_string());
        assert_refused(&client, check, SUBSCRIPTION_PARSE_FAILED, fault).await;
    }
}
