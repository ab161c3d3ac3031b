"""Kubernetes's own API server and controllers, with a node that runs their pods in Podman.

A kubelet would change the host's sysctls, so `Node` stands in for it, for DNS and for load
balancers. It does not schedule, limit resources, or restart a container.
"""

import base64
import json
import os
import re
import socket
import ssl
import urllib.request
from datetime import UTC, datetime
from pathlib import Path

from common import WORK, Json, eventually, expect, get, run, spawn
from podman import inspect, podman, stop_cleanly

SERVER = "https://127.0.0.1:6443"
TOKEN = "trial"
NAMESPACE = "mq"
CORE = f"/api/v1/namespaces/{NAMESPACE}"
HOSTNAME = "external-dns.alpha.kubernetes.io/hostname"


def api(path: str, method: str = "GET", body: object = None) -> Json:
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    request = urllib.request.Request(
        SERVER + path,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Authorization": f"Bearer {TOKEN}", "Content-Type": kind},
        method=method,
    )
    trust = ssl.create_default_context(cafile=WORK / "api.crt")
    with urllib.request.urlopen(request, timeout=30, context=trust) as answer:
        return dict(json.load(answer))


def start_control_plane() -> None:
    """It has a namespace that admits only pods of the restricted security standard."""
    key, certificate, config = WORK / "api.key", WORK / "api.crt", WORK / "kubeconfig"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=api -addext subjectAltName=IP:127.0.0.1"
    run("openssl", *request.split(), "-keyout", key, "-out", certificate)
    (WORK / "tokens").write_text(f"{TOKEN},trial,trial,system:masters\n")
    cluster = {"server": SERVER, "certificate-authority": str(certificate)}
    context = {"cluster": "trial", "user": "trial", "namespace": NAMESPACE}
    settings = {
        "clusters": [{"name": "trial", "cluster": cluster}],
        "users": [{"name": "trial", "user": {"token": TOKEN}}],
        "contexts": [{"name": "trial", "context": context}],
        "current-context": "trial",
    }
    config.write_text(json.dumps(settings))
    os.environ["KUBECONFIG"] = str(config)

    spawn("etcd", "etcd", f"--data-dir={WORK}/etcd", "--unsafe-no-fsync")
    spawn(
        "api",
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        f"--tls-cert-file={certificate}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={WORK}/tokens",
        f"--service-account-issuer={SERVER}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    )
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    namespace = {"metadata": {"name": NAMESPACE, "labels": labels}}
    eventually("the API server", lambda: api("/api/v1/namespaces", "POST", namespace))
    spawn(
        "controllers",
        "kube-controller-manager",
        f"--kubeconfig={config}",
        "--controllers=statefulset,disruption,serviceaccount",
        "--leader-elect=false",
        "--secure-port=0",
    )


def secret(name: str, key: str) -> str:
    return base64.b64decode(api(f"{CORE}/secrets/{name}")["data"][key]).decode()


class Node:
    def __init__(self, seccomp_directory: Path) -> None:
        self.seccomp_directory = seccomp_directory
        # Each running pod by its name, with its address.
        self.running: dict[str, tuple[Json, str]] = {}
        self.balancers: list[str] = []
        podman("network", "create", "pods")

    def step(self) -> None:
        """Stops the pods that were deleted, starts the new ones, and reports their readiness."""
        pods = api(f"{CORE}/pods")["items"]
        wanted = [pod["metadata"]["uid"] for pod in pods]
        for name, (pod, _) in list(self.running.items()):
            if pod["metadata"]["uid"] not in wanted:
                stop_cleanly(name, pod["spec"]["terminationGracePeriodSeconds"])
                del self.running[name]
        for pod in pods:
            name = pod["metadata"]["name"]
            if name not in self.running:
                podman("run", "--detach", f"--name={name}", *self.options(pod))
                address = inspect(name)["NetworkSettings"]["Networks"]["pods"]["IPAddress"]
                self.running[name] = pod, address
            report_readiness(pod, self.running[name][1])
        ended = os.listdir("/run/libpod/exits")
        assert not ended, f"containers have ended by themselves: {ended}"

    def await_rollout(self) -> None:
        def check() -> None:
            self.step()
            for each in api(f"/apis/apps/v1/namespaces/{NAMESPACE}/statefulsets")["items"]:
                status, wanted = each["status"], each["spec"]["replicas"]
                expect(status.get("observedGeneration") == each["metadata"]["generation"], status)
                expect(
                    status.get("updatedReplicas") == wanted == status["availableReplicas"], status
                )

        eventually("every pod to be current and ready", check)

    def options(self, pod: Json) -> list[str]:
        spec = pod["spec"]
        [container], [volume] = spec["containers"], spec["volumes"]
        [mount] = container["volumeMounts"]
        security = spec["securityContext"] | container["securityContext"]
        options = [
            "--network=pods",
            f"--hostname={spec['hostname']}",
            f"--network-alias={spec['hostname']}.{spec['subdomain']}.{NAMESPACE}.svc.cluster.local",
            f"--user={security['runAsUser']}:{security['runAsGroup']}",
            f"--read-only={security['readOnlyRootFilesystem']}",
            "--read-only-tmpfs=false",
            f"--volume={volume['persistentVolumeClaim']['claimName']}:{mount['mountPath']}",
            *(f"--cap-drop={capability}" for capability in security["capabilities"]["drop"]),
            *(f"--env={name}={value}" for name, value in environment(pod).items()),
            *self.published_ports(pod),
        ]
        if not security["allowPrivilegeEscalation"]:
            options.append("--security-opt=no-new-privileges")
        if profile := security["seccompProfile"].get("localhostProfile"):
            options.append(f"--security-opt=seccomp={self.seccomp_directory / profile}")
        return [*options, container["image"], *container["args"]]

    def published_ports(self, pod: Json) -> list[str]:
        """Each load balancer is an address on loopback, and leads to the first of its pods."""
        labels, options = pod["metadata"]["labels"], []
        for service in api(f"{CORE}/services")["items"]:
            spec, selector = service["spec"], service["spec"]["selector"]
            is_first = labels["apps.kubernetes.io/pod-index"] == "0" or len(selector) == 1
            if spec["type"] == "LoadBalancer" and selector.items() <= labels.items() and is_first:
                address = self.balancer_address(service["metadata"]["annotations"][HOSTNAME])
                for port in spec["ports"]:
                    target = port_number(pod, port["targetPort"])
                    options.append(f"--publish={address}:{port['port']}:{target}")
        return options

    def balancer_address(self, hostname: str) -> str:
        if hostname not in self.balancers:
            self.balancers.append(hostname)
            with open(WORK / "hosts", "a") as hosts:
                print(f"127.0.1.{len(self.balancers)} {hostname}", file=hosts)
        return socket.gethostbyname(hostname)


def environment(pod: Json) -> dict[str, str]:
    metadata, variables = pod["metadata"], dict[str, str]()
    fields = {f"metadata.labels['{name}']": value for name, value in metadata["labels"].items()}
    fields["metadata.name"] = metadata["name"]
    for variable in pod["spec"]["containers"][0]["env"]:
        match variable:
            case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                value = fields[path]
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                value = secret(name, key)
            case _:
                value = re.sub(r"\$\((\w+)\)", lambda it: variables[it[1]], variable["value"])
        variables[variable["name"]] = value
    return variables


def port_number(pod: Json, name: str) -> int:
    ports = pod["spec"]["containers"][0]["ports"]
    return next(int(port["containerPort"]) for port in ports if port["name"] == name)


def report_readiness(pod: Json, address: str) -> None:
    """A pod counts as ready once all of its probes pass, so a wrong one of any kind is seen."""
    container, is_ready = pod["spec"]["containers"][0], True
    try:
        for probe in (value for name, value in container.items() if name.endswith("Probe")):
            if http := probe.get("httpGet"):
                get(f"http://{address}:{port_number(pod, http['port'])}{http['path']}")
            else:
                port = port_number(pod, probe["tcpSocket"]["port"])
                socket.create_connection((address, port), probe["timeoutSeconds"]).close()
    except OSError:
        is_ready = False
    if [it["status"] for it in pod["status"].get("conditions", [])] != [str(is_ready)]:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        condition = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": now}
        patch = {
            "metadata": {"uid": pod["metadata"]["uid"]},
            "status": {"phase": "Running", "conditions": [condition]},
        }
        api(f"{CORE}/pods/{pod['metadata']['name']}/status", "PATCH", patch)
