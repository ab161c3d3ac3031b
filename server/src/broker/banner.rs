//! The lines that the broker prints once it is ready.

use std::net::SocketAddr;

use ullage_engine::Report;
use ullage_engine::retention::{Level, Rules};
use ullage_tuning::Placement;

use super::node::Node;
use crate::config::Settings;

pub(super) fn print(node: &Node, placement: &Placement, report: &Report) {
    let Settings {
        broker_name,
        cluster_name,
        bind_address,
        listen_port,
        store_dir,
        ..
    } = &node.settings;
    let at = |port: u16| SocketAddr::new(*bind_address, port);
    let store = match report {
        Report { is_new: true, .. } => "new".to_owned(),
        Report {
            files,
            scanned_files,
            ..
        } => format!("log files: {files}, recovered: {scanned_files}"),
    };
    let flush = match node.options.sync_flush {
        true => "SYNC_FLUSH: acknowledged messages survive power loss",
        false => "ASYNC_FLUSH: acknowledged messages survive kill -9, and power loss after 500 ms",
    };
    let lines = [
        format!("Ullage {}", env!("CARGO_PKG_VERSION")),
        format!("name server  {}", name_servers(&node.settings)),
        format!(
            "broker       {} (VIP {}), {broker_name} in {cluster_name}, advertised as {}",
            at(*listen_port),
            listen_port - 2,
            node.advertised_address()
        ),
        format!("security     {}", security(&node.settings)),
        format!("admin API    http://{}", node.settings.admin_address),
        format!("store        {store_dir:?} ({store})"),
        format!(
            "shards       {} on CPUs {:?}, {} MiB of memory each",
            node.options.shards,
            placement.shard_cpus,
            node.options.shard_memory_bytes >> 20
        ),
        format!("flush        {flush}"),
        format!(
            "retention    {}",
            retention(&node.settings.retention.rules).join("\n             ")
        ),
        "ready\n".to_owned(),
    ];
    warn_of_open_doors(&node.settings);
    // A closed stdout is no reason to stop serving.
    let _ = std::io::Write::write_all(&mut std::io::stdout(), lines.join("\n").as_bytes());
}

fn name_servers(settings: &Settings) -> String {
    let own = SocketAddr::new(settings.bind_address, settings.namesrv_port);
    match (
        settings.name_servers.runs_embedded,
        settings.name_servers.outside.join(", "),
    ) {
        (true, outside) if outside.is_empty() => own.to_string(),
        (true, outside) => format!("{own}, and registering with {outside}"),
        (false, outside) => format!("none of its own; registering with {outside}"),
    }
}

fn security(settings: &Settings) -> String {
    let acl = settings.security.acl_file.as_ref();
    let acl = acl.map_or("no ACL".to_owned(), |file| format!("ACL from {file:?}"));
    let Some(tls) = &settings.security.tls else {
        return format!("{acl}, no TLS");
    };
    let mode = if tls.is_enforced {
        "required"
    } else {
        "optional"
    };
    let certificate = if tls.identity.is_none() {
        " (self-signed)"
    } else {
        ""
    };
    format!("{acl}, TLS {mode}{certificate}")
}

fn warn_of_open_doors(settings: &Settings) {
    let has_acl = settings.security.acl_file.is_some();
    if !has_acl && !settings.bind_address.to_canonical().is_loopback() {
        tracing::warn!(
            "listening on {} with no ACL: any client that gets in can read, send and delete every \
             message; set aclEnable=true, or bindAddress=127.0.0.1",
            settings.bind_address
        );
    }
    if has_acl && settings.admin_token.is_none() {
        tracing::warn!(
            "the ACL does not cover the admin API, which every user of this host can reach; set adminToken"
        );
    }
}

fn retention(rules: &Rules) -> Vec<String> {
    let limit = |level| rules.limits.describe(level);
    let hours: Vec<String> = rules
        .windows
        .hours
        .iter()
        .map(|hour| format!("at {hour:02}:00 or "))
        .collect();
    let mut lines = vec![
        format!(
            "files expire after {} h, and go {}{}",
            rules.reserved_time.as_secs() / 3600,
            hours.concat(),
            limit(Level::Expire)
        ),
        match rules.force {
            true => format!("unexpired files go {}", limit(Level::Force)),
            false => {
                "unexpired files stay however full the disk is (cleanFileForciblyEnable=false)"
                    .to_owned()
            }
        },
        format!("sends are refused {}", limit(Level::Refuse)),
    ];
    lines.extend(
        rules
            .max_log_bytes
            .map(|cap| format!("the log is kept within {} MiB (retentionBytes)", cap >> 20)),
    );
    lines.extend(
        rules
            .retain_unconsumed
            .then(|| "no file goes while it holds unread messages (retainUnconsumed)".to_owned()),
    );
    lines
}
