//! What goes wrong in a cluster, and what its operator does.

use std::time::Duration;

use ullage_engine::replication::SetCommand;

use super::Cluster;
use super::host::{Death, Host};
use super::network::CONTROLLER;

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Kill,
    PowerCut,
    PowerCutOfAll,
    Pause,
    Partition,
    Isolation,
    BrokenConnections,
    ControllerDown,
    /// These are failed writes, full disks, stalls and jumps of the clock.
    HostTrouble,
    EmptiedDisk,
    Stop,
    Switch,
    Removal,
}

impl Fault {
    /// Each seed has only some of these, so that none always hides behind another.
    pub(super) const OPTIONAL: [Self; 14] = [
        Self::PowerCut,
        Self::PowerCut,
        Self::PowerCutOfAll,
        Self::Pause,
        Self::Partition,
        Self::Isolation,
        Self::BrokenConnections,
        Self::ControllerDown,
        Self::HostTrouble,
        Self::HostTrouble,
        Self::EmptiedDisk,
        Self::Stop,
        Self::Switch,
        Self::Removal,
    ];
}

impl Cluster {
    pub(super) fn inflict(&self, fault: Fault) {
        let (world, network, now) = (&self.world, &self.network, self.schedule.now());
        let any = || &self.hosts[world.below(self.hosts.len() as u64) as usize];
        let leader = self.leader().unwrap_or_else(any);
        let host = if world.one_in(5) { any() } else { leader };
        let span = world.span(world.pick(&[500, 4000, 8000]));
        match fault {
            Fault::Kill => host.doom(Death::Kill),
            Fault::PowerCut => world.pick(&[leader, any()]).doom(Death::PowerCut),
            Fault::PowerCutOfAll => self.hosts.iter().for_each(|it| it.doom(Death::PowerCut)),
            Fault::Pause => host.paused_until.set(now + span),
            Fault::Partition => {
                let other = world.pick(&[any().number, any().number, CONTROLLER]);
                let (from, to) = world.pick(&[(host.number, other), (other, host.number)]);
                network.partition(from, to, span);
            }
            Fault::Isolation => {
                for other in 0..=CONTROLLER {
                    network.partition(host.number, other, span);
                    network.partition(other, host.number, span);
                }
            }
            Fault::BrokenConnections => network.reset_connections_of(any().number),
            Fault::ControllerDown => self.controller.down_until.set(now + span),
            Fault::HostTrouble => any().world().make_trouble(),
            Fault::EmptiedDisk => self.empty_disk(host),
            Fault::Stop => leader.is_told_to_stop.set(true),
            Fault::Switch => {
                let prefer = |id| SetCommand::Prefer { id, force: false };
                _ = any().id.get().map(|id| self.controller.apply(prefer(id)));
            }
            Fault::Removal => {
                let remove = |id| self.controller.apply(SetCommand::Remove { id });
                _ = any().id.get().map(remove);
            }
        }
        self.schedule.stir();
    }

    /// No protocol outlives the loss of the last copy, so that one is spared.
    fn empty_disk(&self, victim: &Host) {
        if self.in_sync().any(|it| it.number != victim.number) {
            self.controller.lose_claims_of(victim.number);
            victim.replace_disk(self);
        }
    }

    /// If all others reboot before the controller hears of an emptied disk, only that disk is left
    /// in sync. The operator then insists on the replica that left the set last.
    pub(super) fn rescue(&self) {
        if self.controller.set().epoch == 0 || self.in_sync().next().is_some() {
            return;
        }
        let ids = Vec::from_iter(self.hosts.iter().filter_map(|it| it.id.get()));
        let id = self.controller.last_in_sync_of(&ids).unwrap();
        if (self
            .controller
            .apply(SetCommand::Prefer { id, force: true }))
        .is_ok()
        {
            self.in_sync().for_each(|host| self.excuse_loss(host));
        }
    }

    /// Ends all faults, though commands that are late may still arrive.
    pub(super) fn calm_down(&self) {
        self.network.heal();
        self.controller.down_until.set(Duration::ZERO);
        for host in &self.hosts {
            host.paused_until.set(Duration::ZERO);
            host.world().calm_down();
        }
        self.schedule.stir();
    }
}
