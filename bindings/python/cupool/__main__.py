"""The command line: python -m cupool report, info and build-torch."""

import argparse as _argparse
import gc as _gc
import io as _io
import os as _os
import sys as _sys

from ._cli import build_torch as _build_torch
from ._cli import info as _info
from ._cli import report as _report


def _main() -> int:
    parser = _argparse.ArgumentParser(prog="python -m cupool")
    commands = parser.add_subparsers(dest="command", required=True)
    about = "write a page that shows where a trace's memory went"
    report = commands.add_parser("report", help=about, description=about)
    report.add_argument(
        "trace",
        metavar="TRACE",
        help="a file from CUPOOL_TRACE, a PyTorch memory snapshot, a file of action,id,bytes, or "
        "an RMM log; it may be gzipped",
    )
    report.add_argument("-o", "--output", metavar="FILE.html", required=True, help="the page")
    about = "print the versions, the driver, and what each device has and supports"
    commands.add_parser("info", help=about, description=about)
    about = "compile the allocator for this PyTorch now, so that install needs no compiler"
    commands.add_parser("build-torch", help=about, description=about)
    arguments = parser.parse_args()
    if isinstance(_sys.stdout, _io.TextIOWrapper):
        _sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        if arguments.command == "info":
            return _info.run()
        if arguments.command == "build-torch":
            return _build_torch.run()
        # A trace may hold millions of blocks. Without these two calls, the collector would scan
        # them all repeatedly while they are read, and once more at exit.
        _gc.disable()
        status = _report.run(arguments.trace, arguments.output)
        _gc.freeze()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes stdout at exit, which would fail again on the closed pipe.
        _os.dup2(_os.open(_os.devnull, _os.O_WRONLY), 1)
        return 1


if __name__ == "__main__":
    _sys.exit(_main())
