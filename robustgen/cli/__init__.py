"""The command line. Commands import what they need when they run, so that ``--help`` answers at once."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence

from robustgen.cli.output import say


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and turn any failure into one line and a non-zero exit status."""
    from robustgen.cli.commands import app

    if arguments is None:  # The process is ours to set up.
        arguments = sys.argv[1:]
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        # The collector would search torch's many objects again and again while importing, and once more at exit.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", error=True)
            status = app(list(arguments) or ["--help"], "robustgen", standalone_mode=False)
    except Exception as error:
        if os.environ.get("ROBUSTGEN_DEBUG"):
            raise
        print("error:", " ".join(_explain(error).split()), file=sys.stderr)
        status = getattr(error, "exit_code", 1)
    if status:
        sys.exit(status)


def _explain(error: Exception) -> str:
    if hasattr(error, "format_message"):  # A mistake in the arguments.
        return error.format_message()
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, ValueError | OSError | ImportError):
        return str(error)
    return f"{type(error).__name__}: {error} (ROBUSTGEN_DEBUG=1 shows where)"
