"""Runs `device/` in Triton's interpreter, and reports each of its tests as a named subtest.

To run some of them alone: `TRITON_INTERPRET=1 pytest tests/kernels/device -k NAME`.
"""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

DEVICE_TESTS = Path(__file__).with_name("device")


def report_test_case(case, subtests):
    """Replay the outcome of a JUnit `testcase` element. Return whether the test passed."""
    name = f"{case.get('classname').rpartition('.')[2]}.py::{case.get('name')}"
    with subtests.test(name):
        if failures := [*case.iter("failure"), *case.iter("error")]:
            pytest.fail("\n".join(failure.text or "" for failure in failures), pytrace=False)
        if (skipped := case.find("skipped")) is not None:
            pytest.skip(skipped.get("message"))
        return True
    return False


@pytest.mark.timeout(1800)  # for the whole suite: the subprocess applies the default to each test
def test_device_tests_pass_in_the_interpreter(subtests, tmp_path):
    report_path = tmp_path / "junit.xml"
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--junitxml={report_path}"]
    process = subprocess.run(
        [sys.executable, "-m", "pytest", *options, DEVICE_TESTS],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        cwd=DEVICE_TESTS.parents[2],
        capture_output=True,
        text=True,
    )
    output = process.stdout + process.stderr
    assert report_path.exists(), output
    cases = ElementTree.parse(report_path).iter("testcase")
    passed_count = sum(report_test_case(case, subtests) for case in cases)
    assert process.returncode == 0, output
    assert passed_count > 0, output
