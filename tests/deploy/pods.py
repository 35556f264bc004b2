"""Runs a manifest's pods as local processes, with a minimal emulation of a cluster.

Each pod gets a loopback address in place of 0.0.0.0, and directories in place of its volumes. Its
commands, environment, probes and hooks are the manifest's own.
"""

import json
import math
import os
import random
import re
import shutil
import socket
import socketserver
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import grpc
import psutil

from tests.manual import make_environment
from tests.servers import (
    UNPRIVILEGED_PREFIX,
    find_postgresql_bin_directory,
    get_health_status,
    wait_until,
)

POLL_INTERVAL_SECONDS = 0.5  # a probe, a scrape or a list of connections takes tens of milliseconds

# The cluster's DNS, for Python's resolver.
SITECUSTOMIZE = """import json, pathlib, socket

real_getaddrinfo = socket.getaddrinfo

def getaddrinfo(host, *args, **kwargs):
    if not str(host).startswith("strokewise-"):
        return real_getaddrinfo(host, *args, **kwargs)
    addresses = json.loads(pathlib.Path(__file__).with_name("dns.json").read_text()).get(host)
    if not addresses:
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
    return [entry for address in addresses for entry in real_getaddrinfo(address, *args, **kwargs)]

socket.getaddrinfo = getaddrinfo
"""


class Cluster:
    def __init__(self, directory, read_secret):
        self.directory, self.read_secret = directory, read_secret
        self.pods, self.ready_addresses = [], {}
        self._network = f"127.{random.SystemRandom().randrange(1, 255)}.0"
        (directory / "sitecustomize.py").write_text(SITECUSTOMIZE)
        self._publish_dns()

    def start_pod(self, workload):
        self.pods.append(Pod(self, workload, f"{self._network}.{len(self.pods) + 1}"))
        return self.pods[-1]

    def admit_pod(self, pod):
        wait_until(
            lambda: pod.passes_probe("startupProbe") and pod.passes_probe("readinessProbe"),
            300,
            POLL_INTERVAL_SECONDS,
        )
        self.ready_addresses.setdefault(pod.name, []).append(pod.address)
        self._publish_dns()
        return pod

    def delete_pod(self, pod):
        self.ready_addresses[pod.name].remove(pod.address)
        self._publish_dns()
        pod.terminate_gracefully()

    def close(self):
        for pod in self.pods:
            pod.kill()

    def _publish_dns(self):
        (self.directory / "dns.new").write_text(json.dumps(self.ready_addresses))
        (self.directory / "dns.new").replace(self.directory / "dns.json")


class Pod:
    def __init__(self, cluster, workload, address):
        self.name, self.address, self._cluster = workload["metadata"]["name"], address, cluster
        self._spec = workload["spec"]["template"]["spec"]
        (self._container,) = self._spec["containers"]
        is_stateful = workload["kind"] == "StatefulSet"
        self._command_prefix = UNPRIVILEGED_PREFIX if is_stateful else []
        self._directory = cluster.directory / (self.name if is_stateful else address)
        self.log = cluster.directory / f"{self.name}-{address}.log"
        self._make_volumes()
        for container in self._spec.get("initContainers", ()):
            assert self._spawn_process(container, container["command"]).wait() == 0, (
                self.log.read_text()
            )
        self.process = self._spawn_process(self._container, self._container["command"])

    def passes_probe(self, name):
        assert self.process.poll() is None, self.log.read_text()
        probe = self._container[name]
        if "exec" in probe:
            return self._spawn_process(self._container, probe["exec"]["command"]).wait() == 0
        with suppress(OSError, grpc.RpcError):
            if "tcpSocket" in probe:
                socket.create_connection((self.address, probe["tcpSocket"]["port"])).close()
                return True
            with grpc.insecure_channel(f"{self.address}:{probe['grpc']['port']}") as channel:
                return (
                    get_health_status(channel, probe["grpc"]["service"], probe["timeoutSeconds"])
                    == "SERVING"
                )

    def terminate_gracefully(self):
        hook = self._container.get("lifecycle", {}).get("preStop", {})
        sleep_seconds = hook.get("sleep", {}).get("seconds", 0)
        if sleep_seconds:  # must suffice for every client to disconnect, and ends when they have
            wait_until(
                lambda: not self._list_client_connections(), sleep_seconds, POLL_INTERVAL_SECONDS
            )
        if "exec" in hook:
            self._spawn_process(self._container, hook["exec"]["command"]).wait()
        self.process.terminate()
        assert (
            self.process.wait(self._spec.get("terminationGracePeriodSeconds", 30) - sleep_seconds)
            == 0
        )

    def _list_client_connections(self):
        processes = [psutil.Process(self.process.pid), *psutil.Process(self.process.pid).children()]
        sockets = [
            connection
            for process in processes
            for connection in process.net_connections()
            if connection.raddr
        ]
        local_ports = {connection.laddr.port for connection in sockets}
        port = self._container["ports"][0]["containerPort"]
        return [
            connection
            for connection in sockets
            if connection.laddr.port == port and connection.raddr.port not in local_ports
        ]

    def kill(self):
        self.process.send_signal(2)  # SIGINT, on which each promptly stops its children
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        self.process.kill()

    def _make_volumes(self):
        for mount in self._container["volumeMounts"]:
            (self._directory / mount["name"]).mkdir(parents=True, exist_ok=True)
            if self._command_prefix:
                shutil.chown(self._directory / mount["name"], "nobody")
        for volume in self._spec["volumes"]:
            if "secret" in volume:
                for key, value in self._cluster.read_secret(volume["secret"]["secretName"]).items():
                    (self._directory / volume["name"] / key).write_text(value)
        # Building engines in every pod would take minutes, so they share a cache. Model files are
        # not shared.
        if not self._command_prefix and not (self._directory / "data" / "cache").exists():
            (self._directory / "data" / "cache").mkdir()
            engines = Path(os.environ["STROKEWISE_CACHE"], "engines")
            (self._directory / "data" / "cache" / "engines").symlink_to(engines)

    def _spawn_process(self, container, command):
        mounts = {
            mount["mountPath"]: self._directory / mount["name"]
            for mount in container["volumeMounts"]
        }

        def localize_value(text):
            text = re.sub(f"^({'|'.join(mounts)})(?=/|$)", lambda path: str(mounts[path[0]]), text)
            return text.replace("0.0.0.0", self.address)

        environment = {
            variable["name"]: localize_value(self._resolve_variable(container, variable))
            for variable in container["env"]
        }
        search_path = (
            f"{find_postgresql_bin_directory()}:/usr/bin:/bin"
            if "PGDATA" in environment
            else make_environment()["PATH"]
        )
        environment |= {
            "PATH": search_path,
            "PYTHONPATH": str(self._cluster.directory),
            "HOME": str(self._directory),
        }
        with self.log.open("a") as log:
            return subprocess.Popen(
                [*self._command_prefix, *map(localize_value, command)],
                cwd=self._directory,
                env=environment,
                stdout=log,
                stderr=log,
            )

    def _resolve_variable(self, container, variable):
        source = variable.get("valueFrom", {})
        if reference := source.get("secretKeyRef"):
            return self._cluster.read_secret(reference["name"])[reference["key"]]
        if reference := source.get("resourceFieldRef"):
            kind, resource = reference["resource"].split(".")
            return str(math.ceil(float(container["resources"][kind][resource])))
        return variable["value"]


class ServiceProxy(socketserver.ThreadingTCPServer):
    """A Service with a cluster address: each new connection goes to one of the ready pods."""

    daemon_threads = True

    def __init__(self, cluster, name, port):
        class Connection(socketserver.BaseRequestHandler):
            def handle(self):
                with socket.create_connection(
                    (random.choice(cluster.ready_addresses[name]), port)
                ) as pod:
                    threading.Thread(
                        target=_forward_bytes, args=(self.request, pod), daemon=True
                    ).start()
                    _forward_bytes(pod, self.request)

        super().__init__(("127.0.0.1", 0), Connection)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


def _forward_bytes(source, target):
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
