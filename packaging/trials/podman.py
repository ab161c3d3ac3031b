"""Podman with a store of the trial's own, and the image in it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from common import PACKAGING, WORK, Json, Word, expect, run

ENGINE = """\
[containers]
cgroups = "disabled"
default_sysctls = []
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
log_driver = "k8s-file"
pids_limit = 0

[network]
network_backend = "netavark"
network_config_dir = "{work}/networks"

[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
runtime = "crun"
"""

STORAGE = """\
[storage]
driver = "overlay"
graphroot = "{work}/storage"
runroot = "/run/containers/storage"
"""


@contextmanager
def image_of(ullage: str) -> Iterator[str]:
    """Builds the image and gives its name. After a failure, each container's log is printed."""
    for variable, text in [("CONTAINERS_CONF", ENGINE), ("CONTAINERS_STORAGE_CONF", STORAGE)]:
        (WORK / variable).write_text(text.format(work=WORK))
        os.environ[variable] = str(WORK / variable)
    os.environ["BUILDER"] = "buildah"
    image = run(PACKAGING / "build-image", ullage).strip()
    try:
        yield image
    except Exception:
        print(podman("ps", "--all"))
        for name in podman("ps", "--all", "--format={{.Names}}").split():
            print(f"The log of {name}:", *log(name).splitlines()[-40:], sep="\n  ")
        raise


def podman(*words: Word) -> str:
    return run("podman", *words)


def inspect(container: str) -> Json:
    return dict(json.loads(podman("container", "inspect", container))[0])


def stop_cleanly(container: str, seconds: int = 60) -> None:
    """Also removes it."""
    podman("stop", f"--time={seconds}", container)
    assert inspect(container)["State"]["ExitCode"] == 0, f"{container} did not stop cleanly"
    podman("rm", container)


def log(container: str) -> str:
    return run("sh", "-c", 'podman logs "$0" 2>&1', container)


def uses_io_uring(container: str) -> bool:
    descriptors = Path(f"/proc/{inspect(container)['State']['Pid']}/fd").iterdir()
    return any("io_uring" in os.path.realpath(descriptor) for descriptor in descriptors)


def expect_confined(container: str) -> None:
    """Its process is not root, has no capability, can gain none, and has a seccomp filter."""
    lines = Path(f"/proc/{inspect(container)['State']['Pid']}/status").read_text().splitlines()
    status = {name: values for name, *values in map(str.split, lines)}
    found = [status[name][0] for name in ["Uid:", "CapBnd:", "NoNewPrivs:", "Seccomp:"]]
    expect(found == ["10001", "0" * 16, "1", "2"], found)


def write_strict_profile(path: Path) -> Path:
    """With this copy, a call that the profile lacks ends the process, and cannot go unseen."""
    profile = json.loads((PACKAGING / "container/seccomp.json").read_text())
    del profile["defaultErrnoRet"]
    path.write_text(json.dumps(profile | {"defaultAction": "SCMP_ACT_KILL_PROCESS"}))
    return path


def leader_in_sync(status: str, replicas: int) -> str:
    """The leader in `ullage cluster status --json`, if all the voters and replicas are well."""
    report = json.loads(status)
    expect(len(report["controllers"]) == len(report["brokers"]) == 1, status)
    states = sorted(voter["state"] for voter in report["controllers"][0]["voters"])
    broker = report["brokers"][0]
    in_sync = [replica["in_sync"] for replica in broker["replicas"]]
    expect(states == ["follower", "follower", "leader"] and in_sync == [True] * replicas, status)
    return str(broker["leader"])
