"""What a Python program relies on: the package's public names, and how each may be called."""

import ctypes
import dataclasses
import dis
import importlib
import inspect
import pkgutil
import sys
from unittest import mock

# Only their modules of ours are read, which need no more than to import them.
FRAMEWORKS = ("torch", "cupy", "numba")


def is_public(name):
    return not name.startswith("_")


def spell(kind):
    """A type of ctypes."""
    if kind is None:
        return "None"
    if issubclass(kind, ctypes._CFuncPtr):
        return f"callback({', '.join(map(spell, kind._argtypes_))}) -> {spell(kind._restype_)}"
    return kind.__name__


def of_callable(path, kind, function, skip=0):
    """A new optional parameter adds a line. A new required one changes the first."""
    required, optional, star = [], [], False
    for place, each in enumerate(list(inspect.signature(function).parameters.values())[skip:]):
        where = {each.POSITIONAL_ONLY: f"only at {place}", each.KEYWORD_ONLY: "only by name"}
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            optional.append(f"*args at {place}" if each.kind == each.VAR_POSITIONAL else "**kwargs")
        elif each.default is not each.empty:
            optional.append(f"{each.name}={each.default!r} {where.get(each.kind, f'at {place}')}")
        else:
            if each.kind == each.KEYWORD_ONLY and not star:
                required.append("*")
                star = True
            required.append(each.name + "/" * (each.kind == each.POSITIONAL_ONLY))
    yield f"{path}: {kind}({', '.join(required)})"
    yield from (f"{path}: takes {each}" for each in optional)


def of_member(path, member):
    if isinstance(member, property):
        yield f"{path}: attribute"
        yield from [f"{path}: can be set"] * bool(member.fset)
    elif isinstance(member, classmethod | staticmethod):
        skip = isinstance(member, classmethod)
        yield from of_callable(path, "method of the class", member.__func__, skip)
    elif inspect.isroutine(member):
        yield from of_callable(path, "method", member, 1)
    else:
        yield f"{path}: attribute"


def of_class(path, kind):
    yield f"{path}: class"
    ours = [base for base in kind.__mro__ if base.__module__.startswith("cupool")]
    for base in kind.__mro__[1:-1]:
        if base not in ours or hasattr(sys.modules["cupool"], base.__name__):
            yield f"{path}: is a {base.__name__}"
    members = {name: each for base in reversed(ours) for name, each in vars(base).items()}
    make = members.pop("__init__", None)
    names = (
        [each.argval for each in dis.get_instructions(make) if each.opname == "STORE_ATTR"]
        if make
        else []
    )
    if dataclasses.is_dataclass(kind):
        names = [each.name for each in dataclasses.fields(kind)]
    if make and not (make.__doc__ or "").startswith("Not for callers"):
        yield from of_callable(path, "made", make, 1)
    for name, member in sorted((members | dict.fromkeys(names)).items()):
        # Which special methods Python adds by itself depends on its version.
        code = getattr(getattr(member, "fget", member), "__code__", None)
        written = code and code.co_filename.startswith(sys.modules["cupool"].__path__[0])
        if is_public(name) or (written and name.endswith("_")):
            yield from of_member(f"{path}.{name}", member)


def of_value(path, value):
    if inspect.ismodule(value) or "_VERSION_" in path:
        yield f"{path}: exists"
    elif isinstance(value, ctypes._CFuncPtr):
        yield f"{path}: function({', '.join(map(spell, value.argtypes))}) -> {spell(value.restype)}"
    elif inspect.isclass(value) and issubclass(value, ctypes.Structure):
        for name, kind in value._fields_:
            yield f"{path}.{name}: {spell(kind)} at {getattr(value, name).offset}"
    elif inspect.isclass(value) and issubclass(value, ctypes._SimpleCData | ctypes._CFuncPtr):
        yield f"{path}: {spell(value)}"
    elif inspect.isclass(value):
        yield from of_class(path, value)
    elif callable(value):
        yield from of_callable(path, "function", value)
    else:
        yield f"{path} = {value!r}"


def of_package():
    sys.modules.update({name: mock.MagicMock() for name in FRAMEWORKS})
    package = importlib.import_module("cupool")
    inner = [each.name for each in pkgutil.iter_modules(package.__path__) if is_public(each.name)]
    facts = ["cupool.__version__: exists"] * hasattr(package, "__version__")
    for module in [package, *(importlib.import_module(f"cupool.{name}") for name in inner)]:
        for name in getattr(module, "__all__", filter(is_public, vars(module))):
            facts += of_value(f"{module.__name__}.{name}", getattr(module, name))
    return facts
