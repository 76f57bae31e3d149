"""Checked pools: the lines in a report, the reports at exit, and compute-sanitizer."""

import importlib.util
import os
import shutil
import subprocess
import sys
import textwrap

import pytest

import cupool

OVERRUN = """
    import ctypes, cupool
    pool = cupool.Device("host").pool
    with cupool.tag("a\\x1btag"):
        buffer = pool.buffer(10)  # line 5
    ctypes.memset(buffer.ptr + 10, 0, 1)
    buffer.close()  # line 7
"""


def run_checked(tmp_path, code, *prefix):
    (script := tmp_path / "bug.py").write_text(textwrap.dedent(code))
    environment = os.environ | {"CUPOOL_CHECK": "1"}
    command = [*prefix, sys.executable, script]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_the_variable_alone_gives_a_report_with_both_lines_by_the_exit(tmp_path):
    result = run_checked(tmp_path, OVERRUN)
    first = result.stderr.splitlines()[0]
    assert result.returncode == 0 and first.startswith("cupool: something wrote past the end")
    assert 'the tag "a\\x1btag"' in first and "bug.py:5, and freed at" in first
    assert "bug.py:7" in first


def test_a_report_is_raised_once_and_only_an_untaken_one_is_repeated(tmp_path):
    ending = """
    import pytest
    with pytest.raises(cupool.CorruptionError, match="offset 10 was changed, to 00"):
        pool.check()
    pool.check()
    """
    result = run_checked(tmp_path, OVERRUN + ending)
    assert result.returncode == 0 and len(result.stderr.splitlines()) == 1, result.stderr
    ending = "    [pool.buffer(1 << 20).close() for _ in range(64)]\n"
    found, repeated = run_checked(tmp_path, OVERRUN + ending).stderr.splitlines()
    assert repeated.startswith("cupool: no call took") and repeated.endswith(found[8:])


@pytest.mark.parametrize("call", ["alloc(10)", "upload(bytes(10))", "upload_batch([bytes(10)])[0]"])
@pytest.mark.parametrize("ending", ["free(member)", "close()"])
def test_a_report_on_a_scopes_member_has_both_lines(tmp_path, call, ending):
    code = f"""
        import ctypes, cupool
        scope = cupool.Device("host").pool.scope()
        member = scope.{call}  # line 4
        ctypes.memset(member + 10, 0, 1)
        scope.{ending}  # line 6
    """
    first = run_checked(tmp_path, code).stderr.splitlines()[0]
    assert "bug.py:4, and freed at" in first and "bug.py:6" in first


def test_a_right_program_is_silent(tmp_path):
    result = run_checked(tmp_path, OVERRUN.replace("+ 10", "+ 9"))
    assert (result.returncode, result.stderr) == (0, "")


def test_a_block_that_is_still_live_on_the_gpu_is_examined_at_exit(gpu, tmp_path):
    code = """
        import ctypes, os, cupool
        gpu = cupool.Device(0)
        ptr = gpu.pool.alloc(100)
        driver = ctypes.CDLL(os.environ.get("CUPOOL_DRIVER") or "libcuda.so.1")
        driver.cuCtxSetCurrent(ctypes.c_void_p(gpu.native))
        assert driver.cuMemsetD8Async(*map(ctypes.c_uint64, (ptr - 2, 0, 4, 1))) == 0
    """
    result = run_checked(tmp_path, code)
    assert "2 bytes from offset -2 to -1" in result.stderr and "still live" in result.stderr


def test_one_pool_can_be_checked_alone(child):
    code = """
        import ctypes, pytest, cupool
        pool = cupool.Pool(cupool.Device("host"), checked=True)
        ptr = pool.alloc(8)
        assert pool.settings.checked and ctypes.string_at(ptr, 8) == b"\\xff" * 8
        cupool.free(ptr)
        ctypes.memset(ptr, 0, 8)
        with pytest.raises(cupool.CorruptionError, match="<string>:4, and freed at <string>:6"):
            pool.check()
    """
    child(code, quiet=False)


def test_a_bad_value_of_the_variable_is_refused(monkeypatch):
    monkeypatch.setenv("CUPOOL_CHECK", "yes")
    with pytest.raises(cupool.ArgumentError, match='CUPOOL_CHECK is "yes"'):
        cupool.Pool(cupool.Device("host"))


PLANTED = """
    import cupy, numpy, pytest, torch, cupool
    cupool.torch.install()
    pool = cupool.Device(0).pool
    poke = cupy.RawKernel('extern "C" __global__ void poke(float *p, int at) {p[at] = 6;}', "poke")

    def write(ptr, at):
        poke((1,), (1,), (numpy.uint64(ptr), numpy.int32(at)))

    def late_read(records):
        side, x, y = torch.cuda.Stream(), torch.ones(1000).cuda(), torch.ones(1000).cuda()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(600_000_000)
            y.copy_(x)
        if records:
            x.record_stream(side)
        del x
        torch.full((1000,), 7.0, device="cuda")
        side.synchronize()
        return y
"""


def needs_torch_on_a_gpu():
    if os.environ.get("CUPOOL_DRIVER"):
        pytest.skip("it needs a real GPU")
    for name in ("torch", "cupy"):
        if not importlib.util.find_spec(name):
            pytest.skip(f"it needs {name}")


def test_bugs_that_are_planted_under_pytorch_are_found_and_their_twins_are_not(gpu, tmp_path):
    needs_torch_on_a_gpu()
    code = """
    assert (late_read(records=True) == 1).all() and late_read(records=False).isnan().all()
    a = torch.zeros(1000, device="cuda")
    write(a.data_ptr(), 999)
    pool.check()
    write(a.data_ptr(), 1000)
    with pytest.raises(cupool.CorruptionError, match="past the end.*bug.py:[0-9]+, and is still"):
        pool.check()
    b = torch.zeros(1000, device="cuda")
    ptr = b.data_ptr()
    del b
    c = torch.zeros(1000, device="cuda")
    write(ptr, 0)
    message = "after it was freed.*freed at .*bug.py:[0-9]+"
    with pytest.raises(cupool.CorruptionError, match=message):
        pool.check()
    assert c.max() == 0
    """
    result = run_checked(tmp_path, PLANTED + code)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("bug", "words"),
    [
        ("write(a.data_ptr(), 999)", "ERROR SUMMARY: 0 errors"),
        ("write(a.data_ptr(), 1000)", "of size 4,000 bytes"),
        ("ptr = a.data_ptr(); del a; write(ptr, 0)", "Invalid __global__ write"),
    ],
)
def test_compute_sanitizer_stops_at_the_instruction(gpu, tmp_path, bug, words):
    needs_torch_on_a_gpu()
    tool = shutil.which("compute-sanitizer") or pytest.skip("it needs compute-sanitizer")
    code = f"""
    a = torch.zeros(1000, device="cuda")
    {bug}
    torch.cuda.synchronize()
    """
    result = run_checked(tmp_path, PLANTED + code, tool, "--report-api-errors=no")
    assert words.replace(",", "") in result.stdout.replace(",", ""), result.stdout + result.stderr


def test_compute_sanitizer_finds_nothing_in_a_right_program_that_grows_and_captures(gpu, tmp_path):
    needs_torch_on_a_gpu()
    tool = shutil.which("compute-sanitizer") or pytest.skip("it needs compute-sanitizer")
    code = """
    for mib in (70, 200, 3, 130, 260, 50, 50, 50, 300, 40, 40, 40, 40, 140):
        assert (torch.ones(mib << 18, device="cuda") + 1)[-1] == 2
    x, graph = torch.ones(1000, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x * 2 + 1
    graph.replay()
    assert y.sum() == 3000
    del graph, y
    torch.cuda.empty_cache()
    assert (torch.ones(50 << 18, device="cuda") + x[0])[-1] == 2
    """
    result = run_checked(tmp_path, PLANTED + code, tool, "--report-api-errors=no")
    assert result.returncode == 0 and "Warning" not in result.stdout, result.stdout + result.stderr
    assert "ERROR SUMMARY: 0 errors" in result.stdout, result.stdout
