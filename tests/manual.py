"""Helpers for the tests that run the docs' code blocks."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def read_code_blocks(page, language, heading=None):
    """Return the code blocks in `language` of `page`, or only those under `heading`."""
    text = (ROOT / page).read_text(encoding="utf-8")
    if heading:
        text = re.search(rf"(?ms)^##+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", text)[1]
    return re.findall(rf"(?s)```{language}\n(.*?)```", text)


def make_environment(**variables):
    """Return an environment with this checkout's `strokewise` and `make tools` on its PATH."""
    directories = Path(sys.executable).parent, ROOT / ".venv" / "tools" / "bin", os.environ["PATH"]
    return os.environ | {"PATH": os.pathsep.join(map(str, directories))} | variables


def run_shell(script, directory, **variables):
    """Run `script` with bash in `directory`, assert that it succeeds, and return its stdout."""
    result = subprocess.run(
        ["bash", "-euc", script],
        cwd=directory,
        env=make_environment(**variables),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
