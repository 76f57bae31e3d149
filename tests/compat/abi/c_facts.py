"""What a C program relies on: the header's declarations, and the library's exports."""

import re
import subprocess

import header


def read(path):
    return header.read(path.read_text(encoding="utf-8"))


def version_of(abi):
    values = {each.name: each.value for each in abi.constants}
    return f"{values['CUPOOL_VERSION_MAJOR']}.{values['CUPOOL_VERSION_MINOR']}"


def spell(kind):
    text = f"{'const ' * kind.const}{kind.name} {'*' * kind.pointers}".rstrip()
    return f"{text}[{kind.length}]" if kind.length else text


def signature(function):
    parameters = ", ".join(spell(each.type) for each in function.parameters) or "void"
    return f"{function.name}, {spell(function.result)}, ({parameters})"


def of_header(abi, recorded):
    """In the form that pinned.c compiles. A struct keeps every size that it has had."""
    facts = [f"TYPE({name}, {base})" for name, base in abi.aliases.items()]
    for each in abi.constants:
        if not each.name.startswith("CUPOOL_VERSION_"):
            facts.append(f"CONSTANT({each.name}, {each.value}{'U' * each.unsigned})")
    facts += [f"CALLBACK({signature(each)})" for each in abi.callbacks.values()]
    for name, struct in abi.structs.items():
        for size in [*(each.offset for each in struct.fields), struct.size]:
            if size == struct.size or f"STRUCT({name}, {size})" in recorded:
                facts.append(f"STRUCT({name}, {size})")
        for each in struct.fields:
            facts.append(f"FIELD({name}, {each.name}, {each.offset}, {spell(each.type)})")
    return facts + [f"FUNCTION({signature(each)})" for each in abi.functions]


def exports_of(library):
    def run(*command):
        return subprocess.check_output([*command, library], text=True)

    symbols = [line.split() for line in run("nm", "-D", "--defined-only").splitlines()]
    # Each version node has a symbol of its own.
    facts = [name for _, kind, name in symbols if kind != "A" or not name.startswith("CUPOOL_")]
    sonames = re.findall(r"SONAME +(\S+)", run("objdump", "-p"))
    return [f"SONAME {name}" for name in sonames] + facts


def faults(abi, exports, added):
    declared = {each.name for each in abi.functions}
    exported = {each.partition("@")[0] for each in exports if not each.startswith("SONAME ")}
    node = f"CUPOOL_{version_of(abi)}"
    return [
        *(f"{name} is in the header; export it" for name in sorted(declared - exported)),
        *(f"{name} is not in the header; hide it" for name in sorted(exported - declared)),
        *(f"{name} does not begin cupool_" for name in exported if not name.startswith("cupool_")),
        *(f"{each} is new; put it in {node}" for each in added if not each.endswith(f"@@{node}")),
    ]
