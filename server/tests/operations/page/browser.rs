//! Drives Chromium through its DevTools protocol, on a pair of pipes. It ends when they close.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;
use ullage_testkit::Broker;

use crate::kit::SCRATCH;

const WAIT_TIMEOUT: Duration = Duration::from_secs(90);
const START: &str = "exec chromium --headless --no-sandbox --disable-gpu --no-proxy-server \
    --disable-background-networking --disable-component-update --remote-debugging-pipe \
    --user-data-dir=\"$HOME\" about:blank 3<&0 4>&1 </dev/null >/dev/null 2>&1";

pub(super) struct Browser {
    process: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    last_id: u64,
    /// These are the scripts' errors, and what the page's policy has blocked.
    pub(super) complaints: Vec<String>,
    _home: TempDir,
}

impl Browser {
    /// Call this in a network of its own.
    pub(super) fn start() -> Self {
        let home = TempDir::new_in(SCRATCH).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", START]).env("HOME", home.path());
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut browser = Self {
            answers: BufReader::new(process.stdout.take().unwrap()),
            process,
            session: None,
            last_id: 0,
            complaints: Vec::new(),
            _home: home,
        };
        let permissions = ["clipboardReadWrite", "clipboardSanitizedWrite"];
        browser.call(
            "Browser.grantPermissions",
            json!({"permissions": permissions}),
        );
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let tab = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", tab)["sessionId"].take());
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser.call(
            "Emulation.setFocusEmulationEnabled",
            json!({"enabled": true}),
        );
        browser
    }

    pub(super) fn open(&mut self, broker: &Broker, path: &str) {
        let url = format!("http://{}{path}", broker.admin_address());
        self.navigate(&format!("location.href = {}", json!(url)));
    }

    /// Follows the first link with this text.
    pub(super) fn follow(&mut self, text: &str) {
        self.navigate(&format!(
            "[...document.links].find(it => it.textContent == {}).click()",
            json!(text)
        ));
    }

    /// Runs a script that leads to another page, and waits for that.
    pub(super) fn navigate(&mut self, script: &str) {
        self.run(&format!("window.isOld = true; {script}"));
        self.until("!window.isOld && document.readyState == 'complete'");
    }

    pub(super) fn resize(&mut self, width: u32) {
        let size = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    pub(super) fn type_in(&mut self, selector: &str, text: &str) {
        self.run(&format!(
            "{{ const it = document.querySelector({}); it.focus(); it.select() }}",
            json!(selector)
        ));
        self.call("Input.insertText", json!({"text": text}));
    }

    #[track_caller]
    pub(super) fn run(&mut self, script: &str) -> Value {
        let mut outcome = self.evaluate(script);
        assert!(outcome["exceptionDetails"].is_null(), "{script}: {outcome}");
        outcome["result"]["value"].take()
    }

    #[track_caller]
    pub(super) fn shows(&mut self, selector: &str, text: &str) {
        let (selector, text) = (json!(selector), json!(text));
        self.until(&format!(
            "document.querySelector({selector})?.innerText.includes({text})"
        ));
    }

    #[track_caller]
    pub(super) fn until(&mut self, condition: &str) {
        let start = Instant::now();
        while self.evaluate(condition)["result"]["value"] != true {
            if start.elapsed() > WAIT_TIMEOUT {
                let page = self.run("document.body.innerText");
                panic!(
                    "waited in vain for {condition}, with {page} and {:?}",
                    self.complaints
                );
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    fn evaluate(&mut self, script: &str) -> Value {
        let script = json!({"expression": script, "returnByValue": true, "awaitPromise": true, "userGesture": true});
        self.call("Runtime.evaluate", script)
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut call = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            call["sessionId"] = session.clone();
        }
        write!(self.process.stdin.as_ref().unwrap(), "{call}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "the browser has ended");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == self.last_id {
                return message["result"].take();
            }
            if message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["source"] == "security"
            {
                self.complaints.push(message["params"].to_string());
            }
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.process.wait();
    }
}
