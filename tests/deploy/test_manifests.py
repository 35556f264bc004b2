import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from strokewise.services.triton.repository import NUMPY_REQUIREMENTS
from tests.manual import ROOT, read_code_blocks

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
STRICT_OPTIONS = "--warnings-as-errors", "--validate=strict"
cluster_tools = pytest.mark.cluster_tools


def render_manifests(kubernetes, directory):
    objects = yaml.safe_load_all(kubernetes.run_script(f"kubectl kustomize {directory}"))
    return {
        (resource["kind"], resource["metadata"]["name"].removeprefix("strokewise-")): resource
        for resource in objects
    }


def get_pod_templates(objects):
    kinds = "Deployment", "StatefulSet"
    return {
        name: resource["spec"]["template"]
        for (kind, name), resource in objects.items()
        if kind in kinds
    }


@cluster_tools
def test_the_guide_and_both_overlays_apply_without_a_warning(kubernetes):
    kubernetes.run_script(
        read_code_blocks("docs/deploying.md", "sh", "3. Apply")[0].splitlines()[0]
    )
    for overlay in ("gpu", "cpu"):
        result = kubernetes.run_kubectl(
            "apply", "-k", kubernetes.directory / "deploy/k8s/overlays" / overlay, *STRICT_OPTIONS
        )
        assert (result.returncode, result.stderr) == (0, "")
        image = "get -n strokewise deployment strokewise-worker -o jsonpath={..containers[0].image}"
        assert "triton" in kubernetes.run_kubectl(*image.split()).stdout


@cluster_tools
def test_the_api_server_would_refuse_a_pod_that_is_not_restricted(kubernetes):
    worker = render_manifests(kubernetes, "deploy/k8s")["Deployment", "worker"]
    del worker["spec"]["template"]["spec"]["securityContext"]["runAsNonRoot"]
    worker["metadata"]["name"] = "lax"
    (kubernetes.directory / "lax.yaml").write_text(yaml.safe_dump(worker))
    result = kubernetes.run_kubectl(
        "apply", "-f", kubernetes.directory / "lax.yaml", "--dry-run=server", *STRICT_OPTIONS
    )
    assert (result.returncode, "violate PodSecurity" in result.stderr) == (1, True)


@cluster_tools
def test_an_outside_database_replaces_the_bundled_one(kubernetes):
    (kustomization,) = read_code_blocks("docs/deploying.md", "yaml", "An outside database")
    directory = kubernetes.directory / "deploy" / "mine"
    directory.mkdir()
    (directory / "kustomization.yaml").write_text(kustomization)
    result = kubernetes.run_kubectl("apply", "-k", directory, "--dry-run=server", *STRICT_OPTIONS)
    assert (result.returncode, result.stderr) == (0, "")
    text = yaml.safe_dump(list(get_pod_templates(render_manifests(kubernetes, directory)).values()))
    assert (text.count("key: database-url"), "postgres" in text) == (4, False)


@cluster_tools
@pytest.mark.parametrize("overlay", ["cpu", "gpu"])
def test_every_pod_is_probed_bounded_and_pinned_and_no_secret_has_a_default(kubernetes, overlay):
    objects = render_manifests(kubernetes, f"deploy/k8s/overlays/{overlay}")
    assert not {"Secret", "ConfigMap"} & {kind for kind, _ in objects}
    assert set(get_pod_templates(objects)) == {"gateway", "triton", "worker", "postgres"}
    for name, pod in get_pod_templates(objects).items():
        (main,) = pod["spec"]["containers"]
        assert {"startupProbe", "readinessProbe", "livenessProbe"} <= set(main)
        gpus = main["resources"]["limits"].get("nvidia.com/gpu", 0)
        assert gpus == (overlay == "gpu" and name in ("triton", "worker"))
        for container in (main, *pod["spec"].get("initContainers", ())):
            assert container["resources"]["requests"]["cpu"]
            assert container["resources"]["limits"]["memory"]
            assert name == "postgres" or container["image"].endswith(f":{PROJECT['version']}")
            for variable in container["env"]:
                if variable["name"].endswith(("TOKEN", "PASSWORD")):
                    assert set(variable["valueFrom"]["secretKeyRef"]) == {"name", "key"}


@cluster_tools
def test_the_network_policies_allow_only_what_is_needed(kubernetes):
    objects = render_manifests(kubernetes, "deploy/k8s")
    policies = [
        resource["spec"] for (kind, _), resource in objects.items() if kind == "NetworkPolicy"
    ]
    apps = {
        name: pod["metadata"]["labels"]["app"] for name, pod in get_pod_templates(objects).items()
    }

    def selects_pod(selector, name):
        """A name that is no pod's stands for something outside the namespace."""
        allowed = [[value] for value in selector.get("matchLabels", {}).values()]
        allowed += [expression["values"] for expression in selector.get("matchExpressions", ())]
        return name in apps and all(apps[name] in values for values in allowed)

    def allows_traffic(name, direction, side, other, port):
        applicable_policies = [
            policy
            for policy in policies
            if direction.title() in policy["policyTypes"]
            and selects_pod(policy["podSelector"], name)
        ]
        return not applicable_policies or any(
            port in [entry["port"] for entry in rule["ports"]]
            and (
                side not in rule
                or any(
                    selects_pod(peer["podSelector"], other)
                    for peer in rule[side]
                    if "podSelector" in peer
                )
            )
            for policy in applicable_policies
            for rule in policy.get(direction, ())
        )

    ports = {
        "gateway": (50051, 8443, 9090, 8086),
        "triton": (8001, 8086),
        "worker": (8086,),
        "postgres": (5432,),
        "outside": (443,),
    }
    reachable = {
        (source, target, port)
        for source in ports
        for target, target_ports in ports.items()
        for port in target_ports
        if source != target
        and allows_traffic(source, "egress", "to", target, port)
        and allows_traffic(target, "ingress", "from", source, port)
    }
    assert reachable == {
        ("outside", "gateway", 50051),
        ("outside", "gateway", 8443),
        ("gateway", "triton", 8001),
        ("gateway", "postgres", 5432),
        ("worker", "postgres", 5432),
    }


@cluster_tools
@pytest.mark.parametrize("overlay", ["cpu", "gpu"])
def test_only_pods_that_request_a_gpu_can_see_or_use_one(kubernetes, overlay):
    for name, pod in get_pod_templates(
        render_manifests(kubernetes, f"deploy/k8s/overlays/{overlay}")
    ).items():
        (main,) = pod["spec"]["containers"]
        variables = {variable["name"]: variable.get("value") for variable in main["env"]}
        actual = variables.get("STROKEWISE_DEVICE"), variables.get("NVIDIA_VISIBLE_DEVICES")
        has_gpu = "nvidia.com/gpu" in main["resources"]["limits"]
        assert name == "postgres" or actual == (("cuda", None) if has_gpu else ("cpu", "void"))


def test_the_images_pin_every_dependency_to_a_version_that_the_package_allows():
    lines = (ROOT / "deploy" / "constraints.txt").read_text().splitlines()
    pins = {
        pin.name: str(pin.specifier).removeprefix("==")
        for pin in (Requirement(line) for line in lines if not line.startswith("#"))
    }
    extras = "training", "gpu", "imaging", "pictures", "postgres", "triton-client"
    optional = [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    for requirement in map(Requirement, PROJECT["dependencies"] + optional):
        if requirement.name == "strokewise":
            continue
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier
    python = (ROOT / ".python-version").read_text().strip()
    for exported in map(Requirement, NUMPY_REQUIREMENTS):
        if exported.marker.evaluate({"python_version": python}):
            assert pins[exported.name] in exported.specifier
