//! Keeps the address in message ids at what `brokerIP1` resolves to, which may come late or change.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use crate::broker::settings::LiveSettings;
use crate::resolve::resolve;

/// A start, or a new leader, waits no longer for DNS.
const TIMEOUT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(1);
const RENEWAL: Duration = Duration::from_secs(5);

/// Returns after the first try, and goes on until this thread's runtime ends.
pub(super) async fn keep_resolving(settings: &Arc<LiveSettings>) {
    let host = &settings.initial.advertised_host;
    if let Ok(ip) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
        return settings.set_store_host(SocketAddr::new(ip, settings.initial.listen_port));
    }
    let mut is_resolved = renew(settings).await;
    if !is_resolved {
        tracing::warn!(
            "brokerIP1 {host:?} does not resolve here yet; until it does, message ids name {}",
            settings.store_host().ip()
        );
    }
    let settings = Arc::clone(settings);
    spawn_local(async move {
        loop {
            sleep(if is_resolved { RENEWAL } else { RETRY }).await;
            is_resolved = renew(&settings).await;
        }
    });
}

/// A name that has stopped resolving keeps its last address.
async fn renew(settings: &LiveSettings) -> bool {
    let name = settings.initial.advertised_address();
    let Ok(Ok(found)) = timeout(TIMEOUT, resolve(&name)).await else {
        return false;
    };
    // DNS may rotate a name's addresses, so the one in use stays while it is among them.
    if !found.contains(&settings.store_host())
        && let Some(address) = found.into_iter().min_by_key(SocketAddr::is_ipv6)
    {
        tracing::info!("brokerIP1 resolves to {}", address.ip());
        settings.set_store_host(address);
    }
    true
}
