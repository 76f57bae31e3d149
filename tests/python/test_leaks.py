"""Tags, the list of live blocks, CUPOOL_LEAKS and CUPOOL_TRACE."""

import csv
import os
import re
import subprocess
import sys
import textwrap

import pytest

import cupool


def run(code, device="host", **settings):
    start = f"import cupool, os\ndevice = cupool.Device({device!r})\npool = device.pool\n"
    command = [sys.executable, "-c", start + textwrap.dedent(code)]
    environment = os.environ | {f"CUPOOL_{name}": str(value) for name, value in settings.items()}
    return subprocess.run(
        command, capture_output=True, text=True, timeout=240, env=environment, check=False
    )


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_each_way_to_allocate_takes_a_tag(rig):
    ptr = rig.pool.alloc(100, rig.a, tag="raw é")
    kept = [
        rig.pool.buffer(200, rig.b, tag="buffer"),
        rig.pool.empty((75,), "float32", tag="empty"),
        rig.pool.upload(bytes(400), tag="upload"),
        rig.pool.buffer(500),
    ]
    blocks = sorted(rig.pool.live_blocks(), key=lambda block: block.nbytes)
    assert [block.tag for block in blocks] == ["raw é", "buffer", "empty", "upload", ""]
    assert [block.ptr for block in blocks] == [ptr] + [buffer.ptr for buffer in kept]
    assert [block.stream_id for block in blocks[:2]] == [rig.a.id, rig.b.id]
    assert blocks[1].in_buffer and not blocks[0].in_buffer and 0 <= blocks[0].age < 3600
    assert {(block.pool_id, block.kind) for block in blocks} == {(rig.pool.id, rig.pool.kind)}
    assert {block.ptr for block in blocks} <= {block.ptr for block in cupool.live_blocks()}
    cupool.free(ptr)


def test_a_long_list_is_whole(on_host):
    kept = [on_host.pool.buffer(1, tag=str(i)) for i in range(1000)]
    assert sorted(int(block.tag) for block in on_host.pool.live_blocks()) == list(range(len(kept)))
    on_host.pool.close()
    with pytest.raises(cupool.ClosedError):
        on_host.pool.live_blocks()


@pytest.mark.parametrize(("tag", "words"), [(5, "str"), ("a\0", "null"), ("é" * 64, "127 bytes")])
def test_a_bad_tag_is_refused(on_host, tag, words):
    with pytest.raises((TypeError, cupool.ArgumentError), match=f"tag.*{words}"):
        on_host.pool.alloc(1, tag=tag)
    assert not on_host.pool.live_blocks()


LEAKY = """\
for _ in range(300):
    pool.alloc(1000, tag="small")
    pool.alloc(10, tag="red\\x1b[31m\\nline")
pool.alloc(1 << 20)
cupool.free(pool.alloc(5, tag="freed"))
owned = pool.buffer(7, tag="owned")
"""


@pytest.mark.parametrize("lines", [0, 1])
def test_leaks_are_printed_at_exit_in_groups(rig, lines):
    on_host = rig.device.ordinal < 0
    result = run(LEAKY, "host" if on_host else 0, LEAKS=1, SOURCE_LINES=lines)
    place = f'pool "default" on {"the host" if on_host else "GPU 0"}, stream 1'
    at = [f"from <string>:{line}, " * lines for line in (7, 5, 6, 9)]
    assert result.returncode == 0
    assert re.sub(r", up to \d+\.\d s old", "", result.stderr).splitlines() == [
        "cupool: live at exit: 1351583 bytes in 602 blocks",
        f"       1048576 bytes in 1 block, {at[0]}{place}",
        f'        300000 bytes in 300 blocks, tag "small", {at[1]}{place}',
        f'          3000 bytes in 300 blocks, tag "red\\x1b[31m\\x0aline", {at[2]}{place}',
        f'             7 bytes in 1 block, tag "owned", {at[3]}{place}',
    ]


def test_the_exit_is_marked_before_python_frees_what_is_left(tmp_path):
    code = """
        import atexit
        kept, tidied = pool.buffer(100), pool.buffer(20)
        atexit.register(tidied.close)
        raise SystemExit(3)
    """
    result = run(code, LEAKS=1, TRACE=tmp_path / "trace.csv")
    assert result.returncode == 3
    assert re.findall("live at exit: (.*)", result.stderr) == ["100 bytes in 1 block"]
    rows = [row for row in rows_of(tmp_path / "trace.csv") if row["action"] != "reserved"]
    assert [row["action"] + row["bytes"] for row in rows[3:]] == ["free20", "exit", "free100"]


def test_the_c_library_s_exit_is_marked_if_no_runtime_has_marked_it(tmp_path):
    code = """
        import ctypes
        kept = pool.buffer(100)
        ctypes.CDLL(None).exit(0)
    """
    result = run(code, LEAKS=1, TRACE=tmp_path / "trace.csv")
    assert re.findall("live at exit: (.*)", result.stderr) == ["100 bytes in 1 block"]
    assert rows_of(tmp_path / "trace.csv")[-1]["action"] == "exit"


def test_leaks_are_printed_only_when_asked_for():
    assert run(LEAKY, LEAKS=0).stderr == ""
    assert run("", LEAKS=1).stderr == "cupool: live at exit: 0 bytes in 0 blocks\n"
    assert 'CUPOOL_LEAKS is "yes"' in run("", LEAKS="yes").stderr
    assert "CUPOOL_SOURCE_LINES is 'yes'" in run("", SOURCE_LINES="yes").stderr


def test_a_long_source_path_keeps_its_end():
    code = """
        exec(compile("pool.alloc(1)", "é" * 100 + "/model.py", "exec"))
        assert pool.live_blocks()[0].source == "é" * 58 + "/model.py:1"
        for letters in range(119, 124):
            exec(compile("\\n" * 1233 + "p = pool.alloc(1)", "a" + "b" * letters, "exec"))
            source = next(each.source for each in pool.live_blocks() if each.ptr == p)
            assert source == ("a" + "b" * letters + ":1234")[-127:]
    """
    assert run(code, SOURCE_LINES=1).stderr == ""


def test_the_trace_has_every_allocation_free_and_failure_even_after_a_crash(rig, tmp_path):
    code = """
        pool = cupool.Pool(device, name="=pool", limit=1 << 20)
        ptr = pool.alloc(1000, tag='=1+1,"x"\\n')
        print(hex(ptr), flush=True)
        cupool.free(ptr)
        for fail in (lambda: pool.alloc(2 << 20, tag="007"), lambda: cupool.free(8)):
            try:
                fail()
            except cupool.Error:
                pass
        cupool.Buffer.wrap(id(pool), 1, cupool.Stream(device), owned=False)
        pool.trim()
        os.kill(os.getpid(), 9)
    """
    path = tmp_path / "trace.csv"
    path.write_text("an earlier run's\n" * 1000)
    result = run(code, "host" if rig.device.ordinal < 0 else 0, TRACE=path)
    rows = rows_of(path)
    start, alloc, free, short, bad = [row for row in rows if row["action"] != "reserved"]
    assert (start["action"], start["detail"]) == ("start", "'cupool trace 1")
    assert alloc | {"time_us": ""} == {
        "action": "alloc",
        "time_us": "",
        "device": str(rig.device.ordinal),
        "memory": rig.pool.kind,
        "pool": "2",
        "pool_name": "'=pool",
        "stream": "1",
        "pointer": result.stdout.strip(),
        "bytes": "1000",
        "tag": '\'=1+1,"x"\\x0a',
        "source": "",
        "detail": "",
    }
    assert free | {"time_us": ""} == alloc | {"time_us": "", "action": "free", "tag": ""}
    assert (short["action"], short["bytes"], short["tag"]) == ("fail", str(2 << 20), "'007")
    assert short["detail"].startswith('\'cupool_alloc_ex: pool "=pool" has no room')
    assert bad["action"] == "fail" and "cupool_free: 0x8" in bad["detail"] and not bad["pool"]
    reserved = [int(row["bytes"]) for row in rows if row["action"] == "reserved"]
    assert reserved[0] >= 1000 and reserved[-1] == 0
    times = [int(row["time_us"]) for row in rows]
    assert times == sorted(times) and times[-1] > 0


WORK = "for _ in range(200): cupool.free(pool.alloc(100))\nprint(pool.stats().alloc_count)"


@pytest.mark.parametrize("kind", ["missing", "folder", "full", "pipe", "long", "limited"])
def test_a_trace_that_cannot_be_written_gets_one_line_and_breaks_nothing(tmp_path, kind):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    path, why = {
        "missing": (tmp_path / "no" / "trace.csv", "No such file"),
        "folder": (tmp_path, "directory"),
        "full": ("/dev/full", "No space"),
        "pipe": (tmp_path / "pipe", "a pipe"),
        "long": ("x" * 5000, "too long"),
        "limited": (tmp_path / "trace.csv", "too large"),
    }[kind]
    code = f"""
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
import cupool
pool = cupool.Device("host").pool
{WORK}"""
    environment = os.environ | {"CUPOOL_TRACE": str(path), "LC_ALL": "C"}
    command = [sys.executable, "-B", "-c", code]
    result = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    os.close(reader)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (0, "200\n")
    assert line.startswith("cupool: cannot write the trace") and why in line


def test_processes_do_not_spoil_each_others_traces(tmp_path):
    code = f"""
        import subprocess, sys
        pool.alloc(1)
        if not os.fork():
            pool.alloc(2)
            sys.exit()
        os.wait()
        work = "import cupool; pool = cupool.Device('host').pool\\n" + {WORK!r}
        subprocess.run([sys.executable, "-c", work], env=os.environ | {{"CUPOOL_LEAKS": "0"}})
    """
    result = run(code, TRACE=tmp_path / "one.csv", LEAKS=1)
    assert result.stdout == "200\n" and result.stderr.count("another process is writing") == 1
    assert result.stderr.count("live at exit") == 1
    rows = rows_of(tmp_path / "one.csv")
    assert [row["bytes"] for row in rows if row["action"] == "alloc"] == ["1"]

    assert run(code, TRACE=tmp_path / "%%-%p.csv").stderr == ""
    traces = [rows_of(path) for path in tmp_path.glob("%-[0-9]*.csv")]
    assert sorted(sum(row["action"] == "alloc" for row in rows) for rows in traces) == [1, 200]
