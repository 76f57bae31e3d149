"""Traces that were compressed, cut off, damaged, or saved again by a spreadsheet."""

import csv
import gzip
import io
import random
import re
import time

import pytest
from reports import HEAD, OWN, RMM, alloc, faults, ledger_of, page_of, rows_of

from cupool._cli.report import source
from cupool._cli.report.problems import Refusal

PLAIN = "action,id,bytes\nalloc,0,1000\nalloc,1,2345678\nfree,0,1000\nalloc,2000,77\n"


def saved(text, cell=lambda cell: cell, row=lambda row: row, **dialect):
    out = io.StringIO()
    rows = csv.reader(io.StringIO(text))
    csv.writer(out, **dialect).writerows(row([cell(each) for each in cells]) for cells in rows)
    return out.getvalue()


def numbers(form, **dialect):
    def cell(cell):
        return form(int(cell)) if re.fullmatch(r"-?\d+", cell) else cell

    return lambda text: saved(text, cell, **dialect)


SAVED_AGAIN = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip in parts": lambda text: b"".join(gzip.compress(bytes([b])) for b in text.encode()),
    "gzip and padding": lambda text: gzip.compress(text.encode()) + bytes(100_000),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: saved(text, delimiter="\t").encode("utf-16"),
    "UTF-16 without a BOM": lambda text: text.encode("utf-16-be"),
    "gzipped UTF-16": lambda text: gzip.compress(text.encode("utf-16-le")),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "decomposed accents": lambda text: text.replace("é", "e\u0301"),
    "semicolons": lambda text: saved(text, delimiter=";"),
    "all quoted": lambda text: saved(text, quoting=csv.QUOTE_ALL),
    "each line in one cell": lambda text: re.sub(
        '.*".*', lambda line: '"' + line[0].replace('"', '""') + '"', text
    ),
    "no apostrophes": lambda text: saved(text, lambda cell: re.sub("^'(?!')", "", cell)),
    "columns reversed": lambda text: saved(text, row=lambda row: row[::-1]),
    "another column": lambda text: saved(text, row=lambda row: ["note", *row, ""]),
    "capitals": lambda text: saved(text, lambda c: c if "'" in c else f" {c.upper()} " * bool(c)),
    "empty rows below": lambda text: text + "\n  \n" + "," * text.split()[0].count(",") + "\n",
    "thousands commas": numbers(lambda n: f"{n:,}"),
    "thousands points": numbers(lambda n: f"{n:,}".replace(",", "."), delimiter=";"),
    "thousands spaces": numbers(lambda n: f"{n:,}".replace(",", "\xa0") + ",00", delimiter=";"),
    "decimals": numbers(lambda n: f"{n}.0"),
    "exponents": numbers(lambda n: f"{n:.12E}"),
}


@pytest.mark.parametrize("change", SAVED_AGAIN)
@pytest.mark.parametrize("trace", [OWN, RMM, PLAIN], ids=["own", "rmm", "plain"])
def test_another_spelling_gives_the_same_page(trace, change):
    assert page_of(SAVED_AGAIN[change](trace)) == page_of(trace)


@pytest.mark.parametrize("characters", [1, 200])
def test_a_batch_may_end_at_any_line(characters, monkeypatch):
    expected = page_of(OWN)
    monkeypatch.setattr(source, "_BATCH_CHARACTERS", characters)
    assert page_of(OWN) == expected


def test_rows_above_the_header_are_passed_and_still_count_as_lines():
    ledger = ledger_of('sep=;\n"Run 7, action items\n;;\n' + saved(PLAIN + "x,,\n", delimiter=";"))
    assert ledger.rows == 4 and faults(ledger) == {9: "left out"}


@pytest.mark.parametrize(
    "times",
    [
        ("23:59:58.500000", "23:59:58.400000", "00:00:01.500000"),
        ("23:59:58:500000", "23:59:59:000000", "00:00:01:500000"),
        ("11:59:58 PM", "11:59:59 PM", "12:00:01 AM"),
        ("12:59:58,5 p.m.", "12:59:59,5 p.m.", "1:00:01,5 p.m."),
        ("59:58.5", "59:59.0", "00:01.5"),
        ("1899-12-30 9:00:00", "1899-12-30 9:00:01", "1899-12-30 9:00:03"),
        ("0.999988425926", "0", "2.3148148E-05"),
        ("02:59:58.0", "02:00:00.0", "02:00:03.0"),
    ],
)
def test_times_of_day_are_read_as_spreadsheets_show_them(times):
    rows = [f"1;{time};allocate;0x{n};1;0\n" for n, time in enumerate(times, 1)]
    ledger = ledger_of("Thread;Time;Action;Pointer;Size;Stream\n" + "".join(rows))
    assert ledger.last_time == 3_000_000 and not faults(ledger)


@pytest.mark.parametrize(
    ("row", "fate", "reason", "live"),
    [
        ("alloc,5,1.2E+10", "read with a doubt", "lost digits", 12 * 10**9),
        ("alloc,1.2E+10,5", "left out", "lost digits", 0),
        ("alloc,5,512.000", "left out", "could be 512 or 512000", 0),
        ("alloc,5,1,234", "left out", "4 of 3 cells", 0),
        ("alloc,5", "left out", "2 of 3 cells", 0),
        ("alloc,5,", "left out", "whole number", 0),
        ("alloc,5,1.5", "left out", "whole number", 0),
        ("alloc,5,-4", "left out", "whole number", 0),
        ("alloc,5,1_0", "left out", "whole number", 0),
        ("alloc,5,#VALUE!", "left out", "whole number", 0),
        (f"alloc,5,{2**64}", "left out", "too large", 0),
        ("alloc,5," + "9" * 5000, "left out", "too large", 0),
        ("alloc,5," + "9" * 3_000_000, "left out", "too long", 0),
        ('alloc,5,"12', "left out", "quotes", 0),
        ("alloc,5,1\0\0\0\0002", "left out", "zero bytes", 0),
        ("Total,,12", "left out", "action", 0),
        ("free,5,12", "left out", "not live", 0),
        ("free,1,12", "read with a doubt", "line 2 allocated 100", -100),
        ("alloc,1,30", "read with a doubt", "replaces the block of line 2", -70),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_faulty_row_is_named_and_spoils_no_other(row, fate, reason, live):
    ledger = ledger_of(f'action,id,bytes\nalloc,1,100\n{row}\nalloc,2,"7"\n')
    assert faults(ledger) == {3: fate}
    assert reason in ledger.findings.kinds()[0][1].described[0][1]
    assert [place.live for place in ledger.places.values()] == [107 + live]


@pytest.mark.parametrize(
    ("row", "fate", "live"),
    [
        ("alloc,soon,0,device,1,,2,0x10,5,,,", "read with a doubt", 5),
        ("alloc,1,0,device,1,,2,0x10,5", "read with a doubt", 5),
        ("alloc,1,0,device,1,,2,1.4E+14,5,,,", "left out", 0),
        ("alloc,1,0,device,1,,2,,5,,,", "left out", 0),
        ("alloc,1,0,device,1,,2,0x0,5,,,", "left out", 0),
        ("alloc,1,0,<b>,1,,2,0x10,5,,,", "left out", 0),
        ("alloc,1,-2,device,1,,2,0x10,5,,,", "left out", 0),
        ("migrate,1,0,device,1,,2,0x10,5,,,", "passed over", 0),
    ],
)
def test_a_faulty_row_of_our_own_format_is_named(row, fate, live):
    ledger = ledger_of(f"{HEAD}{row}\n{alloc(9, 100)}")
    assert faults(ledger) == {3: fate}
    assert [place.live for place in ledger.places.values()] == [100 + live]


@pytest.mark.parametrize("padding", [0, 4096])
@pytest.mark.parametrize("trace", [OWN, RMM, PLAIN], ids=["own", "rmm", "plain"])
def test_a_file_cut_at_any_byte_is_right_or_names_its_last_line(trace, padding):
    def figures(data):
        ledger = ledger_of(data)
        return {place.name: (place.peak, place.live) for place in ledger.places.values()}

    data = trace.encode()
    for end in range(data.index(b"\n", data.index(b"\n") + 1) + 1, len(data)):
        cut = data[:end] + bytes(padding)
        whole = data[: data.rindex(b"\n", 0, end) + 1]
        fates = faults(ledger_of(cut))
        fate = fates.pop(whole.count(b"\n") + 1, None)
        assert not fates
        if fate == "left out" or len(whole) == end:
            assert figures(cut) == figures(whole)
        elif not fate:
            assert figures(cut) == figures(data[: data.index(b"\n", end) + 1])
        else:
            assert trace is PLAIN and not padding


@pytest.mark.parametrize("padding", [0, 64, 4096])
def test_a_gzip_cut_at_any_byte_is_refused(padding):
    text = "action,id,bytes\n" + "".join(f"alloc,{n},1111\n" for n in range(200))
    data = gzip.compress(text.encode())
    # A gzip ends with the high bytes of its length. Those are zeros, which padding puts back.
    for end in range(2, len(data.rstrip(b"\0") if padding else data)):
        with pytest.raises(Refusal, match="gzip file that is cut off or damaged"):
            ledger_of(data[:end] + bytes(padding))


@pytest.mark.parametrize("trace", [PLAIN, OWN + OWN * 200], ids=["one trace", "many traces"])
@pytest.mark.parametrize(
    ("at", "cause"), [(2, "compression method"), (10, "block type"), (-6, "CRC"), (-1, "length")]
)
def test_a_damaged_gzip_is_refused_with_the_cause(trace, at, cause):
    data = bytearray(gzip.compress(trace.encode()))
    data[at] = data[at] | 6 if at > 0 else data[at] ^ 1
    with pytest.raises(Refusal, match=f"gzip file that is cut off or damaged .*{cause}"):
        ledger_of(data)


@pytest.mark.parametrize("blank", [b"\n", b"\r\n", b",,\n"])
@pytest.mark.parametrize(("end", "cause"), [(None, "no rows"), (-20, "gzip file that is cut off")])
def test_a_small_gzip_of_millions_of_blank_lines_is_refused_at_once(blank, end, cause):
    data = gzip.compress(b"action,id,bytes\n" + blank * (16_000_000 // len(blank)))[:end]
    start = time.process_time()
    with pytest.raises(Refusal, match=cause):
        ledger_of(data)
    assert time.process_time() - start < 3


def test_a_long_run_of_blank_lines_still_counts_as_lines():
    ledger = ledger_of(PLAIN + "\n" * 200_000 + "x,,\nalloc,9,1\n")
    assert ledger.rows == 5 and faults(ledger) == {200_006: "left out"}


def test_text_that_is_not_utf_8_is_spelled_out():
    page = page_of((HEAD + alloc(1, 5, "caf\xe9")).encode("latin-1"))
    assert rows_of(page, "by-tag")[0][0] == "caf\\xe9"


def test_a_second_trace_in_the_file_is_not_mixed_with_the_first():
    ledger = ledger_of(OWN + OWN)
    assert ledger.rows == 18 and "Another trace starts at line 21" in ledger.findings.notes[0]


def test_sorted_rows_are_pointed_out():
    ledger = ledger_of(HEAD + alloc(1, 5, time=10**9) + alloc(2, 5))
    assert not ledger.timed and "backwards at line 4" in ledger.findings.notes[0]


@pytest.mark.parametrize(
    ("trace", "message"),
    [
        (OWN.replace("trace 1", "trace 2"), "version 2.*upgrade"),
        (OWN.replace("trace 1", "trace 12").replace("pointer", "address"), "version 12"),
        (OWN.replace("memory", "kind"), "line 1 lacks the column memory"),
        (RMM.replace("Size", "Length"), "line 1 lacks the column size"),
        (RMM.replace("Stream", "Size"), "two columns named size"),
        ("action,id,bytes\nalloc,1,many\n", "none of its rows can be read; line 2"),
        ("\ufeff\r\n", "empty"),
        (bytes(5000), "not a trace"),
        (gzip.compress(b"action")[:11], "gzip file that is cut off"),
        (b"PK\3\4" + bytes(30), "save it as CSV"),
    ],
    ids=range(10),
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(trace, message):
    with pytest.raises(Refusal, match=message):
        ledger_of(trace)


NOISE = random.Random(0).randbytes(3000)


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x89PNG\r\n\x1a\n" + NOISE, "it is not a trace"),
        (b"\x7fELF\2\1\1" + bytes(9) + NOISE, "it is not a trace"),
        (b"\xff\xfe" + NOISE, "it is not a trace"),
        (b'{"secret": 1}', "it is not a trace"),
        (b"secret,price\nfig,3\n", "it is not a trace"),
        (b"action,id,bytes", "it has a header and no rows"),
        (b"action;id;bytes\r\n;;\r\n\r\n", "it has a header and no rows"),
        (OWN.splitlines(keepends=True)[0].encode("utf-16"), "it has a header and no rows"),
        (RMM.splitlines(keepends=True)[0].encode(), "it has a header and no rows"),
        (b"action,id,bytes\n" + NOISE, "none of its rows can be read"),
        (b"action,id,bytes\n\xff\xfe\x01\n", "none of its rows can be read"),
        (b"action,id,bytes\n" + bytes(4096), "none of its rows can be read"),
    ],
    ids=range(12),
)
def test_a_file_with_nothing_to_show_says_so_and_none_of_it_is_quoted(data, message, pack):
    with pytest.raises(Refusal, match=message) as caught:
        ledger_of(pack(data))
    assert re.fullmatch(r"[\w ,;:()]+", str(caught.value), re.ASCII)
    assert "secret" not in str(caught.value)


def test_random_damage_gives_a_page_or_a_refusal():
    pick = random.Random(1)
    pages = 0
    for _ in range(300):
        data = pick.choice([OWN, RMM, PLAIN]).encode()
        data = bytearray(gzip.compress(data, mtime=0) if pick.random() < 0.2 else data)
        for _ in range(pick.randrange(1, 6)):
            at = pick.randrange(len(data))
            data[at : at + pick.randrange(4)] = pick.choices(b'0919,.;:"E-x\n\r\0\xff ', k=2)
        try:
            pages += page_of(data).encode().endswith(b"</html>\n")
        except Refusal:
            continue
    assert pages > 150
