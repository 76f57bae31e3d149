"""python -m cupool info."""

import os
import re

import pytest
from reports import command

import cupool


@pytest.fixture
def simulated():
    driver = os.environ.get("CUPOOL_DRIVER", "")
    if "cuda_sim" not in driver:
        pytest.skip("this needs the simulated driver")
    return driver


def sections(output):
    """Each paragraph's facts, by the first one's name."""
    parts = [dict(re.findall(r" *(.+?)  +(.*)", part)) for part in output.split("\n\n")]
    return {next(iter(part)): part for part in parts}


def info(**environment):
    result = command("info", environment=environment)
    assert result.returncode == 0 and not result.stderr, result.stderr
    return sections(result.stdout)


def test_the_versions_the_driver_and_each_gpu_are_described(gpu):
    shown = info()
    top = shown["Package"]
    for name in ("Package", "Library"):
        version, path = top[name].split(", ", 1)
        assert version == cupool.__version__ and os.path.exists(path)
    version, path = top["Driver"].split(", ", 1)
    assert version == "CUDA {}.{}".format(*gpu.info.driver_version) and os.path.isfile(path)
    assert list(shown) == ["Package", *(f"GPU {n}" for n in range(cupool.device_count())), "Host"]
    first = shown["GPU 0"]
    assert first["GPU 0"] == gpu.info.name
    assert first["compute capability"] == "{}.{}".format(*gpu.info.compute_capability)
    total = float(re.fullmatch(r".* free of (.*) GiB", first["memory"])[1])
    assert total == pytest.approx(gpu.info.total_bytes / 2**30, rel=0.01)
    assert first["stream-ordered pools"] == ("yes" if gpu.info.has_pools else "no")
    assert first["plain pools"] == first["pinned memory"] == "yes"


def test_without_a_driver_it_says_why_and_describes_the_host(tmp_path):
    shown = info(CUPOOL_DRIVER=str(tmp_path / "absent"))
    assert re.match("none: .*could not load .*absent", shown["Package"]["Driver"])
    assert list(shown) == ["Package", "Host"] and shown["Host"]["pools"] == "yes"


def test_an_old_driver_is_named(simulated):
    driver = info(CUPOOL_SIM_VERSION="11080")["Package"]["Driver"]
    assert driver.startswith("none") and "CUDA 11.8" in driver and simulated in driver


def test_a_driver_with_no_gpu_still_gives_its_version_and_file(simulated):
    top = info(CUPOOL_SIM_DEVICES="0", CUPOOL_SIM_VERSION="12040")["Package"]
    assert (top["Driver"], top["GPUs"]) == (f"CUDA 12.4, {os.path.realpath(simulated)}", "0")


def test_what_a_gpu_lacks_is_shown(simulated):
    full = info()["GPU 1"]
    assert full["shareable pools"] == full["access from GPU 0"] == "yes"
    assert info(CUPOOL_SIM_PEERS="0")["GPU 1"]["access from GPU 0"] == "no"
    bare = info(CUPOOL_SIM_POOLS="0")["GPU 1"]
    assert (bare["stream-ordered pools"], bare["plain pools"]) == ("no", "yes")


@pytest.mark.parametrize(
    ("call", "fact"), [("cuDevicePrimaryCtxRetain", "GPU 0"), ("cuMemGetInfo", "memory")]
)
def test_a_broken_gpu_does_not_hide_the_others(simulated, child, call, fact):
    code = """
        import ctypes, runpy, sys
        fail = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_uint, ctypes.c_int)
        driver, call, sys.argv[1:] = ctypes.CDLL(sys.argv[1]), sys.argv[2].encode(), ["info"]
        fail(ctypes.c_void_p.in_dll(driver, "cupool_sim").value)(call, 0, 999)
        runpy.run_module("cupool", run_name="__main__")
    """
    shown = sections(child(code, simulated, call))
    assert "failed: " in shown["GPU 0"][fact] and "999" in shown["GPU 0"][fact]
    assert shown["GPU 1"]["stream-ordered pools"] == shown["Host"]["pools"] == "yes"


def test_the_user_s_trace_is_left_alone_and_no_leaks_are_listed(tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text("a day's work")
    assert info(CUPOOL_TRACE=str(trace), CUPOOL_LEAKS="1")["Host"]["pools"] == "yes"
    assert trace.read_text() == "a day's work"
