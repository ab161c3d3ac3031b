"""chart.py STATIC_BINARY: installs the Helm chart, drains its leader, and upgrades it."""

import sys
import urllib.error
from collections.abc import Callable
from functools import partial

from common import PACKAGING, WORK, Failed, eventually, expect, expect_in, passed, run
from kubernetes import CORE, Node, api, secret, start_control_plane
from podman import (
    expect_confined,
    image_of,
    leader_in_sync,
    podman,
    uses_io_uring,
    write_strict_profile,
)

ULLAGE = sys.argv[1]
CHART = PACKAGING / "helm/ullage"
REPLICAS = {"test-broker-a-0", "test-broker-a-1"}


def refusal(attempt: Callable[[], object]) -> str:
    try:
        outcome = attempt()
    except (Failed, urllib.error.HTTPError) as error:
        return str(error)
    raise Failed(f"it was not refused: {outcome}")


def in_pod(*words: str) -> str:
    return podman("exec", "test-namesrv-0", "ullage", *words)


def await_leader(node: Node) -> str:
    node.await_rollout()
    address = eventually(
        "both replicas", lambda: leader_in_sync(in_pod("cluster", "status", "--json"), replicas=2)
    )
    return address.split(".")[0]


def evict(pod: str) -> None:
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    api(f"{CORE}/pods/{pod}/eviction", "POST", eviction)


def try_values() -> None:
    run("helm", "lint", "--strict", CHART)
    for wrong, complaint in [("outside.domain=mq.test", "authentication"), ("broker=a", "broker")]:
        expect_in(complaint, refusal(partial(run, "helm", "template", CHART, "--set", wrong)))
    values = [
        "brokers.names={a,b},brokers.storage.className=fast,brokers.nodeSelector.disk=nvme",
        "filesSecret=tls,existingSecret=own,nameServers.podAnnotations.team=mq",
    ]
    run("helm", "install", "other", CHART, "--dry-run=server", "--set", ",".join(values))
    passed("the chart is linted, and refuses wrong values")


def try_release(node: Node) -> None:
    run("helm", "install", "test", CHART)
    first = await_leader(node)
    expect_confined(first)
    expect(not uses_io_uring(first), "the runtime's profile let io_uring through")
    eventually("a route", lambda: in_pod("send", "orders", "before"))
    passed("with its defaults, it forms a cluster of restricted pods")

    [second] = REPLICAS - {first}
    eventually("the budget", lambda: evict(first))
    expect_in("429", refusal(lambda: evict(second)))
    expect(await_leader(node) == second, "the leader did not hand over")
    in_pod("send", "orders", "after the drain")
    passed("the budget lets one replica go at a time, and it returns at another address")

    key = secret("test-secrets", "secret-key")
    write_strict_profile(WORK / "ullage.json")
    values = [
        "seccompProfile=ullage.json,authentication=true,outside.domain=mq.test",
        "brokers.settings.retentionBytes=10737418240",
    ]
    run("helm", "upgrade", "test", CHART, "--set", ",".join(values))
    leader = await_leader(node)
    expect(uses_io_uring(leader), "the leader does not use io_uring")
    expect_in("10737418240", podman("exec", leader, "ullage", "config", "check"))
    outside = ["--namesrv=test-namesrv.mq.test:9876"]
    signed = ["env", "ULLAGE_ACCESS_KEY=admin", f"ULLAGE_SECRET_KEY={key}", ULLAGE]
    eventually("a route from outside", lambda: run(*signed, "send", "orders", "outside", *outside))
    refusal(lambda: run(ULLAGE, "send", "orders", "unsigned", *outside))
    for text in ["before", "after the drain", "outside"]:
        expect_in(text, in_pod("consume", "orders"))
    passed("a rolling upgrade turns on io_uring, users and outside addresses, and loses nothing")


start_control_plane()
try_values()
with image_of(ULLAGE):
    try_release(Node(seccomp_directory=WORK))
