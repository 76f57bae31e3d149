"""Writes the ABI as C macros, from which the libffi harness makes its calls."""

from header import Abi, Member, Type

FFI = {"int32_t": "sint32", "uint32_t": "uint32", "uint64_t": "uint64"}
KINDS = ("handle", "device", "pool", "stream", "event", "buffer", "graph_heap", "scope")

PREAMBLE = """\
/* Generated from cupool.h by bindings/generator. Do not edit. Define the macros, then include. */
/* clang-format off */"""


def ffi(kind: Type) -> str:
    return "pointer" if kind.pointers else FFI[kind.base]


def role(abi: Abi, parameter: Member) -> str:
    """What a parameter is for, which says how to get it wrong."""
    kind = parameter.type
    if kind.base in abi.structs:
        return "OPTIONS" if kind.const else "STRUCT"
    if parameter.name == "source":
        return "NUMBER"  # It may be null, so there is no getting it wrong.
    if parameter.name in ("text", "descriptor") or (kind.pointers and kind.const):
        return "REQUIRED"
    if kind.pointers > (kind.base == "void"):
        return "RESULT32" if kind.base.endswith("32_t") else "RESULT64"
    if kind.pointers:
        return "NATIVE"
    if kind.name == "cupool_ptr":
        return "ADDRESS"
    if kind.name.removeprefix("cupool_") in KINDS:
        return kind.name.removeprefix("cupool_").upper()
    return (
        parameter.name.upper() if parameter.name in ("flags", "ownership", "ordinal") else "NUMBER"
    )


def emit(abi: Abi) -> str:
    lines = [PREAMBLE]
    lines += [f"CONSTANT({constant.name}, {constant.value})" for constant in abi.constants]
    for struct in abi.structs.values():
        lines += [f"STRUCT({struct.name}, {struct.size})"]
        lines += [f"FIELD({struct.name}, {field.name}, {field.offset})" for field in struct.fields]
    for function in abi.functions:
        parameters = "".join(
            f" PARAMETER({ffi(p.type)}, {role(abi, p)})" for p in function.parameters
        )
        lines += [f"FUNCTION({function.name}, {ffi(function.result)},{parameters})"]
    return "\n".join(lines) + "\n"
