"""`strokewise serve` as a process."""

import signal
import subprocess

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from strokewise.services.codec import encode_sketch
from strokewise.v1 import recognition_pb2 as pb

SERVICE = "strokewise.v1.RecognitionService"


def test_gateway_is_healthy_after_printing_its_address(gateway):
    assert gateway.get_health_status() == gateway.get_health_status(SERVICE) == "SERVING"


def test_gateway_listens_on_loopback_only(gateway):
    assert gateway.list_listening_hosts() == ["127.0.0.1", "127.0.0.1"]


def test_reflection_describes_the_service(gateway):
    database = ProtoReflectionDescriptorDatabase(gateway.channel)
    assert SERVICE in database.get_services()
    (service,) = database.FindFileContainingSymbol(SERVICE).service
    assert [method.name for method in service.method] == [
        "Classify",
        "BatchClassify",
        "ListLabels",
        "Draw",
        "Explain",
        "Teach",
        "SearchPhotos",
        "CountPhotos",
        "ReadSketch",
        "Embed",
        "ClassifyBoard",
        "FitShape",
    ]


def test_port_in_use_fails_with_a_one_line_error(gateway, serve_command):
    port = gateway.address.split(":")[1]
    second = subprocess.run([*serve_command, "--port", port], capture_output=True, timeout=60)
    assert second.returncode == 1
    (line,) = second.stderr.decode().splitlines()
    assert gateway.address in line
    assert "in use" in line


@pytest.mark.parametrize(
    "options", [[], pytest.param(["--triton=local"], marks=pytest.mark.triton_server)]
)
def test_invalid_model_file_fails_with_a_one_line_error(serve_command, tmp_path, options):
    path = tmp_path / "notes.safetensors"
    path.write_text("not a model")
    command = [*serve_command, "--port=0", f"--model={path}", *options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert path.name in line


@pytest.mark.parametrize(
    "options", [[], pytest.param(["--triton=local"], marks=pytest.mark.triton_server)]
)
def test_sigterm_drains_calls_and_stops_all_processes(start_gateway, drawings, options):
    request = pb.BatchClassifyRequest(sketches=[encode_sketch(drawings[0])] * 1_024)
    with start_gateway(*options) as gateway:
        processes = gateway.list_processes()
        watch = health_pb2_grpc.HealthStub(gateway.channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        call = gateway.stub.BatchClassify.future(request)
        # One connection delivers in order, so a later response shows that `call` has arrived.
        gateway.stub.BatchClassify(pb.BatchClassifyRequest(sketches=request.sketches[:64]))
        gateway.process.send_signal(signal.SIGTERM)

        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert all(result.HasField("answer") for result in call.result().results)
        with pytest.raises(grpc.RpcError, match="stopping"):
            next(watch)
        assert gateway.process.wait(60) == 0
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            gateway.stub.ListLabels(pb.ListLabelsRequest())
        assert not [process for process in processes if process.is_running()]
        assert "Traceback" not in gateway.log_path.read_text()
