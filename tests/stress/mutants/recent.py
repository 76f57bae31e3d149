"""Asks git which lines have changed lately. It needs no remote and no other branch."""

import subprocess
from functools import cache

COMMITS = 50


def git(root, *arguments):
    return subprocess.check_output(["git", "-C", root, *arguments], text=True, errors="replace")


class History:
    """An age counts commits: 0 is not yet committed, and OLD is before the last COMMITS."""

    OLD = COMMITS + 1

    def __init__(self, root):
        self.root = root
        commits = git(root, "rev-list", f"-{COMMITS}", "HEAD").split()
        self.ages = {commit: age for age, commit in enumerate(["0" * len(commits[0]), *commits])}
        self.files = {
            *git(root, "log", f"-{COMMITS}", "--name-only", "--format=").splitlines(),
            *git(root, "diff", "--name-only", "HEAD").splitlines(),
        }
        self.untracked = git(root, "ls-files", "--others", "--exclude-standard").splitlines()

    def has_changed(self, file):
        return file in self.files or file in self.untracked

    def age_of(self, file, lines):
        """That of the newest of these lines, which are a range that counts from 0."""
        if file in self.untracked:
            return 0
        commits = blame(self.root, file)[max(lines.start, 0) : lines.stop]
        return min(self.ages.get(commit, self.OLD) for commit in commits)


@cache
def blame(root, file):
    """The commit that last changed each line."""
    text = git(root, "blame", "-l", "-s", "--root", file)
    return [line.split()[0] for line in text.rstrip("\n").split("\n")]
