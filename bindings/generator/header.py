"""Reads cupool.h into a description of the ABI, and refuses whatever may not cross it."""

import re
from dataclasses import dataclass, field

# The size of each C type that may cross the ABI by value.
SCALARS = {"int32_t": 4, "uint32_t": 4, "uint64_t": 8}
POINTER_BYTES = 8


class HeaderError(Exception):
    """The header has a declaration that the bindings cannot carry."""


@dataclass(frozen=True)
class Type:
    name: str  # as written, such as cupool_pool
    base: str  # with typedefs resolved, such as uint64_t
    pointers: int = 0
    const: bool = False
    length: int = 0  # of a char array


@dataclass(frozen=True)
class Member:
    """A parameter, or a field of a struct."""

    name: str
    type: Type
    doc: str = ""
    offset: int = 0


@dataclass(frozen=True)
class Constant:
    name: str
    value: int
    unsigned: bool
    doc: str


@dataclass(frozen=True)
class Struct:
    name: str
    fields: list[Member]
    size: int


@dataclass(frozen=True)
class Function:
    name: str
    result: Type
    parameters: list[Member]
    doc: str


@dataclass
class Abi:
    aliases: dict[str, str] = field(default_factory=dict)
    constants: list[Constant] = field(default_factory=list)
    structs: dict[str, Struct] = field(default_factory=dict)
    callbacks: dict[str, Function] = field(default_factory=dict)
    functions: list[Function] = field(default_factory=list)


COMMENT = r"/\*((?:[^*]|\*(?!/))*)\*/"
TOKEN = re.compile(
    rf"(?P<comment>{COMMENT})"
    rf"|(?P<line>#[^\n]*|extern \"C\" \{{|\}}$)"
    r"|(?P<struct>typedef struct \w+ \{.*?\} \w+;)"
    r"|(?P<statement>\S[^;]*;)",
    re.DOTALL | re.MULTILINE,
)


def prose(comment: str) -> str:
    return " ".join(re.sub(r"\n\s*\*", " ", comment).split())


def read_member(abi: Abi, text: str) -> Member:
    match = re.fullmatch(r"(const )?(\w+) ?(\**) ?(\w+)(?:\[(\d+)\])?", " ".join(text.split()))
    if not match:
        raise HeaderError(f"cannot read '{text.strip()}'; declare one plain, named value")
    const, name, stars, member, length = match.groups()
    base = abi.aliases.get(name, name)
    by_value = base in SCALARS or base in abi.callbacks
    by_pointer = bool(stars) and (base in abi.structs or base in ("void", "char"))
    if not (base == "char" and not stars if length else by_value or by_pointer):
        raise HeaderError(
            f"'{text.strip()}' may not cross the ABI; use fixed-width integers and pointers"
        )
    return Member(member, Type(name, base, len(stars), bool(const), int(length or 0)))


def read_function(abi: Abi, head: str, parameters: str, doc: str) -> Function:
    if not doc:
        raise HeaderError(f"'{head}' has no comment")
    void = re.fullmatch(r"void (\w+)", head)
    named = Member(void[1], Type("void", "void")) if void else read_member(abi, head)
    members = [] if parameters == "void" else [read_member(abi, p) for p in parameters.split(",")]
    return Function(named.name, named.type, members, doc)


def read_struct(abi: Abi, text: str) -> Struct:
    name = text.split()[2]
    fields: list[Member] = []
    size = 0
    body = text[text.index("{") + 1 : text.rindex("}")]
    for declaration, comment in re.findall(rf"([^;]+);\s*(?:{COMMENT})?", body):
        member = read_member(abi, declaration)
        kind = member.type
        width = POINTER_BYTES if kind.pointers else SCALARS.get(kind.base, POINTER_BYTES)
        # With no padding, every language lays a struct out alike.
        if not kind.length and size % width:
            raise HeaderError(f"{name} has padding before {member.name}; reorder its fields")
        fields.append(Member(member.name, kind, prose(comment), size))
        size += kind.length or width
    if not fields or fields[0].name != "struct_size" or size % POINTER_BYTES:
        raise HeaderError(f"{name} must begin with struct_size, and be a multiple of 8 bytes")
    return Struct(name, fields, size)


def read_define(abi: Abi, line: str, doc: str) -> None:
    if not re.match(r"#define \w+ +\S", line):
        return
    match = re.fullmatch(rf"#define (\w+) +\(?(-?\d+)(u?)\)? *(?:{COMMENT})?", line)
    if not match:
        raise HeaderError(f"cannot read '{line}'; a constant is one decimal number")
    abi.constants.append(
        Constant(match[1], int(match[2]), bool(match[3]), prose(match[4] or "") or doc)
    )


def read_statement(abi: Abi, text: str, doc: str) -> None:
    text = " ".join(text.split())
    if match := re.fullmatch(r"CUPOOL_API ([^(]+)\((.*)\);", text):
        abi.functions.append(read_function(abi, match[1], match[2], doc))
    elif match := re.fullmatch(r"typedef (\w+) \(\*(\w+)\)\((.*)\);", text):
        abi.callbacks[match[2]] = read_function(abi, f"{match[1]} {match[2]}", match[3], doc)
    elif match := re.fullmatch(r"typedef (\w+ \w+);", text):
        alias = read_member(abi, match[1])
        abi.aliases[alias.name] = alias.type.base
    else:
        raise HeaderError(f"cannot read '{text}'")


def read(header: str) -> Abi:
    abi = Abi()
    doc = ""
    for token in TOKEN.finditer(header):
        if token["comment"]:
            text = prose(token["comment"][2:-2])
            doc = "" if text.startswith("----") else text
            continue
        if token["line"]:
            read_define(abi, token["line"], doc)
        elif token["struct"]:
            struct = read_struct(abi, token["struct"])
            abi.structs[struct.name] = struct
        else:
            read_statement(abi, token["statement"], doc)
        doc = ""
    return abi
