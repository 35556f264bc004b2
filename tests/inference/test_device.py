import os
import shutil
import sys

import pytest
import torch

from strokewise import InputError, Recognizer
from strokewise.common.errors import DeviceError, ModelError
from strokewise.inference import cuda_runner, device
from strokewise.inference.device import resolve_device
from strokewise.inference.engine import Engine
from strokewise.services import doctor
from tests.commands import run_cli

run_test_kernel = device._run_test_kernel


@pytest.fixture
def capabilities(monkeypatch):
    """The compute capabilities of simulated GPUs, on a machine where the kernels work."""
    gpus = [(9, 0)]
    monkeypatch.setattr(device, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(device, "_run_test_kernel", lambda _: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
    monkeypatch.setattr(torch.cuda, "device_count", gpus.__len__)
    monkeypatch.setattr(torch.cuda, "get_device_capability", gpus.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Simulated")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90"])
    monkeypatch.setenv("CC", shutil.which("true"))
    device._report_cpu_fallback.cache_clear()
    return gpus


def assert_falls_back(capsys, reason):
    assert [resolve_device(), resolve_device("auto")] == ["cpu", "cpu"]
    assert capsys.readouterr().err.count(reason) == 1
    with pytest.raises(DeviceError, match=f"cannot use device cuda: .*{reason}"):
        resolve_device("cuda")


def test_auto_and_cuda_select_the_first_usable_gpu(capabilities, capsys):
    capabilities[:] = [(7, 5), (8, 9), (9, 0)]
    requests = "auto", "cuda", "cuda:2", "cpu"
    assert list(map(resolve_device, requests)) == ["cuda:1", "cuda:1", "cuda:2", "cpu"]
    assert not capsys.readouterr().err
    with pytest.raises(DeviceError, match=r"capability 7\.5"):
        resolve_device("cuda:0")
    with pytest.raises(DeviceError, match="last visible GPU is cuda:2"):
        resolve_device("cuda:3")


@pytest.mark.parametrize(
    ("gpus", "reason"),
    [([], "finds no GPU"), ([(7, 5)], "need 8.0 or more"), ([(12, 0)], "built for sm_75, sm_80")],
)
def test_unsupported_gpu_falls_back(capabilities, capsys, gpus, reason):
    capabilities[:] = gpus
    assert_falls_back(capsys, reason)


def test_ptx_supports_a_newer_gpu(capabilities, monkeypatch):
    capabilities[:] = [(12, 0)]
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_90", "compute_90"])
    assert resolve_device() == "cuda:0"


def test_missing_gpu_extra_falls_back_and_fails_the_doctor(capabilities, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setattr(doctor, "has_nvidia_driver", device.has_nvidia_driver)
    assert_falls_back(capsys, "the GPU needs the gpu extra")
    lines = run_cli("doctor", exit_code=1).stdout.splitlines()
    (line,) = (line for line in lines if line.startswith("WRONG"))
    assert "device" in line
    assert "pip install 'strokewise[gpu]'" in line


def test_missing_compiler_falls_back(capabilities, capsys, monkeypatch, tmp_path):
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert_falls_back(capsys, "needs a C compiler")


def test_wrong_kernel_result_falls_back(capabilities, capsys, monkeypatch):
    monkeypatch.setattr(device, "_run_test_kernel", lambda _: run_test_kernel.__wrapped__("cpu"))
    assert resolve_device() == "cuda:0"
    monkeypatch.setattr("strokewise.kernels.pooling.packed_pool", lambda *_: torch.zeros(2, 256))
    assert_falls_back(capsys, "failed to run a test kernel")


def test_failed_agreement_check_falls_back(capabilities, capsys, monkeypatch):
    def fail_to_load(model, name):
        raise ModelError(f"the engine on {name} disagrees")

    monkeypatch.setattr(cuda_runner, "GpuRunner", fail_to_load)
    assert Engine.load().device == "cpu"
    assert "the engine on cuda:0 disagrees" in capsys.readouterr().err
    with pytest.raises(DeviceError, match="disagrees"):
        Recognizer.load(device="cuda")
    Recognizer.load(device="cpu")


def test_no_driver_is_silent_for_auto_and_an_error_for_cuda(capsys, monkeypatch):
    monkeypatch.setitem(os.environ, "CUDA_VISIBLE_DEVICES", "")
    assert resolve_device() == "cpu"
    assert not capsys.readouterr().err
    with pytest.raises(DeviceError, match="driver"):
        Recognizer(device="cuda:0")


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "", None, 0])
def test_invalid_device_name_is_rejected(name):
    with pytest.raises(InputError, match="device must be"):
        Recognizer.load(device=name)
