"""systemd.py ROOT_ARCHIVE OLD_PACKAGE PACKAGE: boots a Debian root, and upgrades Ullage in it."""

import resource
import shutil
import signal
import sys
from pathlib import Path

from common import TIMEOUT_SECONDS, WORK, eventually, expect, expect_in, passed, run, spawn

BASE, OLD_PACKAGE, PACKAGE = sys.argv[1:]
ROOT = WORK / "root"
UNITS = ["ullage", "ullage-namesrv"]
# These would change the kernel that the host shares, if the container were ever allowed to.
MASKED = ["binfmt", "modules-load", "pstore", "random-seed", "sysctl"]


class Machine:
    """The root under its own systemd, with a network of its own."""

    def __init__(self) -> None:
        limits = {"NOFILE": resource.RLIMIT_NOFILE, "MEMLOCK": resource.RLIMIT_MEMLOCK}
        self.process = spawn(
            "machine",
            "systemd-nspawn",
            *["--boot", f"--directory={ROOT}", "--private-network", "--console=passive"],
            *["--register=no", "--keep-unit", "--link-journal=no", "--resolv-conf=off"],
            "--system-call-filter=io_uring_setup io_uring_enter io_uring_register @memlock",
            # Its defaults may be more than this process can grant.
            *(f"--rlimit=RLIMIT_{name}={resource.getrlimit(it)[1]}" for name, it in limits.items()),
        )
        eventually("the boot", lambda: self.shell("systemctl is-active multi-user.target"))

    def shell(self, script: str) -> str:
        pid = self.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        expect(len(children) == 1, (WORK / "machine.log").read_text())
        # Before it has changed its root, the script would run on the host's.
        expect(Path(f"/proc/{children[0]}/root").samefile(ROOT), "the root is not yet entered")
        path = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"
        return run("nsenter", "--all", f"--target={children[0]}", "env", path, "sh", "-ec", script)

    def show(self, unit: str, name: str) -> str:
        return self.shell(f"systemctl show --value --property={name} {unit}").strip()

    def pid(self, unit: str) -> str:
        expect(self.show(unit, "ActiveState") == "active", f"{unit} is not active")
        return self.show(unit, "MainPID")

    def await_log(self, unit: str, text: str) -> None:
        eventually(text, lambda: expect_in(text, self.shell(f"journalctl --boot --unit={unit}")))

    def expect_messages(self, *bodies: str) -> None:
        read = eventually("a route", lambda: self.shell("ullage consume orders"))
        for body in bodies:
            expect_in(body, read)

    def power_off(self) -> None:
        self.process.send_signal(signal.SIGTERM)
        self.process.wait(TIMEOUT_SECONDS)


def try_upgrade(machine: Machine) -> None:
    machine.shell("dpkg --install /root/old.deb; systemctl enable --now ullage")
    machine.shell("ullage send orders read; ullage consume orders --group=billing")
    machine.shell("ullage send orders unread; echo fileReservedTime=96 >>/etc/ullage/broker.conf")
    old = machine.pid("ullage")
    machine.shell("dpkg --install --force-confold /root/new.deb")
    new = machine.pid("ullage")
    expect(new != old, "the upgrade did not restart the broker")
    machine.shell(f"cmp /proc/{new}/exe /usr/bin/ullage")
    machine.shell("grep -x fileReservedTime=96 /etc/ullage/broker.conf")
    expect_in("io_uring", machine.shell(f"ls -l /proc/{new}/fd"))
    expect(machine.show("ullage-namesrv", "ActiveState") == "inactive", "a name server was started")
    rest = machine.shell("ullage consume orders --group=billing")
    expect("unread" in rest and rest.count("read") == 1, f"the group lost its offset: {rest}")
    machine.expect_messages("read", "unread")
    passed("an upgrade restarts the broker, and keeps its messages, offsets and settings")


def try_units(machine: Machine) -> None:
    machine.shell(
        """systemctl stop ullage
        printf '%s\\n' namesrvListenPort=0 namesrvAddr=127.0.0.1:9876 >>/etc/ullage/broker.conf
        systemctl enable --now ullage-namesrv ullage"""
    )
    machine.expect_messages("unread")
    passed("the broker registers with the name server's unit")

    machine.shell("echo fileReservedTime=120 >>/etc/ullage/broker.conf")
    for unit in UNITS:
        before = machine.pid(unit)
        machine.shell(f"systemctl reload {unit}")
        machine.await_log(unit, "SIGHUP")
        expect(machine.pid(unit) == before, f"the reload ended {unit}")
    eventually(
        "the new setting", lambda: expect_in("120", machine.shell("ullage retention status"))
    )
    passed("`systemctl reload` changes a setting in the running process")

    machine.shell("ullage send orders killed; systemctl kill --signal=KILL ullage")
    eventually("a restart", lambda: expect(machine.show("ullage", "NRestarts") == "1", "none"))
    machine.expect_messages("killed")
    passed("a killed broker is restarted, with its messages")


def try_removal(machine: Machine) -> None:
    machine.expect_messages("unread", "killed")
    expect(all(machine.show(unit, "NRestarts") == "0" for unit in UNITS), "a start failed")
    passed("both units come up at a boot")
    machine.shell("dpkg --purge ullage; ! pgrep -x ullage")
    machine.shell("test -d /var/lib/ullage/store/commitlog")
    passed("a purge stops both, and leaves the store")


ROOT.mkdir()
run("tar", "--extract", "--numeric-owner", "--exclude=./dev/*", "--file", BASE, "--directory", ROOT)
shutil.copy(OLD_PACKAGE, ROOT / "root/old.deb")
shutil.copy(PACKAGE, ROOT / "root/new.deb")
for name in MASKED:
    (ROOT / f"etc/systemd/system/systemd-{name}.service").symlink_to("/dev/null")
booted = Machine()
try:
    try_upgrade(booted)
    try_units(booted)
    booted.power_off()
    booted = Machine()
    try_removal(booted)
except Exception:
    print(booted.shell("journalctl --lines=80"))
    raise
booted.power_off()
