"""The ensemble on NVIDIA's real Triton server."""

import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from importlib import metadata
from itertools import islice
from pathlib import Path

import grpc
import numpy as np
import psutil
import pytest
import tritonclient.grpc as triton
from packaging.utils import canonicalize_name
from tritonclient.utils import InferenceServerException

from strokewise import Sketch, read_sketches
from strokewise.common.errors import ServiceError
from strokewise.inference.sample_inputs import make_probe_batch
from strokewise.models.model_file import BUNDLED_MODELS, SHIPPED_MODEL_PATH, read_card
from strokewise.services import triton_server
from strokewise.services.codec import encode_sketch
from strokewise.services.network import find_free_port
from strokewise.services.triton.client import TritonClient
from strokewise.services.triton.installation import check_numpy, find_wheel, prepare_wheel_command
from strokewise.services.triton.launcher import run_launcher
from strokewise.services.triton.pool import TritonPool
from strokewise.services.triton.repository import export_repository
from strokewise.sketches.batch import PackedBatch
from strokewise.v1 import recognition_pb2 as pb
from tests.manual import ROOT
from tests.servers import STROKEWISE_COMMAND, get_health_status, has_exited, wait_until
from tests.triton_servers import (
    encode_inputs,
    filter_by_name,
    find_stub_process,
    make_inputs,
    read_answer,
    run_standalone_server,
)

pytestmark = pytest.mark.triton_server


def get_socket_directory(server):
    (path,) = {
        connection.laddr for connection in server.net_connections("unix") if connection.laddr
    }
    return Path(path).parent


class TestLocal:
    """One gateway, which the last test kills."""

    @pytest.fixture(scope="class")
    @staticmethod
    def local_gateway(start_gateway):
        with start_gateway("--triton=local", "--device=cpu") as started:
            yield started

    def test_scores_match_the_embedded_engine(
        self, local_gateway, recognizer, drawings, assert_same_answers
    ):
        scribble = np.random.default_rng(0).random((5_000, 2))
        sketches = [*drawings, Sketch([[(1, 1)]]), Sketch([scribble])]
        options = {"top_k": len(recognizer.labels), "target": "cat"}
        expected = list(recognizer.classify_many(sketches, **options))
        assert_same_answers(local_gateway.client.classify_many(sketches, **options), expected)
        assert_same_answers(
            [local_gateway.client.classify(sketch, **options) for sketch in sketches], expected
        )
        assert local_gateway.client.labels == tuple(recognizer.labels)

    def test_real_drawings_get_the_embedded_scores(
        self, local_gateway, recognizer, real_data_directory, assert_same_answers
    ):
        sketches = list(read_sketches(real_data_directory / "quickdraw" / "validation"))
        sketches += islice(read_sketches(real_data_directory / "quickdraw" / "train"), 1_500)
        assert len(sketches) > 4_000
        assert_same_answers(
            local_gateway.client.classify_many(sketches, 20), recognizer.classify_many(sketches, 20)
        )

    def test_embeddings_match_the_embedded_engine(self, local_gateway, recognizer, drawings):
        embeddings = local_gateway.client.embed(drawings)
        np.testing.assert_allclose(embeddings, recognizer.embed(drawings), atol=1e-3)

    def test_only_loopback_is_listened_on(self, local_gateway):
        assert len(filter_by_name(local_gateway.list_processes(), "tritonserver")) == 1
        assert local_gateway.list_listening_hosts() == ["127.0.0.1"] * 2

    def test_other_users_can_neither_call_the_server_nor_read_its_tensors(self, local_gateway):
        (server,) = filter_by_name(local_gateway.list_processes(), "tritonserver")
        assert "token" not in " ".join(server.cmdline())
        assert not any(entry.status == psutil.CONN_LISTEN for entry in server.net_connections())
        assert stat.S_IMODE(get_socket_directory(server).stat().st_mode) == 0o700
        regions = {
            entry.path for entry in server.memory_maps() if entry.path.startswith("/dev/shm/")
        }
        assert {stat.S_IMODE(Path(region).stat().st_mode) for region in regions} == {0o600}

    def test_the_stages_get_the_gateways_device(self, local_gateway):
        assert (
            find_stub_process(local_gateway.list_processes(), "tcn").environ()["STROKEWISE_DEVICE"]
            == "cpu"
        )

    def test_deadlines_that_expire_in_flight_do_not_crash_it(self, local_gateway, drawings):
        (server,) = filter_by_name(local_gateway.list_processes(), "tritonserver")
        request = pb.BatchClassifyRequest(sketches=[encode_sketch(drawings[0])] * 1_024)
        expired_count = 0
        for milliseconds in range(10, 160, 15):
            try:
                local_gateway.stub.BatchClassify(request, timeout=milliseconds / 1000)
            except grpc.RpcError as failure:
                expired_count += failure.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        assert expired_count
        assert local_gateway.client.classify(drawings[0])
        assert not has_exited(server)

    @pytest.mark.parametrize("process_name", ["tritonserver", "tcn"])
    def test_a_killed_process_is_reported_and_replaced(
        self, local_gateway, drawings, assert_same_answers, process_name
    ):
        before, old = local_gateway.client.classify(drawings[0]), local_gateway.list_processes()[1:]
        (find_stub_process(old, process_name) or filter_by_name(old, process_name)[0]).kill()
        wait_until(lambda: local_gateway.get_health_status() == "NOT_SERVING")
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            local_gateway.stub.Classify(pb.ClassifyRequest(sketch=encode_sketch(drawings[0])))
        wait_until(lambda: local_gateway.get_health_status() == "SERVING")
        assert_same_answers([local_gateway.client.classify(drawings[0])], [before])
        assert all(map(has_exited, old))

    def test_a_killed_loader_is_replaced_when_it_is_needed(self, local_gateway, make_model_variant):
        (server,) = filter_by_name(local_gateway.list_processes(), "tritonserver")
        find_stub_process(local_gateway.list_processes(), "strokewise_loader").kill()
        version = local_gateway.client.import_model(make_model_variant("reordered")).version
        assert local_gateway.client.promote(version, force=True) == version
        assert has_exited(server)

    def test_sigkill_of_the_gateway_leaves_no_process_or_file(self, local_gateway):
        family = local_gateway.list_processes()
        (server,) = filter_by_name(family, "tritonserver")
        (option,) = (word for word in server.cmdline() if word.startswith("--backend-directory"))
        name = Path(option.split("=")[1]).name

        def list_server_files():
            return [*Path(tempfile.gettempdir()).glob(name), *Path("/dev/shm").glob(f"{name}*")]

        socket_directory = get_socket_directory(server)
        assert len(list_server_files()) > 1
        local_gateway.process.kill()
        wait_until(lambda: all(map(has_exited, family)))
        assert not list_server_files()
        assert not socket_directory.exists()


class TestRunningServer:
    """One server, started as the docs say."""

    @pytest.fixture(scope="class")
    @staticmethod
    def server():
        with run_standalone_server() as started:
            yield started

    def test_a_failing_branch_returns_an_error_without_a_crash(self, server):
        with closing(TritonClient(server[0])) as client:
            version = client.probe_model()
            out_of_range_batch = PackedBatch(make_probe_batch().points, np.array([0, 1, 50]))
            with pytest.raises(ServiceError, match=r"(augmenter|transformer|tcn): "):
                client.compute_scores(version, out_of_range_batch)
            for unknown in ("0123456789ab", "../../model"):
                with pytest.raises(ServiceError, match=r"not been given|not a model's version"):
                    client.compute_scores(unknown, make_probe_batch())
            assert client.probe_model() == version

    def test_stages_of_different_models_give_no_scores(self, server):
        card = read_card()
        embedding = np.zeros((1, card.config.embedding_width), np.float32)
        arrays = {
            "transformer_embedding": embedding,
            "tcn_embedding": embedding,
            "transformer_status": np.frombuffer(card.version.encode(), np.uint8),
            "tcn_status": np.frombuffer(b"another", np.uint8),
        }
        with (
            triton.InferenceServerClient(server[0]) as client,
            pytest.raises(InferenceServerException, match="different models"),
        ):
            client.infer("fusion", make_inputs(**arrays))

    def test_a_gateway_uploads_its_model(self, server, start_gateway, make_model_variant, drawings):
        path = make_model_variant("reordered")
        with start_gateway(f"--triton={server[0]}", f"--model={path}") as gateway:
            assert gateway.client.classify(drawings[0]).model == read_card(path).version

    def test_a_failing_batch_leaves_the_replica_available(self, server):
        with closing(TritonPool(lambda: {server[0]}, "strokewise", None)) as pool:
            wait_until(lambda: any(replica.default_version for replica in pool.replicas))
            model = pool.load_model(SHIPPED_MODEL_PATH)
            with pytest.raises(ServiceError):
                model.compute_scores(PackedBatch(make_probe_batch().points, np.array([0, 1, 50])))
            assert len(model.compute_scores(make_probe_batch())) == 1

    def test_a_dead_loader_fails_the_probes_and_keeps_no_gateway_waiting(
        self, server, make_model_variant
    ):
        with (
            grpc.insecure_channel(server[2]) as channel,
            closing(TritonPool(lambda: {server[0]}, "strokewise", None)) as pool,
        ):
            wait_until(lambda: get_health_status(channel, "liveness") == "SERVING")
            find_stub_process(server[1].children(recursive=True), "strokewise_loader").kill()
            wait_until(lambda: get_health_status(channel, "liveness") == "NOT_SERVING")
            with pytest.raises(ServiceError, match="strokewise_loader"):
                pool.load_model(make_model_variant("wrong"))
            assert len(pool.load_model(SHIPPED_MODEL_PATH).compute_scores(make_probe_batch())) == 1

    def test_a_probe_timeout_unblocks_the_callers_of_a_stalled_server(self, server):
        (process,) = filter_by_name(server[1].children(), "tritonserver")
        with (
            closing(TritonClient(server[0], probe_timeout_seconds=3)) as client,
            ThreadPoolExecutor() as pool,
        ):
            version = client.probe_model()
            process.send_signal(signal.SIGSTOP)
            try:
                call = pool.submit(client.compute_scores, version, make_probe_batch())
                with pytest.raises(ServiceError, match="no reply"):
                    client.probe_model()
                assert isinstance(call.exception(60), ServiceError)
            finally:
                process.kill()


def test_a_gateway_follows_the_model_that_the_server_runs(
    start_gateway, make_model_variant, drawings
):
    port, other = find_free_port(), make_model_variant("reordered")
    with start_gateway(f"--triton=127.0.0.1:{port}", port=find_free_port()) as gateway:
        wait_until(lambda: f"127.0.0.1:{port}" in gateway.log_path.read_text())
        assert gateway.get_health_status() == "NOT_SERVING"
        with run_launcher(port, SHIPPED_MODEL_PATH):
            wait_until(lambda: gateway.get_health_status() == "SERVING")
            before = gateway.client.classify(drawings[0])
        wait_until(lambda: gateway.get_health_status() == "NOT_SERVING")

        with run_launcher(port, other):
            wait_until(lambda: gateway.get_health_status() == "SERVING")
            wait_until(
                lambda: gateway.client.classify(drawings[0]).model == read_card(other).version
            )
            after = gateway.client.classify(drawings[0])
    assert (before.model, before[0].label) == (read_card().version, after[0].label)


FOREIGN_CONFIG = """backend: "python"
input [ { name: "in" data_type: TYPE_UINT8 dims: [ -1 ] } ]
output [ { name: "out" data_type: TYPE_UINT8 dims: [ -1 ] } ]
instance_group [ { kind: KIND_CPU } ]
"""
FOREIGN_CODE = """import triton_python_backend_utils as backend

class TritonPythonModel:
    def execute(self, requests):
        tensors = (backend.Tensor("out", 2 * r.inputs()[0].as_numpy()) for r in requests)
        return [backend.InferenceResponse([tensor]) for tensor in tensors]
"""


def test_an_export_runs_beside_a_foreign_model_from_its_own_files(
    start_gateway, make_model_variant, drawings, tmp_path, monkeypatch
):
    repository, model_path, port = (
        tmp_path / "models",
        make_model_variant("reordered"),
        find_free_port(),
    )
    (repository / "fusion" / "1").mkdir(parents=True)  # a name that one of our stages has too
    (repository / "fusion" / "config.pbtxt").write_text(FOREIGN_CONFIG)
    (repository / "fusion" / "1" / "model.py").write_text(FOREIGN_CODE)
    export = [
        *STROKEWISE_COMMAND,
        "export",
        f"--triton={repository}",
        f"--model={model_path}",
        "--prefix=draw",
    ]
    subprocess.run(export, check=True)
    assert "exists" in subprocess.run(export, capture_output=True, text=True).stderr
    ensemble_directory = repository.rename(tmp_path / "moved") / "draw" / "1"
    assert {path.name.partition("_")[0] for path in ensemble_directory.parents[1].iterdir()} == {
        "draw",
        "fusion",
    }

    # Each import of the copy is recorded, in every model's process.
    (ensemble_directory / "strokewise" / "__init__.py").write_text(RECORD_IMPORTS)
    with (
        start_gateway(
            f"--triton=127.0.0.1:{port}", "--triton-prefix=draw", port=find_free_port()
        ) as gateway,
        monkeypatch.context() as patch,
    ):
        patch.setenv("STROKEWISE_CACHE", str(tmp_path / "cache"))
        with run_launcher(port, SHIPPED_MODEL_PATH, ensemble_directory.parents[1]):
            wait_until(lambda: gateway.get_health_status() == "SERVING", 300)
            assert gateway.client.classify(drawings[0]).model == read_card(model_path).version
            with triton.InferenceServerClient(f"127.0.0.1:{port}") as client:
                tensor = triton.InferInput("in", [1], "UINT8").set_data_from_numpy(np.uint8([21]))
                assert client.infer("fusion", [tensor]).as_numpy("out") == [42]
                answer = read_answer(client.infer("draw_classify", encode_inputs(drawings[0])))
                assert answer.model == read_card(model_path).version
                assert answer[0].label == gateway.client.classify(drawings[0])[0].label
                with pytest.raises(InferenceServerException, match="not allowed"):
                    client.unload_model("draw")
            gateway.process.terminate()
            gateway.process.wait(60)

    importers = list(ensemble_directory.glob("imported-*"))
    assert len(importers) == 8  # four stages, two of classify, the loader and the picture model
    imported = {name for path in importers for name in path.read_text().split()}
    owners = metadata.packages_distributions()
    required_packages = {canonicalize_name(owners[name][0]) for name in imported & set(owners)}
    pins = (ensemble_directory / "requirements.txt").read_text().splitlines()
    assert all("==" in pin for pin in pins)
    pip = [Path(find_wheel().bin_directory, "python3"), "-m", "pip"]
    subprocess.run([*pip, "install", "--dry-run", "--no-index", *pins], check=True)
    assert (
        {"numba", "msgspec"}
        <= required_packages
        <= {"strokewise", *(pin.partition("==")[0] for pin in pins)}
    )


RECORD_IMPORTS = """import builtins, os, pathlib

record = (pathlib.Path(__file__).parents[1] / f"imported-{os.getpid()}").open("w", buffering=1)
original_import = builtins.__import__

def record_import(name, globals=None, *args, **kwargs):
    if (globals or {}).get("__package__") and globals["__package__"].startswith("strokewise"):
        print(name.partition(".")[0], file=record)
    return original_import(name, globals, *args, **kwargs)

builtins.__import__ = record_import
"""


def test_an_export_copies_no_bundled_stroke_model(tmp_path, monkeypatch):
    # Any file of the package will do as a further bundled model.
    monkeypatch.setitem(BUNDLED_MODELS, "extra", SHIPPED_MODEL_PATH.with_suffix(".toml"))
    export_repository(tmp_path, None, "draw")
    exported_names = {path.name for path in tmp_path.rglob("*")}
    assert {"model.safetensors", "tu-berlin.safetensors"} <= exported_names
    assert not exported_names & {path.name for path in BUNDLED_MODELS.values()}


def test_an_export_lists_the_libraries_of_absent_extras(tmp_path, monkeypatch):
    monkeypatch.setattr("strokewise.services.triton.repository.LIBRARIES", ("numba", "absent"))
    requirements = export_repository(tmp_path, None, "draw").read_text().splitlines()
    assert requirements[-2:] == [f"numba=={metadata.version('numba')}", "absent"]


def test_a_non_loopback_address_needs_a_token():
    command = [sys.executable, "-m", triton_server.__name__, "--host=0.0.0.0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, "needs STROKEWISE_TRITON_TOKEN" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("library", "cause"),
    [("numpy", "numpy<2"), ("strokewise", "another release of strokewise, 2.1.0")],
)
def test_a_server_with_the_wrong_library_is_refused(tmp_path, monkeypatch, library, cause):
    metadata_path = tmp_path / f"{library}-2.1.0.dist-info" / "METADATA"
    metadata_path.parent.mkdir()
    metadata_path.write_text(f"Name: {library}\nVersion: 2.1.0\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(ServiceError, match=cause):
        find_wheel()


@pytest.mark.parametrize(
    ("numpy_version", "server_version", "expected_error"),
    [
        ("1.26.4", None, None),
        ("2.5.5", "2.76.0", None),
        ("2.5.5", "2.100.0dev", None),
        ("2.5.5", "2.68.0", "2.68.0 gives wrong numbers with numpy 2.5.5"),
        ("2.5.5", None, "set TRITON_SERVER_VERSION"),
    ],
)
def test_numpy_2_needs_a_recent_server(monkeypatch, numpy_version, server_version, expected_error):
    monkeypatch.setattr(metadata, "version", {"numpy": numpy_version}.get)
    with pytest.raises(ServiceError, match=expected_error) if expected_error else nullcontext():
        check_numpy(server_version)


def test_a_stage_without_its_gpu_stops_the_server(tmp_path):
    """Without the launcher, which would refuse first, as in a repository that a user serves."""
    (tmp_path / "models").mkdir()
    shutil.copytree(ROOT / "deploy" / "triton" / "fusion", tmp_path / "models" / "fusion")
    command, variables = prepare_wheel_command(tmp_path)
    result = subprocess.run(
        [
            *command,
            f"--model-repository={tmp_path}/models",
            f"--grpc-address=unix:{tmp_path}/grpc",
            *("--allow-http=false", "--allow-metrics=false", "--disable-auto-complete-config"),
        ],
        env=os.environ | variables | {"STROKEWISE_DEVICE": "cuda", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, "cannot use device cuda" in result.stderr) == (1, True)


def test_a_missing_environment_is_named_with_its_commands(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    with pytest.raises(ServiceError, match=f"python3.12 -m venv {tmp_path}/triton, then run"):
        find_wheel()
