//! The keys that give a broker its part among the replicas of one broker name.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::host::Host;
use super::reader::Reader;
use super::value::{self, Value, boolean, choice, host_and_port, integer, list};
use super::voter::{IN_BROKER, MAX_VOTERS, VoterSettings};

const ROLE_KEY: &str = "brokerRole";
const CONTROLLED_KEY: &str = "enableControllerMode";
const CONTROLLERS_KEY: &str = "controllerAddr";
const MASTER_KEY: &str = "haMasterAddress";
const HOOK_KEY: &str = "promotionHook";

#[derive(Clone, Debug)]
pub(crate) struct Replication {
    pub(crate) role: Role,
    /// With fewer copies than this, the leader's own included, sends are refused.
    pub(crate) min_in_sync: usize,
    /// There is one only if it was stated, or for a `SYNC_MASTER`.
    pub(crate) ha_port: Option<u16>,
    /// This program is run when the replica begins to lead.
    pub(crate) promotion_hook: Option<PathBuf>,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub(crate) enum Role {
    AsyncMaster,
    SyncMaster,
    Slave {
        /// Without it, the name servers say where the master is.
        master_address: Option<String>,
    },
    Controlled {
        controllers: Vec<String>,
        /// With DLedger's keys, the broker is itself one of the controllers.
        voter: Option<VoterSettings>,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum FixedRole {
    AsyncMaster,
    SyncMaster,
    Slave,
}

const FIXED_ROLES: &[(&str, FixedRole)] = &[
    ("ASYNC_MASTER", FixedRole::AsyncMaster),
    ("SYNC_MASTER", FixedRole::SyncMaster),
    ("SLAVE", FixedRole::Slave),
];

impl Replication {
    pub(super) fn read(
        file: &mut Reader,
        host: &Host,
        (bind, listen_port): (IpAddr, u16),
        store_dir: &Path,
    ) -> Self {
        let fixed = file.get(ROLE_KEY, choice(FIXED_ROLES));
        // RocketMQ's examples for controller mode have -1.
        let id = file.get("brokerId", integer(-1..=i64::from(i32::MAX)));
        let master_address = file.optional(MASTER_KEY, address);
        let has_master_address = master_address.is_some();
        let role = controlled(file, host, bind, store_dir)
            .unwrap_or_else(|| fixed_role(file, fixed, id, master_address));
        let is_slave = matches!(role, Role::Slave { .. });
        if has_master_address && !is_slave {
            file.warn(
                MASTER_KEY,
                "it has no effect except on a SLAVE with a fixed role",
            );
        }
        let promotion_hook = file.optional(HOOK_KEY, value::path);
        if promotion_hook.is_some() && matches!(role, Role::AsyncMaster | Role::SyncMaster) {
            file.warn(HOOK_KEY, "it has no effect on a master with a fixed role");
        }
        // As in RocketMQ, 0 stands for no choice.
        let stated_port =
            (file.optional("haListenPort", integer(0..=u16::MAX))).filter(|&port| port != 0);
        let usual_port = listen_port
            .checked_add(1)
            .filter(|_| role == Role::SyncMaster);
        Self {
            min_in_sync: min_in_sync(file, &role),
            ha_port: stated_port.or(usual_port),
            promotion_hook,
            role,
        }
    }
}

impl Role {
    /// Whether another replica may lead. Routes then come from name servers that outlive this one.
    pub(crate) fn may_follow(&self) -> bool {
        matches!(self, Self::Slave { .. } | Self::Controlled { .. })
    }

    pub(crate) fn voter(&self) -> Option<&VoterSettings> {
        match self {
            Self::Controlled { voter, .. } => voter.as_ref(),
            _ => None,
        }
    }

    /// The key that asks for a role which [may follow](Self::may_follow).
    pub(super) fn key(&self) -> &'static str {
        match self {
            Self::Controlled { voter: Some(_), .. } => IN_BROKER.switch,
            Self::Controlled { .. } => CONTROLLED_KEY,
            _ => ROLE_KEY,
        }
    }
}

fn controlled(file: &mut Reader, host: &Host, bind: IpAddr, store_dir: &Path) -> Option<Role> {
    let (is_controlled, votes) = (
        file.get(CONTROLLED_KEY, boolean),
        file.get(IN_BROKER.switch, boolean),
    );
    let listed = file.optional(CONTROLLERS_KEY, controllers);
    let directory = store_dir.join("controller");
    let voter = VoterSettings::read(file, host, &IN_BROKER, votes, bind, directory);
    match (is_controlled, file.written(CONTROLLERS_KEY).is_some()) {
        (true, _) if votes => file.refuse(
            CONTROLLED_KEY,
            "with enableDLegerCommitLog the brokers are their own controllers; remove one of the two",
        ),
        (true, false) => file.refuse(
            CONTROLLED_KEY,
            "set controllerAddr too, to the addresses in the name servers' controllerDLegerPeers",
        ),
        (false, true) => file.warn(CONTROLLERS_KEY, "it has no effect without enableControllerMode=true"),
        _ => {}
    }
    let controllers = match &voter {
        Some(voter) => Vec::from_iter(voter.peers.iter().map(|peer| peer.address.clone())),
        None => listed.unwrap_or_default(),
    };
    (is_controlled || votes).then_some(Role::Controlled { controllers, voter })
}

fn fixed_role(file: &mut Reader, role: FixedRole, id: i64, master_address: Option<String>) -> Role {
    match (role == FixedRole::Slave, id) {
        (true, ..=0) => file.refuse(
            ROLE_KEY,
            "a slave needs a brokerId of its own; set brokerId=1, or higher",
        ),
        (false, ..=-1 | 1..) => file.refuse(
            "brokerId",
            "a master's is 0; write that, or set brokerRole=SLAVE",
        ),
        _ => {}
    }
    match role {
        FixedRole::AsyncMaster => Role::AsyncMaster,
        FixedRole::SyncMaster => Role::SyncMaster,
        FixedRole::Slave => Role::Slave { master_address },
    }
}

fn min_in_sync(file: &mut Reader, role: &Role) -> usize {
    let [least, wanted] = ["minInSyncReplicas", "inSyncReplicas"].map(|key| {
        file.optional(key, integer(1..=16))
            .map(|count: usize| (count, key))
    });
    // RocketMQ falls back from the second number to the first only if it is told that it may.
    let stated = match file.get("enableAutoInSyncReplicas", boolean) {
        true => least.or(Some((1, "minInSyncReplicas"))),
        false => least.max(wanted),
    };
    let voters = role.voter().map(|voter| voter.peers.len());
    match (stated, voters) {
        (Some((2.., key)), _) if *role == Role::AsyncMaster => file.refuse(
            key,
            "an ASYNC_MASTER waits for no replica; set brokerRole=SYNC_MASTER, or remove this line",
        ),
        (Some((count, key)), Some(voters)) if count > voters => file.refuse(
            key,
            format!("dLegerPeers lists {voters}, so no send could succeed; write at most that"),
        ),
        _ => {}
    }
    let usual = if *role == Role::SyncMaster { 2 } else { 1 };
    // DLedger never acknowledges a lone copy, whatever these keys say.
    let floor = voters.map_or(1, |voters| voters.min(2));
    let count = stated.map_or(usual, |(count, _)| count).max(floor);
    file.settle("minInSyncReplicas", count);
    count
}

fn address(value: &mut Value) -> Result<String, String> {
    let (host, port) = host_and_port(value).map_err(|_| "write one host:port")?;
    Ok(format!("{host}:{port}"))
}

fn controllers(value: &mut Value) -> Result<Vec<String>, String> {
    let listed = list(host_and_port)(value)?;
    if !(1..=MAX_VOTERS).contains(&listed.len()) {
        return Err(format!(
            "list 1 to {MAX_VOTERS} controllers, with ; between them"
        ));
    }
    Ok(Vec::from_iter(
        listed.iter().map(|(host, port)| format!("{host}:{port}")),
    ))
}
