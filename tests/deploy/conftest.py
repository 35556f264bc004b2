"""A real Kubernetes API server, which validates manifests as a cluster does, but runs no pod."""

import base64
import json
import secrets
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from strokewise.services.network import find_free_port
from tests.manual import ROOT, make_environment, read_code_blocks, run_shell
from tests.servers import wait_until


class Kubernetes:
    def __init__(self, directory):
        self.directory = directory
        self.variables = {
            "KUBECONFIG": str(directory / "kubeconfig"),
            "KUBECACHEDIR": str(directory / "cache"),
        }

    def run_script(self, script):
        return run_shell(script, self.directory, **self.variables)

    def run_kubectl(self, *arguments):
        environment = make_environment(**self.variables)
        return subprocess.run(
            ["kubectl", *arguments], env=environment, capture_output=True, text=True
        )

    def read_secret(self, name):
        data = json.loads(self.run_script(f"kubectl -n strokewise get secret {name} -o json"))[
            "data"
        ]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}


@pytest.fixture(scope="package")
def kubernetes(tmp_path_factory):
    """With the namespace and the secrets that the deployment guide makes."""
    directory, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex(16)
    cluster, port = Kubernetes(directory), find_free_port()
    etcd_url, peer_url = (f"http://127.0.0.1:{find_free_port()}" for _ in range(2))
    shutil.copytree(ROOT / "deploy" / "k8s", directory / "deploy" / "k8s")
    (directory / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    cluster.run_script(f"""
        openssl genrsa -out accounts.key 2048
        kubectl config set-cluster test --server=https://127.0.0.1:{port} \\
            --certificate-authority="$PWD/certs/apiserver.crt"
        kubectl config set-credentials admin --token={token}
        kubectl config set-context test --cluster=test --user=admin
        kubectl config use-context test
    """)
    commands = (
        f"""etcd --data-dir=etcd --listen-client-urls={etcd_url} --advertise-client-urls={etcd_url}
            --listen-peer-urls={peer_url} --initial-advertise-peer-urls={peer_url}
            --initial-cluster=default={peer_url}""",
        f"""kube-apiserver --etcd-servers={etcd_url} --bind-address=127.0.0.1 --secure-port={port}
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=certs
            --token-auth-file=tokens --anonymous-auth=false --authorization-mode=RBAC
            --service-cluster-ip-range=10.0.0.0/24 --service-account-issuer=test
            --service-account-key-file=accounts.key
            --service-account-signing-key-file=accounts.key""",
    )
    with ExitStack() as stack:
        log = stack.enter_context((directory / "log").open("w"))
        for command in commands:
            process = subprocess.Popen(
                command.split(), cwd=directory, env=make_environment(), stderr=log
            )
            stack.enter_context(process)
            stack.callback(process.kill)
        wait_until(lambda: cluster.run_kubectl("get", "--raw=/readyz").returncode == 0)
        cluster.run_script(*read_code_blocks("docs/deploying.md", "sh", "2. Make the secrets"))
        yield cluster
