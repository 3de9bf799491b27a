"""Running a command, and turning its failure into one line."""

from __future__ import annotations

import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from .arguments import parse

MODULES = {"import": "convert"}  # where a command's name cannot be a module's


def say(message: Any) -> None:
    print("fasttree:", " ".join(str(message).splitlines()), file=sys.stderr)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    is_expected = isinstance(error, ValueError | TypeError | OSError | ImportError | MemoryError)
    return str(error) if is_expected else f"{type(error).__name__}: {error}"


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = parse(argv)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a scheduler's kill leaves no draft behind
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    try:
        importlib.import_module(f".{MODULES.get(arguments.command, arguments.command)}", __package__).run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        say("interrupted")
        return 130
    except Exception as error:
        say(f"error: {_describe(error)}")
        return 1
    return 0
