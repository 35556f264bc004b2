import torch

from benchmarks import gpu_check


def test_a_missing_gpu_is_reported(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(gpu_check, "INTERPRETED", False)
    assert gpu_check.main() == 0
    assert "Nothing was checked: PyTorch finds no CUDA GPU" in capsys.readouterr().out


def test_a_failed_step_fails_the_check_and_the_rest_still_run(capfd):
    assert gpu_check.run_steps({"first": ["no_such_module"], "second": ["platform"]}, 600) == 1
    assert capfd.readouterr().out.endswith("first: FAILED\nsecond: passed\n")
    assert gpu_check.run_steps({"only": ["platform"]}, 600) == 0


def test_a_timeout_fails_the_check(capfd):
    assert gpu_check.run_steps({"slow": ["timeit", "import time; time.sleep(60)"]}, 0) == 1
    assert "slow: TIMED OUT" in capfd.readouterr().out
