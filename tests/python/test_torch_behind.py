"""The programs of under_torch/behind.py must give on cupool what they do on PyTorch's allocator."""

import importlib.util
import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("under_torch") / "behind.py"
NAMES = re.findall(r"@program\ndef (\w+)", SCRIPT.read_text())


class Results(dict):
    def __missing__(self, name):
        pytest.fail(f"{name} gave no result {self.output}")


@pytest.fixture(scope="module")
def results(gpu, tmp_path_factory):
    if os.environ.get("CUPOOL_DRIVER") or not importlib.util.find_spec("torch"):
        pytest.skip("it needs a real GPU, and torch")
    environment = os.environ | {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "OMP_NUM_THREADS": "1"}
    processes, found = {}, {}
    for allocator in ("pytorch", "default", "expandable", "checked"):
        checks = allocator == "checked"
        kind = "expandable" if checks else allocator
        processes[allocator] = subprocess.Popen(
            [sys.executable, SCRIPT, kind, tmp_path_factory.mktemp(allocator)],
            env=environment | {"CUPOOL_CHECK": str(int(checks))},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    try:
        for allocator, process in processes.items():
            lines = process.communicate(timeout=240)[0].splitlines()
            print(*lines, sep="\n")
            assert not [line for line in lines if "cupool: something wrote" in line]
            printed = [json.loads(line) for line in lines if line.startswith("{")]
            found[allocator] = Results(item for each in printed for item in each.items())
            found[allocator].output = "\n".join([f"under {allocator}:", *lines])
    finally:
        for process in processes.values():
            process.kill()
    return found


@pytest.mark.parametrize("allocator", ["default", "expandable"])
@pytest.mark.parametrize("name", NAMES)
def test_a_program_gives_what_it_does_on_pytorchs_allocator(results, name, allocator):
    assert results[allocator][name] == results["pytorch"][name]


@pytest.mark.parametrize("name", NAMES)
def test_a_checked_pool_changes_only_the_program_that_is_right_by_luck(results, name):
    """That one forgets record_stream, and its next tensor merely happens not to fit the block."""
    if name == "its_own_stream_outgrows_it":
        assert [math.isnan(each) for each in results["checked"][name]] == [True, True]
    else:
        assert results["checked"][name] == results["pytorch"][name]
