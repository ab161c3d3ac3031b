//! The status page, in a real browser.

use std::process::Command;

use ullage_testkit::{Need, in_new_network, needs, run};

use crate::kit::*;

#[test]
fn it_shows_verdicts_with_no_network_and_keeps_clients_text_as_text() {
    if !needs(&[Need::Root, Need::Tool("chromium")]) {
        return;
    }
    let visit = async || {
        let broker = small_broker().started();
        let (one, other) = (with_topic(&broker).await, connect(&broker).await);
        send_mixed(&one, 0, 30).await;
        one.heartbeat(&member("<img id=injected src=x>", GROUP, "paid"))
            .await
            .unwrap();
        other
            .heartbeat(&member("second", GROUP, "other"))
            .await
            .unwrap();
        let mut browser = Command::new("chromium");
        browser
            .args([
                "--headless",
                "--no-sandbox",
                "--disable-gpu",
                "--no-proxy-server",
            ])
            .args([
                "--disable-background-networking",
                "--disable-component-update",
            ])
            .args(["--enable-logging=stderr", "--dump-dom"])
            .arg(format!(
                "--user-data-dir={}/browser",
                broker.directory().display()
            ))
            .arg(format!("http://{}/?paused", broker.admin_address()))
            .env("HOME", broker.directory());
        run(&mut browser).exits(0)
    };
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
    };
    let page = in_new_network(|| runtime().block_on(visit()));
    for part in [
        "Needs attention",
        "billing",
        "subscriptions conflict",
        "<svg",
        "Next deletion",
        "&lt;img id=injected",
    ] {
        assert!(page.out.contains(part), "no {part:?} in {}", page.out);
    }
    assert!(!page.out.contains("<img id=\"injected\"") && !page.out.contains("<script"));
    assert!(
        !page.err.contains(":CONSOLE"),
        "the browser complains: {}",
        page.err
    );
}
