import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from strokewise.inference.export.cache import prepare_engine


@pytest.fixture
def environment(tmp_path):
    """Has an empty home directory, and none of the opt-outs that this process has set."""
    (tmp_path / "home").mkdir()
    names = "PATH", "PYTHONPATH", "STROKEWISE_CACHE"
    inherited = {name: os.environ[name] for name in names if name in os.environ}
    return inherited | {"HOME": str(tmp_path / "home"), "STROKEWISE_DEVICE": "cpu"}


@pytest.mark.small_disk  # the marker of tests that need `unshare`
def test_commands_send_nothing_and_store_no_device_id(environment, examples, tmp_path):
    prepare_engine()
    script = Path(__file__).with_name("offline_script.py")
    command = ["unshare", "--map-root-user", "--net", sys.executable, script, examples]
    output = subprocess.check_output(command, env=environment, cwd=tmp_path)
    assert json.loads(output) == {"OutNoRoutes": 0, "OutDatagrams": 0}
    assert [path for path in (tmp_path / "home").rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("modules", ["strokewise, {}", "{}, strokewise"])
def test_hub_telemetry_is_off_in_either_import_order(environment, modules):
    program = (
        f"import {modules.format('huggingface_hub.constants as constants')};"
        "assert constants.HF_HUB_DISABLE_TELEMETRY"
    )
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
