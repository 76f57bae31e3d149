"""CuPy's and Numba's allocators: under the frameworks on a real GPU, and else under stand-ins."""

import os
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def cases_of(name, *folders):
    return f"""
        import sys
        sys.path[:0] = {[str(each) for each in (HERE, *folders)]!r}
        import allocator_cases
        allocator_cases.main({name!r})
    """


@pytest.mark.parametrize("name", ["cupy", "numba"])
def test_a_frameworks_blocks_are_safe_on_its_streams(run, name):
    run(name, cases_of(name))


@pytest.mark.parametrize(
    ("name", "count", "version"), [("cupy", 5, 13000), ("numba", 4, 13000), ("numba", 4, 12000)]
)
def test_a_stand_ins_blocks_are_safe_on_its_streams(gpu, child, monkeypatch, name, count, version):
    if not os.environ.get("CUPOOL_DRIVER"):
        pytest.skip("it needs the simulated driver")
    monkeypatch.setenv("CUPOOL_SIM_VERSION", str(version))
    assert child(cases_of(name, HERE / "stand_ins")) == f"{count} done\n"
