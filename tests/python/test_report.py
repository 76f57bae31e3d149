"""python -m cupool report: the figures on its page, and the command itself."""

import gzip
import os
import random
import re
import sys

import pytest
from reports import (
    HEAD,
    OWN,
    RMM,
    SAMPLES,
    TRACES,
    alloc,
    command,
    ledger_of,
    page_of,
    rows_of,
    words_of,
)

from cupool._cli.report import words


def test_a_trace_of_version_1_opens_with_each_place_apart():
    page = page_of(OWN)
    assert rows_of(page, "overview") == [
        ["GPU 0, device memory", "21052672", "100663296", "1049344", "5", "1"],
        ["GPU 0, pinned memory", "30000", "unknown", "0", "1", "0"],
        ["GPU 1, device memory", "512000", "2097152", "512000", "1", "0"],
        ["Host memory", "700", "unknown", "700", "1", "0"],
    ]
    assert page.count("<svg") == 4 and 'id="problems"' not in page

    def groups(*path):
        return [row[:3] for row in rows_of(page, *path)]

    at_peak = groups("at-peak", "by-tag")
    assert at_peak == [["=1+2", "1", "20000000"], ["weights", "2", "1052672"]]
    assert groups("at-peak", "by-size")[1] == ["1048576 (1,048,576 B)", "1", "1048576"]
    assert groups("at-peak", "by-source")[2] == ["train.py:12", "1", "4096"]
    assert groups("at-peak", "by-pool")[0] == ["scratch #3", "1", "20000000"]
    assert groups("never-freed", "by-tag") == [["weights", "1", "1048576"], ["step", "1", "768"]]
    assert groups("never-freed", "blocks")[0] == ["1.5 ms, line 5", "weights", "train.py:13"]
    assert groups("place-2", "by-tag")[0][0] == 'a "copy", é; \\x0a'
    assert groups("place-3", "by-tag")[0][0] == "'quoted"
    text = words_of(page)
    assert "99999999999 at 3.5 ms, line 12 · GPU 0, device memory · pool default #1" in text
    assert '21052672 live, 100663296 reserved · tag bigcupool_alloc: pool "default" has no' in text
    assert "1 other failed call6 ms, line 18cupool_free: 0x10 is not a block" in text


def test_a_trace_that_release_0_3_wrote_opens_whole():
    page = page_of((SAMPLES / "release_0.3.csv").read_bytes())
    # The first row has the figures that the pool's statistics gave in that run.
    assert rows_of(page, "overview") == [
        ["GPU 0, device memory", "9442184", "100663296", "4200304", "37", "1"],
        ["GPU 0, pinned memory", "30000", "2097152", "0", "1", "0"],
        ["Host memory", "700", "2097152", "0", "1", "0"],
    ]
    assert [row[0] for row in rows_of(page, "live-at-exit", "by-tag")] == ['weights, "é"', "kept"]
    assert [row[0] for row in rows_of(page, "growing-tag")] == ["kept GPU 0, device memory"]
    assert "1 other failed call" in page and 'id="problems"' not in page


def test_an_rmm_log_runs_on_past_midnight():
    page = page_of(RMM)
    assert rows_of(page, "overview") == [["Memory", "12346731584", "unknown", "4096", "3", "1"]]
    assert "RMM log · 8 rows · 4 s" in page and "at 1.6 s, line 5" in page
    assert "no reserved bytes" in page and 'id="problems"' not in page


@pytest.mark.parametrize(
    ("name", "allocations", "mebibytes"),
    [("gpt2_train", 28431, 7092), ("resnet50_train", 19105, 1760), ("gpt2_generate", 39615, 594)],
)
def test_three_column_traces_have_their_known_peaks(name, allocations, mebibytes):
    page = page_of((TRACES / f"{name}.csv.gz").read_bytes())
    [[_, peak, _, _, count, _]] = rows_of(page, "overview")
    assert (int(peak) >> 20, count) == (mebibytes, f"{allocations:,}")
    assert sum(int(row[2]) for row in rows_of(page, "at-peak", "by-size")) == int(peak)
    assert "no usable times" in page and 'id="problems"' not in page


@pytest.mark.parametrize("seed", range(10))
def test_the_peak_and_the_end_agree_with_a_plain_replay(seed):
    pick = random.Random(seed)
    rows, live, peak = [], {}, {}
    for time in range(2000):
        n = pick.randrange(1, 60)
        if n in live:
            rows.append(f"free,{time},0,device,1,,2,{n << 8:#x},{live.pop(n)[1]},,,\n")
        else:
            live[n] = pick.choice("abcdefg"), pick.randrange(1, 10**9)
            rows.append(alloc(n, live[n][1], live[n][0], time=time))
        if sum(size for _, size in live.values()) > sum(size for _, size in peak.values()):
            peak = dict(live)
    page = page_of(HEAD + "".join(rows))
    for half, blocks in (("at-peak", peak), ("never-freed", live)):
        sizes = {tag: [s for t, s in blocks.values() if t == tag] for tag, _ in blocks.values()}
        expected = [[tag, str(len(each)), str(sum(each))] for tag, each in sizes.items()]
        expected.sort(key=lambda row: -int(row[2]))
        assert [row[:3] for row in rows_of(page, half, "by-tag")] == expected
        largest = sorted((size for _, size in blocks.values()), reverse=True)[:10]
        assert [int(row[3]) for row in rows_of(page, half, "blocks")] == largest


def test_the_chart_keeps_a_spike_of_one_row():
    rows = [f"alloc,{n},{1 << 20 if n == 12345 else 1}\nfree,{n},\n" for n in range(30_000)]
    page = page_of("action,id,bytes\n" + "".join(rows))
    path = re.search('class="live line" d="([^"]*)"', page)[1]
    assert re.findall(r"H(\d+)V0V", path) == [str(1000 * 12345 // 30_000)] and len(path) < 20_000


def test_the_first_and_last_failures_are_kept_and_repeats_are_counted():
    rows = [f"fail,{n},0,device,1,,2,,{n},,,no room for {n}.\n" for n in range(1, 1001)]
    text = words_of(page_of(HEAD + "".join(rows) + rows[-1] * 9))
    assert "1,009 failed allocations" in text and "950 more, which are not listed" in text
    assert "no room for 1." in text and "no room for 1000." in text and "9 more times" in text


def test_sizes_are_rounded_into_the_right_unit():
    sizes = [0, 1023, 1024, 1536, 2**20 - 1, 1000 << 20, 2**64 - 1]
    expected = ["0 B", "1023 B", "1 KiB", "1.5 KiB", "1 MiB", "1000 MiB", "16 EiB"]
    assert [words.size(size) for size in sizes] == expected


def test_a_million_distinct_tags_give_a_small_page_and_show_progress(tmp_path):
    with open(tmp_path / "trace", "w") as file:
        file.write(HEAD)
        file.writelines(alloc(n, n, f"tag {n}") for n in range(1, 1_000_001))
    result = command("report", tmp_path / "trace", "-o", tmp_path / "page.html")
    assert result.returncode == 0 and "reading: 50%" in result.stderr
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    rows = rows_of(page, "never-freed", "by-tag")
    assert len(page) < 200_000 and rows[0][0] == "tag 1000000"
    assert rows[-1][:2] == ["999,990 other tags", "999,990"]
    assert sum(int(row[2]) for row in rows) == 500_000_500_000


def test_the_page_is_under_5_mb_with_everything_at_its_worst():
    long = "\U000e0001" * 1001
    rows = [
        f"alloc,{n},{n % 300},device,{n},{long[:170]},2,{n:#x},{n},{long[:170]}{n},{long[:170]}{n},"
        for n in range(1, 3600)
    ]
    for size in ("1", ""):
        rows += [f"fail,4000,0,device,1,,2,,{size},{long},{long},{long}{n}" for n in range(60)]
    for row in ("?,,,,,,,,,,,", "other,,,,,,,,,,,", "reserved,?,0,device,1,,,,1,,,"):
        rows += [row.replace("?", long[:50]), ""] * 11_000
    page = page_of(HEAD + "\n".join(rows))
    assert len(page.encode()) < 5_000_000
    assert "Of 300 places" in page and page.count("and later ones") == 3


@pytest.mark.parametrize("place", ["host", 0])
def test_the_library_s_own_trace_is_read(place, request, child, tmp_path):
    if place != "host":
        request.getfixturevalue("gpu")
    code = f"""
        import os, sys
        os.environ["CUPOOL_TRACE"] = sys.argv[1]
        import cupool
        pool = cupool.Pool(cupool.Device({place!r}), name="mine", limit=10_000)
        pool.alloc(1000, tag='=kept,"é"\\n')
        cupool.free(pool.alloc(8000, tag="freed"))
        try:
            pool.alloc(9500, tag="too big")
        except MemoryError:
            pass
    """
    child(code, tmp_path / "trace.csv")
    result = command("report", tmp_path / "trace.csv", "-o", tmp_path / "page.html")
    assert result.returncode == 0 and "(9,000 bytes)" in result.stderr
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    [[name, peak, reserved, left, *counts]] = rows_of(page, "overview")
    assert name == ("Host memory" if place == "host" else "GPU 0, device memory")
    assert (peak, left, counts) == ("9000", "1000", ["2", "1"]) and int(reserved) >= 9000
    tags = [row[0] for row in rows_of(page, "at-peak", "by-tag")]
    assert tags == ["freed", '=kept,"é"\\x0a'] and 'id="problems"' not in page
    assert 'pool "mine" has no room for 9500 bytes' in words_of(page)


def test_a_bad_row_is_named_on_stderr_and_in_the_page(tmp_path):
    (tmp_path / "t").write_bytes(gzip.compress(b"action,id,bytes\nalloc,1,5\nalloc,2,\x1b[2J\n"))
    result = command("report", "t", "-o", "page.html", cwd=tmp_path)
    reason = "the size (not text) is not a whole number"
    assert result.returncode == 0 and f"t: line 3 left out: {reason}" in result.stderr
    assert f"Line 3: {reason}" in words_of((tmp_path / "page.html").read_text(encoding="utf-8"))


def test_bad_rows_past_those_described_are_still_named():
    ledger = ledger_of("action,id,bytes\n" + "x\n" * 300 + "alloc,1,5\nx\n")
    assert ledger.findings.skipped.further_lines() == "202-301, 303"


def test_the_trace_survives_while_its_variable_is_still_set(tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_bytes(OWN.encode())
    settings = {"CUPOOL_TRACE": str(trace), "CUPOOL_LEAKS": "1"}
    result = command("report", trace, "-o", tmp_path / "page.html", environment=settings)
    assert result.returncode == 0 and "at exit" not in result.stderr
    assert trace.read_bytes() == OWN.encode()


@pytest.mark.parametrize(
    ("trace", "output", "message"),
    [
        ("missing", "old.html", "cannot read missing: No such file"),
        ("folder", "old.html", "cannot read folder: it is a folder"),
        ("empty", "old.html", "cannot read empty: it is empty"),
        ("old.html", "new.html", "cannot read old.html: it is not a trace"),
        ("trace", "folder", "cannot write folder: it is a folder"),
        ("trace", "missing/new.html", "its folder does not exist"),
        ("trace", "trace", "it is the trace itself"),
        ("trace", "folder/../link.html", "it is the trace itself"),
        ("trace", "other.csv", "it exists and is not a page"),
        ("trace", "n" * 300, "cannot write nnn"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_no_file(trace, output, message, tmp_path):
    def files():
        return {path.name: path.is_dir() or path.read_bytes() for path in tmp_path.iterdir()}

    (tmp_path / "folder").mkdir()
    for name, content in {"empty": "", "old.html": "old", "trace": RMM, "other.csv": RMM}.items():
        (tmp_path / name).write_text(content)
    os.link(tmp_path / "trace", tmp_path / "link.html")
    before = files()
    result = command("report", trace, "-o", output, cwd=tmp_path)
    assert result.returncode == 1 and message in result.stderr and files() == before


def test_a_write_that_fails_midway_keeps_the_older_page(tmp_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "page.html").write_text("old")
    arguments = "report", SAMPLES / "rmm.csv", "-o", tmp_path / "page.html"
    result = command(
        *arguments,
        environment={"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert result.returncode == 1 and "File too large" in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    assert command(*arguments).returncode == 0
    assert "RMM log" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.skipif(sys.platform == "win32", reason="pipes have no such names on Windows")
def test_the_trace_and_the_page_may_be_pipes():
    result = command("report", "/dev/stdin", "-o", "/dev/stdout", input=OWN)
    assert result.stdout == page_of(OWN).replace("trace.csv", "stdin")
