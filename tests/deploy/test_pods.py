"""Single pods of the manifests, as local processes."""

import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import psycopg
import pytest
import yaml

from tests.deploy.pods import Cluster

pytestmark = pytest.mark.cluster_tools


@pytest.fixture
def cluster(kubernetes):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)  # PostgreSQL may run as another user
        with closing(Cluster(Path(directory), cache(kubernetes.read_secret))) as cluster:
            yield cluster


def get_workload(kubernetes, overlay, name):
    objects = yaml.safe_load_all(
        kubernetes.run_script(f"kubectl kustomize deploy/k8s/overlays/{overlay}")
    )
    workloads = (
        resource for resource in objects if resource["kind"] in ("Deployment", "StatefulSet")
    )
    return next(
        resource for resource in workloads if resource["metadata"]["name"] == f"strokewise-{name}"
    )


@pytest.mark.postgresql
@pytest.mark.parametrize("name", ["triton", "worker"])
def test_a_gpu_pod_without_a_gpu_exits(kubernetes, cluster, name):
    workload = get_workload(kubernetes, "gpu", name)
    specification = workload["spec"]["template"]["spec"]
    specification.pop("initContainers", None)  # which would wait for the database
    specification["containers"][0]["env"].append({"name": "CUDA_VISIBLE_DEVICES", "value": ""})
    pod = cluster.start_pod(workload)
    assert pod.process.wait(60) == 1
    assert "cannot use device cuda" in pod.log.read_text()


@pytest.mark.postgresql
def test_the_previous_major_versions_data_is_restored_once(kubernetes, cluster):
    workload = get_workload(kubernetes, "cpu", "postgres")
    password = kubernetes.read_secret("strokewise")["postgres-password"]
    volume = cluster.directory / "strokewise-postgres" / "data"

    def execute_in_new_pod(statement):
        pod = cluster.admit_pod(cluster.start_pod(workload))
        with psycopg.connect(host=pod.address, user="strokewise", password=password) as connection:
            rows = connection.execute(statement)
            result = rows.fetchall() if rows.description else None
        cluster.delete_pod(pod)
        return result

    execute_in_new_pod("CREATE TABLE t (id serial); INSERT INTO t DEFAULT VALUES")
    (data_directory,) = volume.iterdir()
    data_directory.rename(volume / "postgres")  # where release 0.3.0 keeps it
    assert execute_in_new_pod("INSERT INTO t DEFAULT VALUES RETURNING id") == [(2,)]
    assert execute_in_new_pod("SELECT id FROM t ORDER BY id") == [(1,), (2,)]
    assert {path.name for path in volume.iterdir()} == {"postgres", data_directory.name}
