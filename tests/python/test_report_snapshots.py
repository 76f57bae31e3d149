"""The report on PyTorch's memory snapshots, and on pickles that only claim to be one."""

import gzip
import os
import pickle
import pickletools
import random
import struct

import pytest
from reports import SAMPLES, command, faults, ledger_of, page_of, rows_of, words_of

from cupool._cli.report.problems import Refusal

PACKAGES = "/env/lib/python3.12/site-packages"


@pytest.mark.parametrize(
    ("name", "peak_reserved"), [("cpp", 92274688), ("expandable", 111149056), ("short", 92274688)]
)
def test_a_recorded_snapshot_shows_its_two_leaks_and_pytorch_s_own_figures(
    name, peak_reserved, tmp_path
):
    result = command("report", SAMPLES / f"snapshot_{name}.pickle.gz", "-o", tmp_path / "page.html")
    assert result.returncode == 0
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    [[place, *figures, _, failed]] = rows_of(page, "overview")
    assert (place, failed) == ("GPU 0, device memory", "1") and 'id="problems"' not in page
    assert list(map(int, figures)) == [90383240, peak_reserved, 86588928]
    # Line 14 also holds cuBLAS's workspace of 32 MiB.
    assert [[row[0], *row[3:]] for row in rows_of(page, "growing-source")] == [
        ["/tmp/demo/train.py:14", str(44 << 20), "13"],
        ["/tmp/demo/train.py:19", "4800000", "12"],
    ]
    assert "86588928 in 28 blocks, when the snapshot was taken" in words_of(page)
    assert f"{4 << 40} at " in words_of(page) and "source /tmp/demo/train.py:21" in words_of(page)


def frames(*files):
    return [{"filename": file, "line": line, "name": "f"} for line, file in enumerate(files, 1)]


def event(action, address, size, time, **more):
    return {"action": action, "addr": address, "size": size, "time_us": 10**15 + time, **more}


def segment(device, address, *blocks):
    """Each block is a state and a requested size, and takes 4096 bytes."""
    blocks = [{"size": 4096, "state": state, "requested_size": size} for state, size in blocks]
    whole = {"device": device, "address": address, "total_size": 4096 * len(blocks)}
    return whole | {"blocks": blocks, "segment_pool_id": (0, 0), "is_expandable": False}


TWO_GPUS = {
    "segments": [
        segment(0, 0x1000, ("active_allocated", 100), ("inactive", 7), ("active_allocated", 3)),
        segment(2, 0x9000, ("active_pending_free", 50), ("active_allocated", 8)),
    ],
    "device_traces": [
        [
            event("alloc", 0x3000, 3, 10, frames=frames("a.py"), user_metadata="'step"),
            event("free_requested", 0x2000, 2000, 30),
            event("free_completed", 0x2000, 2000, 30),
            event("segment_free", 0x7000, 4096, 40),
            event("alloc", 0x2000, 7, 50),
        ],
        [],
        [
            event("segment_map", 0x9000, 8192, 20),
            event("alloc", 0x9000, 50, 20),
            event("free_requested", 0x9000, 50, 60),
            event("defragment", 0, 0, 70),
        ],
    ],
}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, pickletools.optimize])
def test_the_blocks_from_before_and_after_the_history_are_worked_out(protocol, pack):
    data = pack(pickle.dumps(TWO_GPUS, protocol))
    page = page_of(data)
    assert rows_of(page, "overview") == [
        ["GPU 0, device memory", "2103", "16384", "103", "4", "0"],
        ["GPU 2, device memory", "58", "8192", "8", "2", "0"],
    ]
    assert rows_of(page, "live-at-the-snapshot", "blocks") == [
        ["the start", "", "", "100"],
        ["0 µs, event 1", "'step", "a.py:1", "3"],
    ]
    assert "PyTorch snapshot · 8 events · 60 µs" in page
    assert faults(ledger_of(data)) == {8: "passed over"}


def test_a_list_of_segments_is_read_as_a_snapshot_with_no_history():
    page = page_of(pickle.dumps(TWO_GPUS["segments"]))
    assert [row[3] for row in rows_of(page, "overview")] == ["103", "8"]
    assert "The snapshot has no history" in words_of(page)


@pytest.mark.parametrize(
    ("files", "line"),
    [
        (["??", "Linear.cpp", f"{PACKAGES}/torch/nn/linear.py", "/me/net.py", "/me/run.py"], 4),
        ([f"{PACKAGES}/transformers/gpt2.py", "/usr/lib/python3.12/contextlib.py", "run.py"], 3),
        ([f"{PACKAGES}/torch/optim/sgd.py", f"{PACKAGES}/trainer/main.py", "<frozen runpy>"], 2),
        (["/tmp/torchinductor_me/ab/kernel.py", "<eval_with_key>.3", "<ipython-input-2-f>"], 3),
        ([r"C:\env\Lib\site-packages\torch\functional.py", r"C:\me\torch\run.py"], 2),
    ],
    ids=range(5),
)
def test_a_block_s_source_is_the_innermost_line_of_the_user_s_own(files, line):
    history = [event("alloc", 0x1000, 5, 0, frames=frames(*files))]
    page = page_of(pickle.dumps({"segments": [], "device_traces": [history]}))
    assert rows_of(page, "by-source")[0][0] == f"{files[line - 1]}:{line}"


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_that_names_a_function_is_refused_and_runs_nothing(protocol, tmp_path):
    (tmp_path / "s").write_bytes(pickle.dumps(TWO_GPUS | {"more": MakesAFolder()}, protocol))
    result = command("report", "s", "-o", "page.html", cwd=tmp_path)
    # The two oldest protocols are text with no signature, and PyTorch never writes them.
    cause = "names a class or a function" if protocol >= 2 else "it is not a trace"
    assert result.returncode == 1 and cause in result.stderr and os.listdir(tmp_path) == ["s"]


def shared_everywhere():
    """A few kilobytes that stand for four million blocks."""
    blocks = segment(0, 0x1000, ("active_allocated", 1))["blocks"] * 2000
    return {"segments": [segment(0, 0x1000) | {"blocks": blocks}] * 2000}


START = b"\x80\x04"
# Each level is a pair of the level below. Hashing the top one would take 2**200 steps.
PAIRS = b")\x94" + b"".join(b"h" + bytes([level]) + b"\x86\x94" for level in range(200))
# These all have the same hash.
COLLIDING = b"".join(
    b"\x8a\x0b" + (n * (2**61 - 1)).to_bytes(11, "little") + b"N" for n in range(50_000)
)
REFUSED = {
    "a class": (pickle.dumps({"segments": [], "kind": dict}), "names a class"),
    "an extension code": (START + b"\x82\x01.", "names a class"),
    "a persistent id": (START + b"NQ.", "names a class"),
    "a set": (pickle.dumps({"segments": {1}}), "opcode EMPTY_SET"),
    "deep lists": (START + b"]" * 10**6 + b"a" * (10**6 - 1) + b".", "little but lists"),
    "deep lists, padded": (START + b"]\x95\0\0\0\0\0\0\0\0" * 10**5 + b"a" * 99_999 + b".", "dict"),
    "a deep tuple as a key": (START + b"})" + b"\x85" * 10**6 + b"Ns.", "little but lists"),
    "shared tuples as a key": (START + b"}" + PAIRS + b"Ns.", "no segments"),
    "colliding keys": (START + b"}(" + COLLIDING + b"u.", "no segments"),
    "a huge memo index": (START + b"]r\xff\xff\xff\x7f.", "damaged"),
    "a missing memo entry": (START + b"j\xff\xff\xff\xff.", "damaged"),
    "a huge string": (START + b"\x8d" + struct.pack("<Q", 2**62) + b"a.", "damaged"),
    "a list that holds itself": (START + b"]\x94h\0a.", "not a dict"),
    "shared records": (pickle.dumps(shared_everywhere()), "same record twice"),
    "no value": (START + b".", "damaged"),
    "other data": (pickle.dumps({"weights": [1.5]}), "not a PyTorch memory snapshot"),
    "nothing in it": (pickle.dumps({"segments": [], "device_traces": [[]]}), "nothing to show"),
    "a negative size": (pickle.dumps([segment(0, 0, ("active_allocated", -1))]), "out of range"),
    "a size in words": (pickle.dumps([segment(0, 0, ("active_allocated", "1"))]), "of type int"),
    "too many GPUs": (pickle.dumps([segment(10**9, 0)]), "GPU numbered"),
    "a cut gzip": (gzip.compress(pickle.dumps(TWO_GPUS))[:-30], "gzip file that is cut off"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_pickle_that_is_no_snapshot_is_refused_with_the_cause(case):
    data, cause = REFUSED[case]
    with pytest.raises(Refusal, match=cause):
        ledger_of(data)


def test_a_long_stack_that_every_event_shares_is_searched_once():
    stack = frames("x" * 10**6) * 100_000 + frames("run.py")
    history = [event("alloc", 512 * n, 1, n, frames=stack) for n in range(1, 5001)]
    page = page_of(pickle.dumps({"segments": [], "device_traces": [history]}))
    assert rows_of(page, "by-source")[0][:2] == ["run.py:1", "5,000"]


@pytest.mark.parametrize("gzipped", [False, True])
def test_a_snapshot_past_the_limit_is_refused_before_it_is_parsed(gzipped, tmp_path):
    with open(tmp_path / "s", "wb") as file:
        if gzipped:
            file.write(gzip.compress(START) + gzip.compress(bytes(1 << 20)) * 256)
        else:
            file.write(START)
            file.truncate((256 << 20) + 1)
    result = command("report", "s", "-o", "page.html", cwd=tmp_path)
    assert result.returncode == 1 and "more than 256 MiB" in result.stderr


def test_a_cut_or_damaged_snapshot_gives_a_page_or_a_refusal():
    whole, pick, pages = pickle.dumps(TWO_GPUS), random.Random(1), 0
    for end in range(2, len(whole)):
        with pytest.raises(Refusal, match="cut off"):
            ledger_of(whole[:end])
    for _ in range(1000):
        data = bytearray(whole)
        data[pick.randrange(len(data))] = pick.randrange(256)
        try:
            pages += page_of(data).encode().endswith(b"</html>\n")
        except Refusal:
            continue
    assert pages > 50
