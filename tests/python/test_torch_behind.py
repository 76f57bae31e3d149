"""The programs of under_torch/behind.py must give on cupool what they do on PyTorch's allocator."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("under_torch") / "behind.py"
NAMES = re.findall(r"@program\ndef (\w+)", SCRIPT.read_text())


@pytest.fixture(scope="module")
def results(gpu, tmp_path_factory):
    if os.environ.get("CUPOOL_DRIVER") or not importlib.util.find_spec("torch"):
        pytest.skip("it needs a real GPU, and torch")
    environment = os.environ | {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "OMP_NUM_THREADS": "1"}
    processes, found = {}, {}
    for allocator in ("pytorch", "default", "expandable"):
        command = [sys.executable, SCRIPT, allocator, tmp_path_factory.mktemp(allocator)]
        processes[allocator] = subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, text=True
        )
    try:
        for allocator, process in processes.items():
            lines = process.communicate(timeout=240)[0].splitlines()
            printed = [json.loads(line) for line in lines if line.startswith("{")]
            found[allocator] = {name: value for each in printed for name, value in each.items()}
    finally:
        for process in processes.values():
            process.kill()
    return found


@pytest.mark.parametrize("allocator", ["default", "expandable"])
@pytest.mark.parametrize("name", NAMES)
def test_a_program_gives_what_it_does_on_pytorchs_allocator(results, name, allocator):
    assert results[allocator][name] == results["pytorch"][name]
