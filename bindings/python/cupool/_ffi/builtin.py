"""Declares the functions and types that native/ defines in C.

A declaration is ordinary Python with no body. It is the only place that gives a built-in its
parameters, defaults and docstring, and it is what a type checker sees.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .. import _errors
from .native import address_of, native

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)


def provide(**objects: object) -> None:
    """Gives the C code objects that it uses, by their names in PACKAGE_OBJECTS in python.h."""
    for name, each in objects.items():
        native().provide(name.encode(), each)


def _symbol(name: str) -> int | None:
    return address_of(native().library[f"cupool_python_{name.lower()}"])


class _Declaration:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.is_method = "." in function.__qualname__

    def define(self, prefix: str, home: object) -> Any:
        """Returns the built-in. home is a method's class, or the name of a function's module."""
        name, signature = self.function.__name__, inspect.signature(self.function)
        listed = list(signature.parameters.values())[self.is_method :]
        plain = inspect.Signature([each.replace(annotation=each.empty) for each in listed])
        # inspect.signature reads a built-in's parameters from the start of its docstring.
        text = str(plain).replace("(", "($self, " if self.is_method else "(", 1)
        doc = f"{name}{text}\n--\n\n{inspect.getdoc(self.function) or ''}"
        return native().define(
            _symbol(f"{prefix}_{name}"),
            self,
            name.encode(),
            doc.encode(),
            tuple(sys.intern(each.name) for each in listed),
            sum(each.kind != each.KEYWORD_ONLY for each in listed),
            tuple(each.default for each in listed if each.default is not each.empty),
            home,
            self.is_method,
        )

    def __set_name__(self, owner: type, name: str) -> None:
        setattr(owner, name, self.define(owner.__name__, owner))

    def reject(self, positional: int, keywords: tuple[str, ...] | None) -> None:
        """Raises Python's own TypeError for a call whose arguments do not fit the parameters."""
        self.function(*[None] * (positional + self.is_method), **dict.fromkeys(keywords or ()))


def builtin(function: Function) -> Function:
    """Replaces a function's declaration with the built-in, or a method's once its class is made."""
    declaration, module = _Declaration(function), function.__module__
    if declaration.is_method:
        return cast(Function, declaration)
    return cast(Function, declaration.define(module.rpartition(".")[2].lstrip("_"), module))


def builtin_type(declaration: Class) -> Class:
    """Replaces a class's declaration with the type of that name."""
    return cast(Class, native().make_type(_symbol(declaration.__name__)))


provide(none=None, int_type=int, type_error=TypeError, value_error=ValueError)
provide(encoded=_errors.encoded, failure=_errors.failure)
provide(integer=_errors.integer, refusal=_errors.refusal)
