"""The report's page, as Chromium lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from reports import HEAD, OWN, alloc, page_of

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"""

# The page runs no script, so another one holds it in a frame and measures it.
OBSERVER = """<!DOCTYPE html><meta charset="utf-8"><pre id="seen"></pre><script>
function observe(frame) {
  const page = frame.contentDocument, view = frame.contentWindow;
  const all = selector => [...page.querySelectorAll(selector)];
  all("details").forEach(details => details.open = true);
  seen.textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    elements: all("body *").map(element => element.localName),
    attributes: all("body *").flatMap(element => element.getAttributeNames()),
    links: all("a").map(link => !!page.querySelector(link.getAttribute("href"))),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    paper: view.getComputedStyle(all("section")[0]).backgroundColor,
    inks: all("h2, td, th, .faint, a").map(element => view.getComputedStyle(element).color),
    charts: all("figure svg").map(svg => {
      const frame = svg.getBoundingClientRect();
      return {
        top: svg.querySelector(".live.line").getBBox().y,
        peak: svg.querySelector("circle").cy.baseVal.value,
        height: svg.querySelector(".live.line").getBoundingClientRect().height,
        clipped: [...svg.querySelectorAll("text, path")].filter(part => {
          const box = part.getBoundingClientRect();
          return box.left < frame.left || box.right > frame.right || box.top < frame.top;
        }).length,
      };
    }),
  });
}
</script><iframe src="page.html" width="WIDTH" height="900" onload="observe(this)"></iframe>"""


@pytest.fixture
def look(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")

    def run(trace, name="trace.csv", width=1200, dark=False):
        (tmp_path / "page.html").write_text(page_of(trace, name), encoding="utf-8")
        (tmp_path / "observer.html").write_text(OBSERVER.replace("WIDTH", str(width)))
        command = [chromium, *FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
        command.append(f"--blink-settings=preferredColorScheme={int(not dark)}")
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            command.append("--no-sandbox")
        command.append((tmp_path / "observer.html").as_uri())
        # A sanitizer's runtime is for the library alone.
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        result = subprocess.run(
            command,
            capture_output=True,
            encoding="utf-8",
            timeout=240,
            env=environment,
            check=False,
        )
        seen = re.search('<pre id="seen">(.+?)</pre>', result.stdout, re.DOTALL)
        assert seen, result.stderr
        return json.loads(html.unescape(seen[1]))

    return run


def luminance(colour):
    channels = [int(each) / 255 for each in re.findall(r"\d+", colour)]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("dark", [False, True])
def test_the_charts_are_drawn_and_the_text_is_legible(look, dark):
    seen = look(OWN, dark=dark)
    assert len(seen["charts"]) == 4 and seen["links"] == [True] * 5 and seen["overflow"] == 0
    for chart in seen["charts"]:
        assert chart["top"] == pytest.approx(chart["peak"], abs=0.01)
        assert chart["height"] > 20 and chart["clipped"] == 0
    assert "weights\t2\t1 MiB" in seen["text"] and 'pool "default" has no room' in seen["text"]
    paper = luminance(seen["paper"])
    assert (paper < 0.5) == dark
    for ink in map(luminance, seen["inks"]):
        assert (max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) >= 4.5


def test_hostile_text_stays_text_and_fits_a_phone(look):
    texts = [
        "</script><script>document.title='run'</script>",
        "<img src=x onerror=document.title='run'>",
        '"></td></table></svg></title><b onclick=x>&amp;<!--',
        "=cmd()|'/c calc'!A0",
        "w" * 150,
    ]
    rows = [alloc(99, 1, "\u202egnp.exe")]
    for n, text in enumerate(texts, 1):
        cell = "\"'" + text.replace('"', '""') + '"'
        rows.append(f"alloc,{n},0,device,1{n},{cell},2,{n:#x},{n}000,{cell},{cell},\n")
        rows.append(f"fail,{n},0,device,1{n},{cell},2,,5,{cell},{cell},{cell}\n")
        rows.append(f"alloc,{n},0,device,1,,2,{cell},5,,,\n")
    seen = look(HEAD + "".join(rows), name=texts[2], width=400)
    assert seen["title"] == f"{texts[2]} - cupool report" and seen["overflow"] == 0
    assert not {"script", "img"} & set(seen["elements"])
    assert not [name for name in seen["attributes"] if name.startswith("on") or name == "src"]
    for text in texts:
        # Five times in each half's tables, and four times in the failure.
        assert seen["text"].count(text) >= 14
    assert "\\u202egnp.exe" in seen["text"]
