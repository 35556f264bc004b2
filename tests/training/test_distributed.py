import subprocess
import sys
from pathlib import Path

import pytest
import torch

from strokewise.services.network import find_free_port
from tests.synthetic_data import write_classes


def test_three_ranks_with_uneven_shards_match_one_rank(tmp_path):
    # Neither the batch of 32 nor the 25 validation rows divide by 3.
    data = write_classes(tmp_path / "data", 29)
    script = Path(__file__).with_name("distributed_script.py")
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=3", "--master-addr=127.0.0.1"]
    for name, launcher in ("one", []), ("three", [*torchrun, f"--master-port={find_free_port()}"]):
        subprocess.run([sys.executable, *launcher, script, data, tmp_path / name], check=True)
    one, three = (torch.load(tmp_path / name / "result") for name in ("one", "three"))
    assert three["ranks"] == 3
    assert three["validation"] == pytest.approx(one["validation"], abs=1e-4)
    torch.testing.assert_close(three["gradients"], one["gradients"], atol=1e-5, rtol=1e-3)
    torch.testing.assert_close(three["weights"], one["weights"], atol=1e-4, rtol=0)
    assert three["default"]["top1"] >= one["default"]["top1"] - 0.1
