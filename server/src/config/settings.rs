//! The broker's settings, and the parser that each key gets.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use ullage_engine::disk::Backend;

use super::addresses::Addresses;
use super::admin::{self, Secret};
use super::features::Features;
use super::host::Host;
use super::in_force::InForce;
use super::modes::ConsumeMode;
use super::name_servers::{Listed, NameServers};
use super::outside::{self, Outside};
use super::pulls::Pulls;
use super::reader::Reader;
use super::replication::{Replication, Role};
use super::retention::Retention;
use super::security::Security;
use super::value::{self, Value, boolean, byte_size, choice, integer, list, millis, name};

/// What the broker runs with. Every value has been checked.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// This has all of the settings as keys and text, for showing.
    pub(crate) in_force: InForce,
    /// The broker.conf, if there is one.
    pub(crate) file: Option<PathBuf>,
    pub(crate) cluster_name: String,
    pub(crate) broker_name: String,
    /// What routes tell clients to connect to, as it was written: a host name, an IPv4 address,
    /// or an IPv6 address with or without brackets. It is never bound.
    pub(crate) advertised_host: String,
    pub(crate) bind_address: IpAddr,
    /// The port is at least 3, as the VIP port is 2 below it.
    pub(crate) listen_port: u16,
    /// Zero means that gRPC has no port.
    pub(crate) grpc_port: u16,
    /// Zero means that there is no embedded name server.
    pub(crate) namesrv_port: u16,
    pub(crate) name_servers: NameServers,
    pub(crate) outside: Outside,
    /// A topic's permission bits, for the whole broker.
    pub(crate) permission: u32,
    pub(crate) security: Security,
    pub(crate) replication: Replication,
    pub(crate) store_dir: PathBuf,
    /// `None` leaves the log in the store.
    pub(crate) log_dir: Option<PathBuf>,
    /// The length of a commitlog file, a multiple of 4096.
    pub(crate) file_bytes: u32,
    pub(crate) sync_flush: bool,
    /// `None` takes io_uring where the host allows it.
    pub(crate) io_backend: Option<Backend>,
    /// The limit on a body. It can exceed `file_bytes`.
    pub(crate) max_message_bytes: u32,
    /// `None` asks for one on each physical core.
    pub(crate) shards: Option<NonZeroUsize>,
    /// The budget is in bytes. `None` leaves the choice to the broker.
    pub(crate) memory_budget: Option<u64>,
    /// Zero turns the scrub off.
    pub(crate) scrub_bytes_per_second: u64,
    pub(crate) auto_create_topics: bool,
    pub(crate) default_queue_count: u32,
    pub(crate) auto_create_groups: bool,
    pub(crate) default_mode: ConsumeMode,
    pub(crate) offset_save_interval: Duration,
    pub(crate) admin_address: SocketAddr,
    pub(crate) admin_token: Option<Secret>,
    /// The keys that `updateBrokerConfig` may not change.
    pub(crate) fixed_keys: Vec<String>,
    pub(crate) retention: Retention,
    pub(crate) features: Features,
    pub(crate) pulls: Pulls,
}

const FLUSH_TYPES: &[(&str, bool)] = &[("SYNC_FLUSH", true), ("ASYNC_FLUSH", false)];
const IO_BACKENDS: &[(&str, Option<Backend>)] = &[
    ("auto", None),
    ("uring", Some(Backend::Uring)),
    ("threads", Some(Backend::Threads)),
];

impl Settings {
    /// Routes tell clients to connect to this.
    pub(crate) fn advertised_address(&self) -> String {
        format!("{}:{}", self.advertised_host, self.listen_port)
    }

    pub(crate) fn forgo_grpc(&mut self) {
        self.grpc_port = 0;
        self.in_force.settle("grpcServerPort", 0);
    }

    #[rustfmt::skip]
    pub(super) fn read(file: &mut Reader, host: &Host) -> Self {
        let listed = Listed::read(file);
        let Addresses { advertised_host, bind_address } = Addresses::read(file, host, &listed);
        let (admin_address, admin_token) = admin::read(file);
        let file_bytes = file.get("mappedFileSizeCommitLog", file_size);
        let (auto_create_topics, default_queue_count, auto_create_groups) = on_demand(file);
        let (listen_port, store_dir) = (file.get("listenPort", integer(3..=u16::MAX)), store_dir(file, host));
        let replication = Replication::read(file, host, (bind_address, listen_port), &store_dir);
        let namesrv_port = file.get("namesrvListenPort", integer(0..=u16::MAX));
        let namesrv_port = if replication.role.may_follow() { 0 } else { namesrv_port };
        let name_servers = NameServers::read(file, host, listed, &advertised_host, namesrv_port);
        let mut settings = Self {
            in_force: InForce::default(),
            file: file.path().map(PathBuf::from),
            cluster_name: file.get("brokerClusterName", name),
            broker_name: file.get("brokerName", name),
            advertised_host,
            bind_address,
            listen_port,
            grpc_port: file.get("grpcServerPort", integer(0..=u16::MAX)),
            namesrv_port,
            outside: Outside::read(file, name_servers.runs_embedded),
            name_servers,
            permission: permission(file),
            security: Security::read(file, host),
            replication,
            store_dir,
            log_dir: file.optional("storePathCommitLog", log_dir),
            file_bytes,
            sync_flush: file.get("flushDiskType", choice(FLUSH_TYPES)),
            io_backend: file.get("ioBackend", choice(IO_BACKENDS)),
            // Clients refuse frames above 16 MiB, and a pull's answer must hold one whole message.
            max_message_bytes: file.get("maxMessageSize", byte_size(1..=15 << 20)),
            shards: file.optional("shards", integer(1..=256)).and_then(NonZeroUsize::new),
            memory_budget: file.optional("memoryBudget", byte_size(8 << 20..=16 << 40)),
            scrub_bytes_per_second: file.get("scrubBytesPerSecond", byte_size(0..=16 << 30)),
            auto_create_topics,
            default_queue_count,
            auto_create_groups,
            default_mode: ConsumeMode::read(file),
            offset_save_interval: file.get("flushConsumerOffsetInterval", millis(1..=3_600_000)),
            admin_address,
            admin_token,
            fixed_keys: file.optional("configBlackList", list(name)).unwrap_or_default(),
            retention: Retention::read(file, file_bytes),
            features: Features::read(file),
            pulls: Pulls::read(file),
        };
        file.settle("brokerIP1", &settings.advertised_host);
        file.settle("bindAddress", settings.bind_address);
        file.settle("storePathRootDir", settings.store_dir.display());
        check_ports(file, &mut settings);
        check_peers(file, &settings);
        settings
    }
}

/// Whether topics are made on demand, with how many queues at most, and whether groups are.
pub(super) fn on_demand(file: &mut Reader) -> (bool, u32, bool) {
    (
        file.get("autoCreateTopicEnable", boolean),
        file.get("defaultTopicQueueNums", integer(1..=1024)),
        file.get("autoCreateSubscriptionGroup", boolean),
    )
}

pub(super) fn permission(file: &mut Reader) -> u32 {
    file.get("brokerPermission", integer(0..=i32::MAX as u32))
}

/// O_DIRECT needs whole blocks, and RocketMQ keeps the size in an `int`.
fn file_size(value: &mut Value) -> Result<u32, String> {
    let bytes: u32 = byte_size(1 << 20..=(2 << 30) - 4096)(value)?;
    if !bytes.is_multiple_of(4096) {
        return Err(format!(
            "write a multiple of 4096, such as {}",
            bytes.next_multiple_of(4096)
        ));
    }
    Ok(bytes)
}

fn store_dir(file: &mut Reader, host: &Host) -> PathBuf {
    match (file.optional("storePathRootDir", value::path), &host.home) {
        (Some(root), _) => root,
        (None, _) if !file.has_file() => "./store".into(),
        (None, Some(home)) => home.join("store"),
        (None, None) => {
            file.refuse(
                "storePathRootDir",
                "this user has no home directory for ~/store; set it",
            );
            PathBuf::new()
        }
    }
}

fn log_dir(value: &mut Value) -> Result<PathBuf, String> {
    if value.text.contains(',') {
        return Err("the log cannot be spread over several directories; name one".into());
    }
    value::path(value)
}

fn check_ports(file: &mut Reader, settings: &mut Settings) {
    let (port, own_port) = (settings.listen_port, settings.namesrv_port);
    if settings.name_servers.runs_embedded && (own_port == port || own_port == port - 2) {
        file.refuse(
            "listenPort",
            format!(
                "the broker takes ports {port} and {}, and the name server {own_port}; change \
                 listenPort or namesrvListenPort",
                port - 2
            ),
        );
    }
    let mut taken = vec![port, port - 2, settings.admin_address.port()];
    taken.extend(Some(own_port).filter(|_| settings.name_servers.runs_embedded));
    let Replication { role, ha_port, .. } = &settings.replication;
    let voting = role
        .voter()
        .map(|it| (it.keys.peers, it.listen_address.port()));
    let optional = [
        ("haListenPort", *ha_port),
        (outside::NAMESRV_PORT_KEY, settings.outside.namesrv_port),
        (outside::GRPC_PORT_KEY, settings.outside.grpc_port),
    ];
    let optional = (optional.into_iter()).filter_map(|(key, port)| Some((key, port?)));
    for (key, port) in optional.chain(voting) {
        if taken.contains(&port) {
            file.refuse(
                key,
                format!("the broker uses port {port} already; give this a port of its own"),
            );
        }
        taken.push(port);
    }
    if settings.grpc_port != 0 && taken.contains(&settings.grpc_port) {
        let text = format!(
            "the broker uses port {} already; give gRPC a port of its own",
            settings.grpc_port
        );
        match file.written("grpcServerPort") {
            Some(_) => file.refuse("grpcServerPort", text),
            None => file.warn("grpcServerPort", text),
        }
        settings.grpc_port = 0;
        file.settle("grpcServerPort", 0);
    }
}

/// Checks that the broker can be found, and that its peers will let it in.
fn check_peers(file: &mut Reader, settings: &Settings) {
    let role = &settings.replication.role;
    if settings.namesrv_port == 0 && settings.name_servers.outside.is_empty() {
        match role {
            Role::Slave { master_address: Some(_) } => {}
            Role::Slave { .. } | Role::Controlled { .. } => file.refuse(
                role.key(),
                "a replica that may follow runs no name server, since routes must outlive it; set namesrvAddr",
            ),
            Role::AsyncMaster | Role::SyncMaster => file.refuse(
                "namesrvListenPort",
                "with no name server of its own, the broker needs a namesrvAddr, or a brokerName and NAMESRV_ADDR",
            ),
        }
    }
    if role.may_follow() {
        settings.security.require_peer_account(file);
    }
}
