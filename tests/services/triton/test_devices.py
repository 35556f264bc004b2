"""The assignment of stages to a GPU, as far as it can be checked without one."""

import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig, ModelInstanceGroup

from strokewise.common.errors import DeviceError
from strokewise.models.stages import STAGES
from strokewise.services.triton import devices
from strokewise.services.triton.repository import copy_bundled_repository
from tests.manual import make_environment


@pytest.mark.parametrize(
    ("gpu_index", "expected_kind", "expected_gpus"), [(None, "KIND_CPU", []), (3, "KIND_GPU", [3])]
)
def test_the_launchers_stages_name_one_device(tmp_path, gpu_index, expected_kind, expected_gpus):
    copy_bundled_repository(tmp_path, gpu_index)
    for name, signature in STAGES.items():
        config = text_format.Parse((tmp_path / name / "config.pbtxt").read_text(), ModelConfig())
        assert list(config.instance_group) == [
            ModelInstanceGroup(count=1, kind=expected_kind, gpus=expected_gpus)
        ]
        takes_gpu_inputs = config.parameters["FORCE_CPU_ONLY_INPUT_TENSORS"].string_value == "no"
        assert takes_gpu_inputs == bool(signature.upstream_inputs)


@pytest.mark.parametrize(
    ("requested", "kind", "expected"),
    [
        ("auto", "GPU", "cuda:2"),
        ("cuda", "GPU", "cuda:2"),
        ("cpu", "GPU", "cpu"),
        ("auto", "CPU", "cpu"),
        ("cuda", "CPU", "cuda"),
    ],
)
def test_a_stage_uses_the_device_of_its_instance(monkeypatch, requested, kind, expected):
    monkeypatch.setenv("STROKEWISE_DEVICE", requested)
    arguments = {"model_instance_kind": kind, "model_instance_device_id": "2"}
    assert devices.get_instance_device(arguments) == expected


def test_the_gpu_is_selected_in_the_servers_environment(monkeypatch, capfd):
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
    variables = make_environment(CUDA_VISIBLE_DEVICES="")
    assert devices.select_gpu("auto", variables) is None
    with pytest.raises(DeviceError, match="cannot use device cuda:1"):
        devices.select_gpu("cuda:1", variables)
    assert "CUDA_VISIBLE_DEVICES is empty" in capfd.readouterr().err
