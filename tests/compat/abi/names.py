"""The name that a fact is about, and whether the manual shows it or the changelog gives it up."""

import re

PACKAGE = re.compile(r"^(cupool\.(raw\.)?|CuPool\.(Raw\.(Native\.)?)?)")
# A program uses these through syntax, such as `with`, `new` or `+`, so no manual spells them out.
SYNTAX = re.compile(r"_(?!_repr__|_str__|_reduce__)\w+_|new|Item|op_\w+")


def short(path):
    """Leaves out the package, type arguments, and the prefix of a .NET accessor."""
    path = PACKAGE.sub("", re.sub(r"<[^<>]*>", "", path))
    return re.sub(r"\.(get|set|add|remove)_(?=[A-Z])", ".", path)


def name_of(fact):
    """Such as cupool_free, cupool_pool_stats.live_bytes or Buffer.close."""
    if declared := re.match(r"([A-Z]+)\((\w+), (\w*)", fact):
        kind, name, field = declared.groups()
        return f"{name}.{field}" if kind == "FIELD" else name
    return short(re.match(r"[^ :(@]+", fact)[0])


def code_in(markdown):
    return " ".join(code for _, code in re.findall(r"(?s)(`+)(.+?)\1", markdown))


def folded(word):
    """The manual gives many names once, as C spells them: live_bytes stands for LiveBytes too."""
    return word.removeprefix("cupool_").replace("_", "").lower()


def shown_words(root):
    """The words of the header's declarations, and of the code in the manual."""
    header = (root / "include/cupool.h").read_text(encoding="utf-8")
    pages = [root / "README.md", *root.glob("docs/*.md")]
    code = [code_in(page.read_text(encoding="utf-8")) for page in pages]
    code.append(re.sub(r"(?s)/\*.*?\*/", "", header))
    return {folded(word) for word in re.findall(r"\w+", " ".join(code))}


def is_shown(fact, words):
    """An example seldom names a member's type, so the member's own name decides."""
    # C's facts all come from the header, and the members of .NET's enums repeat its constants.
    if not PACKAGE.match(fact) or re.fullmatch(r"CuPool\.(\w+)\.\w+: \1 = \d+", fact):
        return True
    *owners, last = name_of(fact).split(".")
    if owners and SYNTAX.fullmatch(last):
        return folded(owners[-1]) in words
    keywords = re.findall(r": takes (\w+)=.* only by name$", fact)
    return all(folded(word) in words for word in [last, *keywords])


def breaks_of(root, version):
    """The names in that version's breaks. An upgrade step names what stays, and does not count."""
    changelog = (root / "CHANGELOG.md").read_text(encoding="utf-8")
    release = re.search(rf"(?ms)^## {re.escape(version)}$(.*?)(?=^## |\Z)", changelog)
    breaks = release and re.search(r"(?ms)^### Breaks$(.*?)(?=^### |\Z)", release[1])
    if not breaks:
        raise SystemExit(f'CHANGELOG.md needs "## {version}", with "### Breaks" under it')
    changes = re.sub(r"(?ms)Upgrade:.*?(?=^- |\Z)", "", breaks[1])
    return {short(path) for path in re.findall(r"\w[\w<>]*(?:\.[\w<>]+)*", code_in(changes))}


def is_announced(fact, breaks, present):
    """A type's name covers its members only if the type has gone altogether."""
    name = name_of(fact)
    owner = name.rpartition(".")[0]
    remains = any(f"{name_of(each)}.".startswith(f"{owner}.") for each in present)
    return name in breaks or (owner in breaks and not remains)
