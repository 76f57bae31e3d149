"""python -m cupool build-torch."""

import os
import sys

from .._torch import build, cache


def _fail(cause: object) -> int:
    print(f"cupool could not build its allocator for PyTorch: {cause}", file=sys.stderr)
    return 1


def run() -> int:
    """Builds into the user's cache only. A container image would not keep the temporary folder."""
    if os.name == "nt":
        return _fail("it works only on Linux")
    try:
        import torch
    except (ImportError, OSError) as error:
        return _fail(f"PyTorch cannot be imported ({error})")
    if torch.version.cuda is None:
        return _fail("this PyTorch was built without CUDA")
    try:
        print(build.load(torch, [cache.home])._name)
    except build.BuildError as error:
        return _fail(error)
    return 0
