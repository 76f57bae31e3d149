"""Runs the comparison of check.py on a small project, with one change at a time."""

import contextlib
import io
import tempfile
import unittest
from pathlib import Path

import check

HEADER = "typedef struct { uint64_t live_bytes; /* not secret */ } cupool_stats;"
MANUAL = "A `Buffer` has no secret.\n\n```python\nbuf.close()\nbuf.fill(0, wait=False)\n```\n"
CLOSE = "cupool.Buffer.close: method()"
SECRET = "cupool.Buffer.secret: method()"
# Each fact, with the name that gives it up.
GUARDED = {
    "cupool.Buffer: class": "Buffer",
    CLOSE: "Buffer.close()",
    "cupool.Buffer.fill: takes wait=True only by name": "cupool.Buffer.fill",
    "cupool.Buffer.__buffer__: method(flags)": "Buffer.__buffer__",
    "CuPool.Statistics<T>.get_LiveBytes(): Int64": "Statistics<T>.LiveBytes",
    "CuPool.Status.Paused: Status = 24": "Status.Paused",
    "FIELD(cupool_stats, live_bytes, 0, uint64_t)": "cupool_stats.live_bytes",
    "STRUCT(cupool_stats, 8)": "cupool_stats",
    "CONSTANT(CUPOOL_HOST, -1)": "CUPOOL_HOST",
    "cupool_free@@CUPOOL_0.1": "cupool_free",
}
INCIDENTAL = [
    SECRET,
    "cupool.Buffer.__repr__: method()",
    "cupool.Buffer.fill: takes secret=0 only by name",
    "CuPool.Statistics<T>.GetHashCode(): Int32",
]
FACTS = [*GUARDED, *INCIDENTAL]


def without(*facts):
    return [fact for fact in FACTS if fact not in facts]


class Check(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.root = Path(folder.name)
        self.frozen = self.write("frozen.txt", "")
        self.write("include/cupool.h", HEADER)
        self.write("README.md", "")
        self.write("docs/page.md", MANUAL)
        self.announce()
        self.assertTrue(self.passes(FACTS, record=True))

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def announce(self, breaks="", new="", earlier=""):
        latest = f"## 0.4\n\n### Breaks\n\n{breaks}\n\n### New\n\n{new}\n\n"
        self.write("CHANGELOG.md", f"{latest}## 0.3\n\n### Breaks\n\n{earlier}\n")

    def passes(self, facts, record=False, version="0.4"):
        with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
            return check.compare(self.root, {self.frozen: facts}, version, record)

    def test_a_shown_name_may_go_only_if_the_changelog_names_it(self):
        for fact, name in GUARDED.items():
            with self.subTest(fact):
                others = [each for each in GUARDED.values() if each != name]
                self.announce("".join(f"- `{each}` has changed.\n" for each in others))
                self.assertFalse(self.passes(without(fact)))
                self.announce(f"- Another break. Upgrade: wait.\n- `{name}` is gone.")
                self.assertTrue(self.passes(without(fact)))

    def test_a_name_that_is_not_shown_may_come_change_and_go(self):
        self.assertTrue(self.passes([*GUARDED, "cupool.Buffer.secret: method(key)"]))

    def test_a_name_stays_guarded_when_the_manual_drops_it(self):
        self.write("docs/page.md", "")
        self.assertTrue(self.passes(FACTS, record=True))
        self.assertFalse(self.passes(without(CLOSE)))

    def test_only_the_present_versions_breaks_count(self):
        entry = "- `Buffer.close` is gone."
        self.announce("- A break.\n  Upgrade: call\n  `Buffer.close`.", new=entry, earlier=entry)
        self.assertFalse(self.passes(without(CLOSE)))

    def test_a_type_that_has_gone_takes_its_members_along(self):
        self.announce("- `Buffer` is gone.")
        self.assertTrue(self.passes([fact for fact in FACTS if ".Buffer" not in fact]))

    def test_a_newly_shown_name_must_be_recorded_and_is_then_guarded(self):
        self.write("README.md", "Call `buf.secret()`.")
        self.assertFalse(self.passes(FACTS))
        self.assertTrue(self.passes(FACTS, record=True))
        self.assertTrue(self.passes(FACTS))
        self.assertFalse(self.passes(without(SECRET)))

    def test_recording_takes_out_a_break_only_if_it_is_announced(self):
        changed = [*without(CLOSE), "cupool.Buffer.close: method(stream)"]
        self.assertFalse(self.passes(changed, record=True))
        self.assertEqual(check.recorded(self.frozen), list(GUARDED))
        self.announce("- `Buffer.close` needs a stream.")
        self.assertTrue(self.passes(changed, record=True))
        self.announce()
        self.assertTrue(self.passes(changed))

    def test_the_present_version_needs_its_section(self):
        with self.assertRaisesRegex(SystemExit, "## 0.5"):
            self.passes(FACTS, version="0.5")
