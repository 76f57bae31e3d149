"""Writes the raw Python layer."""

import textwrap

from header import Abi, Type

SCALARS = {"int32_t": "_c.c_int32", "uint32_t": "_c.c_uint32", "uint64_t": "_c.c_uint64"}

PREAMBLE = '''\
# Generated from cupool.h by bindings/generator. Do not edit.
"""cupool's C ABI through ctypes, under the names in cupool.h.

Nothing is checked or converted here: functions return a status, and results go through byref.
"""

import ctypes as _c

from ._library import bind as _bind
'''


def ctype(kind: Type) -> str:
    if kind.length:
        return f"_c.c_char * {kind.length}"
    if kind.base == "void" and not kind.pointers:
        return "None"
    opaque = {"void": "_c.c_void_p", "char": "_c.c_char_p"}.get(kind.base)
    text = opaque or SCALARS.get(kind.name, kind.name)
    for _ in range(kind.pointers - bool(opaque)):
        text = f"_c.POINTER({text})"
    return text


def comment(doc: str) -> list[str]:
    return textwrap.wrap(doc, 100, initial_indent="# ", subsequent_indent="# ")


def call(target: str, function: str, arguments: list[str]) -> list[str]:
    return [f"{target} = {function}(", *(f"    {argument}," for argument in arguments), ")"]


def emit(abi: Abi) -> str:
    lines = [PREAMBLE]
    lines += [f"{name} = {SCALARS[base]}" for name, base in abi.aliases.items()]
    lines += ["", *(f"{constant.name} = {constant.value}" for constant in abi.constants)]
    for callback in abi.callbacks.values():
        types = [ctype(callback.result), *(ctype(p.type) for p in callback.parameters)]
        lines += ["", *comment(callback.doc), *call(callback.name, "_c.CFUNCTYPE", types)]
    for struct in abi.structs.values():
        lines += ["", "", f"class {struct.name}(_c.Structure):", "    _fields_ = ("]
        lines += [f'        ("{field.name}", {ctype(field.type)}),' for field in struct.fields]
        lines += ["    )"]
    lines += [""]
    for function in abi.functions:
        types = [ctype(function.result), *(ctype(p.type) for p in function.parameters)]
        lines += ["", *comment(function.doc)]
        lines += call(function.name, "_bind", [f'"{function.name}"', *types])
    return "\n".join(lines) + "\n"
