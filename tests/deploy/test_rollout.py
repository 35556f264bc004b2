"""The manifests' own containers, as local processes, replaced one at a time under load."""

import http.client
import json
import ssl
import tempfile
from contextlib import ExitStack, closing
from functools import cache
from itertools import count
from pathlib import Path

import pytest
import yaml

from strokewise import Client, Sketch
from strokewise.inference.export.cache import prepare_engine
from tests.deploy.pods import POLL_INTERVAL_SECONDS, Cluster, ServiceProxy
from tests.servers import fetch_metrics, generate_load, wait_until
from tests.synthetic_data import TINY_NETWORK, write_config

pytestmark = [pytest.mark.cluster_tools, pytest.mark.postgresql, pytest.mark.triton_server]


def count_batches_by_replica(gateway):
    samples = fetch_metrics(f"{gateway.address}:9090").items()
    return {
        key[1].partition(":")[0]: batch_count
        for key, batch_count in samples
        if key[0] == "strokewise_triton_batches_total"
    }


def make_tls_context(ca):
    context = ssl.create_default_context(cafile=ca)
    context.check_hostname = False  # a pod's address is in no certificate
    return context


def test_no_call_fails_while_every_pod_is_replaced(
    kubernetes, make_model_variant, drawings, tmp_path
):
    objects = yaml.safe_load_all(kubernetes.run_script("kubectl kustomize deploy/k8s"))
    workloads = {
        resource["metadata"]["name"].removeprefix("strokewise-"): resource
        for resource in objects
        if resource["kind"] in ("Deployment", "StatefulSet")
    }
    prepare_engine()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        directory.chmod(0o755)  # PostgreSQL may run as another user
        cluster = stack.enter_context(closing(Cluster(directory, cache(kubernetes.read_secret))))
        stack.callback(lambda: [print(pod.log.name, pod.log.read_text()) for pod in cluster.pods])
        postgres = cluster.admit_pod(cluster.start_pod(workloads["postgres"]))
        names = "triton", "triton", "gateway", "gateway", "worker"
        pods = [cluster.start_pod(workloads[name]) for name in names]
        tritons, gateways, (worker,) = pods[:2], pods[2:4], pods[4:]
        # No gateway knows of a pod until it is admitted, so these may start before the load does.
        new_tritons = [cluster.start_pod(workloads["triton"]) for _ in tritons]
        for pod in pods:
            cluster.admit_pod(pod)

        service = stack.enter_context(ServiceProxy(cluster, "strokewise-gateway", 50051))
        stack.callback(service.shutdown)
        tokens, ca = kubernetes.read_secret("strokewise"), kubernetes.directory / "tls.crt"
        player, app, admin = (
            stack.enter_context(Client(service.address, token=tokens[f"{scope}-token"], ca=ca))
            for scope in ("classify", "ingest", "admin")
        )
        expected, numbers = player.classify(drawings[0])[0].label, count()

        page = http.client.HTTPSConnection(
            gateways[0].address, 8443, context=make_tls_context(ca), timeout=60
        )
        page.request("GET", "/", headers={"Host": "strokewise-gateway.strokewise:8443"})
        assert b"<canvas" in page.getresponse().read()
        page.close()

        def ingest_line():
            number = next(numbers)
            app.ingest("lines", [Sketch([[(0, 0), (number, 1)]], "ab"[number % 2])])

        def wait_for_balanced_load(replicas):
            """Waits until one gateway has sent over 30 more batches to each of `replicas`."""
            running_gateways = [pod for pod in gateways if pod.process.poll() is None]
            before = {pod: count_batches_by_replica(pod) for pod in running_gateways}

            def uses_all_replicas(gateway):
                current, initial = count_batches_by_replica(gateway), before[gateway]
                return all(
                    current.get(replica.address, 0) > initial.get(replica.address, 0) + 30
                    for replica in replicas
                )

            wait_until(
                lambda: any(map(uses_all_replicas, running_gateways)),
                workloads["triton"]["spec"]["minReadySeconds"],
                POLL_INTERVAL_SECONDS,
            )

        with (
            generate_load(
                lambda: player.classify(drawings[0]), thread_count=3, interval_seconds=0.03
            ) as answers,
            generate_load(ingest_line, thread_count=1, interval_seconds=0.1) as sent,
        ):
            live = admin.promote(
                admin.import_model(make_model_variant("reordered")).version, force=True
            )
            wait_until(
                lambda: all(
                    ("strokewise_model_info", live) in fetch_metrics(f"{gateway.address}:9090")
                    for gateway in gateways
                )
            )
            wait_for_balanced_load(tritons)
            promoted_at = len(answers)

            for old, new in zip(list(tritons), new_tritons, strict=True):
                tritons.append(cluster.admit_pod(new))
                wait_for_balanced_load(tritons)
                cluster.delete_pod(old)
                tritons.remove(old)
            for old in list(gateways):
                gateways.append(cluster.admit_pod(cluster.start_pod(workloads["gateway"])))
                cluster.delete_pod(old)
            wait_for_balanced_load(tritons)

            endless_config = write_config(
                tmp_path / "a.toml", network=TINY_NETWORK, schedule={"epochs": 1e6}
            )
            job = admin.start_job("lines", config=endless_config.read_text())
            updates = admin.watch_job(job.number)
            next(update for update in updates if update.state == "running")
            cluster.delete_pod(postgres)
            cluster.admit_pod(cluster.start_pod(workloads["postgres"]))
            wait_until(lambda: worker.passes_probe("readinessProbe"))
            cluster.delete_pod(worker)
            cluster.admit_pod(cluster.start_pod(workloads["worker"]))
            next(update for update in updates if update.attempts == 2)
            admin.cancel_job(job.number)

        assert {answer[0].label for answer in answers} == {expected}
        assert {answer.model for answer in answers[promoted_at:]} == {live}
        assert sum(admin.count("lines").values()) == len(sent)
        assert all(
            pod.passes_probe("livenessProbe") for pod in cluster.pods if pod.process.poll() is None
        )
        logs = {pod: pod.log.read_text() for pod in cluster.pods}
        assert not [key for key, secret in tokens.items() if secret in "".join(logs.values())]
        lines = "".join(logs[gateway] for gateway in gateways).splitlines()
        events = [json.loads(line) for line in lines if line.startswith("{")]
        assert {"event": "promoted a model", "version": live}.items() <= next(
            event for event in events if "forced" in event
        ).items()
