//! The lines that the broker prints once it is ready.

use std::net::SocketAddr;

use ullage_engine::Report;
use ullage_engine::retention::{Early, Level, Rules};
use ullage_tuning::Medium;

use super::layout::Layout;
use super::medium;
use crate::config::{Origin, Settings};

pub(super) fn print(settings: &Settings, layout: &Layout, report: Option<&Report>) {
    let Settings {
        broker_name,
        cluster_name,
        bind_address,
        listen_port,
        store_dir,
        ..
    } = settings;
    let at = |port: u16| SocketAddr::new(*bind_address, port);
    let store = match report {
        None => "a replica".to_owned(),
        Some(Report { is_new: true, .. }) => "new".to_owned(),
        Some(Report {
            files,
            scanned_files,
            ..
        }) => format!("log files: {files}, recovered: {scanned_files}"),
    };
    let lines = [
        format!("Ullage {}", env!("CARGO_PKG_VERSION")),
        format!("name server  {}", name_servers(settings)),
        format!(
            "broker       {} (VIP {}), {broker_name} in {cluster_name}, advertised as {}",
            at(*listen_port),
            listen_port - 2,
            settings.advertised_address()
        ),
        match settings.grpc_port {
            0 => "gRPC         off; set grpcServerPort to a free port".to_owned(),
            port => format!("gRPC         {}", at(port)),
        },
        format!(
            "reach        {}",
            [reach(settings), &outside(settings)].concat()
        ),
        format!("security     {}", settings.security),
        format!("admin API    http://{}", settings.admin_address),
        format!("store        {store_dir:?} ({store})"),
        format!(
            "shards       {} on CPUs {:?}, up to {} MiB of memory each",
            layout.placement.shard_cpus.len(),
            layout.placement.shard_cpus,
            layout.share_bytes() >> 20
        ),
        format!("flush        {}", flush(settings)),
        format!(
            "retention    {}",
            retention(&settings.retention.rules).join("\n             ")
        ),
        "ready\n".to_owned(),
    ];
    warn_of_open_doors(settings);
    // A closed stdout is no reason to stop serving.
    let _ = std::io::Write::write_all(&mut std::io::stdout(), lines.join("\n").as_bytes());
}

fn reach(settings: &Settings) -> &'static str {
    let is_local = settings.bind_address.to_canonical().is_loopback();
    match (is_local, settings.in_force.origin("bindAddress")) {
        (false, _) => "other machines too",
        (true, Origin::Default) => "this host only; set brokerIP1 to serve other machines",
        (true, _) => "this host only; change bindAddress to serve other machines",
    }
}

fn outside(settings: &Settings) -> String {
    let outside = &settings.outside;
    let parts = [
        (outside.address.as_ref()).map(|it| format!("advertised as {it}")),
        (outside.namesrv_port).map(|it| format!("routes at port {it}")),
        (outside.grpc_address.as_ref()).map(|it| format!("gRPC advertised as {it}")),
        (outside.grpc_port).map(|it| format!("gRPC at port {it}")),
    ];
    match Vec::from_iter(parts.into_iter().flatten()).join(", ") {
        parts if parts.is_empty() => parts,
        parts => format!("\noutside      {parts}"),
    }
}

fn flush(settings: &Settings) -> String {
    let (mode, survived) = match settings.sync_flush {
        true => ("SYNC_FLUSH", "power loss"),
        false => ("ASYNC_FLUSH", "kill -9, and power loss after 500 ms"),
    };
    match medium::weakest(settings).0 {
        Medium::Disk => format!("{mode}: acknowledged messages survive {survived}"),
        Medium::DiskCache => format!(
            "{mode}, on a mount without barriers: power loss costs messages, unless the disk's cache has a battery"
        ),
        Medium::Memory => {
            format!("{mode}, but the store is in memory: a reboot loses every message")
        }
    }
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

fn warn_of_open_doors(settings: &Settings) {
    let is_guarded = settings.security.keeps_strangers_out();
    if !is_guarded && !settings.bind_address.to_canonical().is_loopback() {
        tracing::warn!(
            "listening on {} with no ACL: any client that gets in can read, send and delete every \
             message; set authenticationEnabled=true, or bindAddress=127.0.0.1",
            settings.bind_address
        );
    }
    if is_guarded && settings.admin_token.is_none() {
        tracing::warn!(
            "every user of this host can read the admin API, and none can change anything through it; set adminToken"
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
        match rules.early {
            Early::Read => format!("files that every group has read go {}", limit(Level::Force)),
            Early::Any => format!("unexpired files go {}, read or not", limit(Level::Force)),
            Early::Never => {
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
