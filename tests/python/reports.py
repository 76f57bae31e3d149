"""What the tests of python -m cupool share."""

import html
import io
import os
import re
import subprocess
import sys
from pathlib import Path

from cupool._cli.report import read
from cupool._cli.report.growth import growing
from cupool._cli.report.page import page

TRACES = Path(__file__).parents[2] / "bench/traces"
SAMPLES = Path(__file__).with_name("samples")
OWN = (SAMPLES / "version1.csv").read_text(encoding="utf-8")
RMM = (SAMPLES / "rmm.csv").read_text(encoding="utf-8")
HEAD = "".join(OWN.splitlines(keepends=True)[:2])


def command(*arguments, environment=None, **options):
    result = subprocess.run(
        [sys.executable, "-m", "cupool", *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        timeout=240,
        env={**os.environ, "PYTHONIOENCODING": "utf-8", **(environment or {})},
        check=False,
        **options,
    )
    assert "Traceback" not in result.stderr, result.stderr
    return result


def ledger_of(trace):
    data = io.BytesIO(trace.encode() if isinstance(trace, str) else trace)
    return read(io.BufferedReader(data), lambda _: None)


def page_of(trace, name="trace.csv"):
    ledger = ledger_of(trace)
    return page(ledger, growing(ledger), name)


def alloc(n, size, tag="", device=0, time=None):
    tag = tag and "\"'" + tag.replace('"', '""') + '"'
    return f"alloc,{n if time is None else time},{device},device,1,,2,{n << 8:#x},{size},{tag},,\n"


def words_of(markup):
    """The text, with exact bytes for each size."""
    markup = re.sub(r'<data value="(\d+)".*?</data>', r"\1", markup)
    return html.unescape(re.sub("<[^>]*>", "", markup)).strip()


def rows_of(markup, *path):
    """The cells of a table, which is found through the ids and classes that lead to it."""
    for name in path:
        markup = markup[re.search(f'(id|class)="{name}"', markup).end() :]
    body = markup[markup.index("<tbody>") : markup.index("</tbody>")]
    rows = re.findall("<tr>(.*?)</tr>", body)
    return [[words_of(cell) for cell in re.findall("<td[^>]*>(.*?)</td>", row)] for row in rows]


def faults(ledger):
    """What became of each faulty line."""
    kinds = ledger.findings.kinds()
    return {line: fate for fate, problems in kinds for line, _ in problems.described}
