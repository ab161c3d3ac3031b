"""containers.py STATIC_BINARY: runs the image, the seccomp profile and the Compose files."""

import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path

from common import PACKAGING, WORK, eventually, expect, expect_in, get, passed, run
from podman import (
    expect_confined,
    image_of,
    inspect,
    leader_in_sync,
    log,
    podman,
    stop_cleanly,
    uses_io_uring,
    write_strict_profile,
)

ULLAGE = sys.argv[1]
TOKEN = "0123456789abcdef"
PROFILE = PACKAGING / "container/seccomp.json"


class Project:
    """A Compose file that is up, beside a strict copy of the profile."""

    def __init__(self, name: str, file: str, image: str) -> None:
        self.name, self.file, self.image = name, WORK / name / file, image
        shutil.copytree(PACKAGING / "container", WORK / name)
        write_strict_profile(WORK / name / "seccomp.json")
        (WORK / name / ".env").write_text(f"ULLAGE_ADMIN_TOKEN={TOKEN}\n")
        config = run("docker-compose", "--file", self.file, "config", "--format=json")
        self.services = json.loads(config)["services"]
        self.compose("up", "--detach")

    def compose(self, *words: str) -> None:
        os.chdir(self.file.parent)
        run("podman-compose", "--file", self.file, *words)

    def container(self, service: str) -> str:
        return f"{self.name}_{service}_1"

    def await_health(self, service: str) -> None:
        container = self.container(service)
        # Debian's podman-compose would hand the check to a shell, and the image has none.
        kind, *check = self.services[service]["healthcheck"]["test"]
        expect(kind == "CMD", kind)
        eventually(f"{service} to be healthy", lambda: podman("exec", container, *check))
        expect_confined(container)
        expect(uses_io_uring(container), f"{service} does not use io_uring")

    def client(self, *words: str) -> str:
        """Runs a command in another container on the project's network."""
        return podman("run", "--rm", f"--network={self.name}_default", self.image, *words)


def try_alone(image: str, options: list[str], has_io_uring: bool) -> None:
    podman("run", "--detach", "--name=alone", "--network=none", *options, image)
    eventually("the broker", lambda: podman("exec", "alone", "ullage", "ready"))
    expect(uses_io_uring("alone") == has_io_uring, "the wrong backend is in use")
    podman("exec", "alone", "ullage", "send", "orders", "hello")
    podman("kill", "alone")
    podman("wait", "alone")
    podman("start", "alone")
    read = eventually("the message", lambda: podman("exec", "alone", "ullage", "consume", "orders"))
    expect_in("hello", read)
    stop_cleanly("alone")


def try_image(image: str) -> None:
    try_alone(image, [], has_io_uring=False)
    passed("under the runtime's own profile, the image runs on plain threads")
    # Docker and containerd use runc, which does not start without a control group.
    for runtime, cgroups in [("crun", "disabled"), ("runc", "no-conmon")]:
        options = [f"--runtime={runtime}", f"--cgroups={cgroups}"]
        try_alone(image, [*options, f"--security-opt=seccomp={PROFILE}"], has_io_uring=True)
        passed(f"under seccomp.json and {runtime}, it runs on io_uring and outlives a kill")


def try_deletion(image: str, backend: str) -> None:
    settings = {
        "ioBackend": backend,
        "shards": 1,
        "mappedFileSizeCommitLog": "1MiB",
        "retentionBytes": "3MiB",
        "cleanFileForciblyEnable": "true",
    }
    options = [f"--env=ULLAGE_CONF_{key}={value}" for key, value in settings.items()]
    options.append(f"--security-opt=seccomp={write_strict_profile(WORK / 'strict.json')}")
    podman("run", "--detach", "--name=alone", "--network=none", *options, image)
    ullage = partial(podman, "exec", "alone", "ullage")
    eventually("the broker", lambda: ullage("ready"))
    ullage("send", "orders", "the oldest", "--tls")
    store = Path(inspect("alone")["Mounts"][0]["Source"], "store")
    oldest = min((store / "commitlog").iterdir())

    def fill() -> None:
        ullage("send", "orders", *(os.urandom(50_000).hex() for _ in range(8)))
        ullage("retention", "run")
        expect(not oldest.exists() and not any(store.glob("trash/*")), "nothing is deleted yet")

    eventually("a deletion", fill)
    expect("the oldest" not in ullage("consume", "orders"), "a deleted message was served")
    stop_cleanly("alone")
    passed(
        f"with ioBackend={backend}, TLS, seals and deletions make no call that the profile lacks"
    )


def try_one_broker(image: str) -> None:
    project = Project("one", "compose.yaml", image)
    project.await_health("ullage")
    broker = project.container("ullage")
    run(ULLAGE, "send", "orders", "from the host")
    project.client("send", "orders", "from a container", "--key=k", "--namesrv=ullage:9876")
    expect_in("ullage_accepting_sends", get("http://127.0.0.1:10980/metrics", TOKEN))
    expect_in("broker-a", get("http://127.0.0.1:10980/", TOKEN))
    for words in [
        "consume orders --group=billing",
        "lag",
        "retention run",
        "config check",
        "doctor --json",
        "send scrap gone",
        "topic delete scrap --yes",
    ]:
        podman("exec", broker, "ullage", *words.split())
    plan = podman("exec", "--env=TZ=Asia/Shanghai", broker, "ullage", "retention", "plan")
    expect_in("12:00 CST", plan)
    podman("kill", "--signal=HUP", broker)
    eventually("a reload", lambda: expect_in("SIGHUP", log(broker)))

    project.compose("down")
    volume = "--volume=one_store:/var/lib/ullage"
    profile = f"--security-opt=seccomp={project.file.with_name('seccomp.json')}"
    podman("run", "--rm", "--network=none", volume, profile, image, "store", "verify", "store")
    project.compose("up", "--detach")
    project.await_health("ullage")
    for text in ["from the host", "from a container"]:
        expect_in(text, run(ULLAGE, "consume", "orders"))
    project.compose("down")
    passed("compose.yaml serves the host and other containers, and keeps its messages")


def try_cluster(image: str) -> None:
    project = Project("cluster", "compose.cluster.yaml", image)
    inside = "--namesrv=namesrv1:9876"

    def await_leader() -> str:
        for replica in ["replica0", "replica1"]:
            project.await_health(replica)
        status = ["exec", project.container("replica0"), "ullage", "cluster", "status", "--json"]
        address = eventually("both replicas", lambda: leader_in_sync(podman(*status), replicas=2))
        return address.split(":")[0]

    first = await_leader()
    eventually("a route", lambda: run(ULLAGE, "send", "orders", "from the host"))
    project.client("send", "orders", "from a container", inside)
    podman("stop", "--time=0", project.container(first))
    eventually("a failover", lambda: run(ULLAGE, "send", "orders", "after the kill"))
    podman("start", project.container(first))
    expect(await_leader() != first, "the old leader leads again")
    passed("compose.cluster.yaml fails over, for the host and for other containers")

    # Each container gets another address.
    project.compose("down", "--timeout=60")
    project.compose("up", "--detach")
    await_leader()
    for port in [9876, 9886, 9896]:
        consume = partial(run, ULLAGE, "consume", "orders", f"--namesrv=127.0.0.1:{port}")
        expect_in("after the kill", eventually("a route", consume))
    for text in ["from the host", "from a container", "after the kill"]:
        expect_in(text, project.client("consume", "orders", inside))
    passed("it comes back from `down` with every message")


with image_of(ULLAGE) as built:
    megabytes = int(podman("image", "inspect", "--format={{.Size}}", built)) / 1e6
    passed(f"{built} is built, and takes {megabytes:.0f} MB")
    try_image(built)
    try_deletion(built, "uring")
    try_deletion(built, "threads")
    try_one_broker(built)
    try_cluster(built)
