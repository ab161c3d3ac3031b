//! The dashboard and the rules, against a Prometheus that scrapes real brokers.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use ullage_protocol::client::{Pop, Pull};
use ullage_testkit::{Broker, Cluster, NameServer, Need, Process, in_new_network, needs};

use crate::kit::*;

const PROMETHEUS: &str = "127.0.0.1:9090";
const TOKEN: &str = "0123456789abcdef";
const TIMEOUT: Duration = Duration::from_secs(60);

#[test]
fn every_panel_gets_data_from_prometheus_and_names_each_line_once() {
    if !needs(&[Need::Root, Need::Tool("prometheus")]) {
        return;
    }
    in_new_network(|| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build().unwrap().block_on(check());
    });
}

async fn check() {
    let name_server = NameServer::new(env!("CARGO_BIN_EXE_ullage"), SCRATCH);
    let replicas = vec![small_broker(), small_broker()];
    let cluster = Cluster::controlled(replicas, vec![name_server]).started();
    let client = with_topic(&cluster.brokers[cluster.await_sync()]).await;
    send_mixed(&client, 0, 30).await;
    client.pull(&Pull::new(GROUP, TOPIC, 0, 0)).await.unwrap();
    client.commit_offset(GROUP, TOPIC, 0, 12).await.unwrap();
    client.pop(&Pop::new("workers", TOPIC)).await.unwrap();
    // Another cluster has a broker of the same name, whose lines must stay out.
    let stranger = small_broker()
        .with("brokerClusterName", "Other")
        .with("adminToken", TOKEN)
        .started();
    let _prometheus = start_prometheus(&[&stranger, &cluster.brokers[0], &cluster.brokers[1]]);

    let dashboard = fs::read(format!("{MONITORING}/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_slice(&dashboard).unwrap();
    let deadline = Instant::now() + TIMEOUT;
    while let Err(fault) = check_panels(&dashboard).and_then(|()| check_rules()) {
        assert!(Instant::now() < deadline, "{fault}");
        // A quantile has a value only while sends come.
        send_mixed(&client, 0, 1).await;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

fn start_prometheus(brokers: &[&Broker]) -> Process {
    let targets = Vec::from_iter(brokers.iter().map(|it| it.admin_address().to_string()));
    let settings = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [format!("{MONITORING}/alerts.yml")],
        "scrape_configs": [{
            "job_name": "ullage",
            "authorization": {"credentials": TOKEN},
            "static_configs": [{"targets": targets}],
        }],
    });
    let directory = brokers[0].directory();
    fs::write(directory.join("prometheus.yml"), settings.to_string()).unwrap();
    let mut command = Command::new("prometheus");
    command
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"])
        .arg(format!("--web.listen-address={PROMETHEUS}"))
        .current_dir(directory);
    Process::spawn(command, &directory.join("prometheus.log"))
}

fn ask(route: &str, parameters: &[(&str, &str)]) -> Result<Value, String> {
    let config = ureq::Agent::config_builder().proxy(None).build();
    let request = ureq::Agent::from(config).get(format!("http://{PROMETHEUS}/api/v1/{route}"));
    let answer = request.query_pairs(parameters.iter().copied()).call();
    let body = answer.and_then(|mut answer| answer.body_mut().read_to_vec());
    let body = body.map_err(|error| format!("{route} {parameters:?}: {error}"))?;
    Ok(serde_json::from_slice::<Value>(&body).unwrap()["data"].take())
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Each variable's name and its value, as Grafana chooses when the dashboard is opened.
struct Variables(Vec<(String, String)>);

impl Variables {
    fn choose(dashboard: &Value) -> Result<Self, String> {
        let mut chosen = Self(vec![("$__rate_interval".into(), "10s".into())]);
        let variables = items(&dashboard["templating"]["list"]).iter();
        for variable in variables.filter(|it| it["type"] == "query") {
            let query = chosen.fill(text(&variable["query"]));
            let arguments = query.strip_prefix("label_values(").unwrap();
            let (series, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
            let values = ask(&format!("label/{label}/values"), &[("match[]", series)])?;
            let values = Vec::from_iter(items(&values).iter().map(text));
            let first = values.first().ok_or(format!("{query} gives nothing"))?;
            let value = match variable["includeAll"] == true {
                true => format!("({})", values.join("|")),
                false => (*first).to_owned(),
            };
            (chosen.0).push((format!("${}", text(&variable["name"])), value));
        }
        Ok(chosen)
    }

    fn fill(&self, query: &str) -> String {
        let replace = |query: String, (name, value): &(String, String)| query.replace(name, value);
        self.0.iter().fold(query.to_owned(), replace)
    }
}

fn check_panels(dashboard: &Value) -> Result<(), String> {
    let up = ask("query", &[("query", "sum(up)")])?;
    if up["result"][0]["value"][1] != "3" {
        return Err(format!("not every broker is scraped: {up}"));
    }
    let variables = Variables::choose(dashboard)?;
    let panels = items(&dashboard["panels"]);
    assert!(panels.len() > 10);
    (panels.iter()).try_for_each(|panel| check_panel(panel, &variables))
}

fn check_panel(panel: &Value, variables: &Variables) -> Result<(), String> {
    let (title, mut legends) = (&panel["title"], BTreeSet::new());
    let columns = items(&panel["transformations"][0]["options"]["include"]["names"]);
    for target in items(&panel["targets"]) {
        let query = variables.fill(text(&target["expr"]));
        let data = ask("query", &[("query", &query)])?;
        let lines = items(&data["result"]);
        if lines.is_empty() || lines.iter().any(|line| line["value"][1] == "NaN") {
            return Err(format!("{title} has no data for {query}"));
        }
        for line in lines {
            // A table's row is told from the others by its columns.
            let mut legend = match target["legendFormat"].as_str() {
                Some(format) => format.to_owned(),
                None => String::from_iter(columns.iter().map(|it| braced(text(it)))),
            };
            for (label, value) in line["metric"].as_object().unwrap() {
                legend = legend.replace(&braced(label), text(value));
            }
            assert!(!legend.contains("{{"), "{title} lacks a label: {legend}");
            assert!(legends.insert(legend), "{title} names two alike: {data}");
        }
    }
    Ok(())
}

fn braced(label: &str) -> String {
    ["{{", label, "}}"].concat()
}

/// Every rule is evaluated without an error, and the one for the group that is away is set off.
fn check_rules() -> Result<(), String> {
    let data = ask("rules", &[])?;
    let rules = items(&data["groups"][0]["rules"]);
    if let Some(rule) = rules.iter().find(|rule| rule["health"] != "ok") {
        return Err(format!("a rule is not evaluated: {rule}"));
    }
    let is_behind = |it: &Value| it["name"] == "UllageGroupBehind" && it["state"] == "pending";
    (rules.iter().any(is_behind).then_some(())).ok_or(format!("no group is behind: {data}"))
}
