"""The manual's snippets of Python and C run, and its links lead somewhere."""

import importlib.util
import os
import re
import subprocess

import manual
import pytest

from cupool import _library

PYTHON, C = manual.snippets("python"), manual.snippets("c")


@pytest.mark.parametrize("place", PYTHON)
def test_a_python_snippet_runs(gpu, child, place):
    code = PYTHON[place]
    compile(code, place, "exec")
    if "torch." in code:
        if os.environ.get("CUPOOL_DRIVER") or not importlib.util.find_spec("torch"):
            pytest.skip("it compiles, but needs PyTorch and a real GPU to run")
        code = "import torch\n" + code
    child(manual.PYTHON + code)


@pytest.mark.parametrize("place", C)
def test_a_c_snippet_runs_with_no_call_failing(gpu, tmp_path, place):
    source, program = tmp_path / "snippet.c", tmp_path / "snippet"
    source.write_text(C[place] if "main(" in C[place] else manual.C % C[place])
    options = ["-std=c99", "-Wall", "-Wextra", "-Werror", f"-I{manual.ROOT}/include"]
    subprocess.run(["cc", *options, source, _library.path, "-o", program], check=True)
    environment = os.environ | {"LD_PRELOAD": _library.path}
    result = subprocess.run([program], env=environment, capture_output=True, text=True, check=True)
    assert result.stderr == ""


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


LINKING = [
    *manual.PAGES,
    manual.ROOT / "CHANGELOG.md",
    *sorted(manual.ROOT.glob("tests/*.md")),
    *sorted(manual.ROOT.glob("examples/*/*/README.md")),
]


@pytest.mark.parametrize("page", LINKING, ids=lambda page: str(page.relative_to(manual.ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), (path, anchor)
