"""How the failure of a user's env is told."""

import traceback
from pathlib import Path

from clrl.common.errors import ConfigError, RunError

FAILURES = (Exception, SystemExit)
"""A simulator may give up by `sys.exit()`, which must not end a run as if it were complete."""


class EnvError(RunError):
    """An env raised, hung, or returned something that cannot be used."""


def with_place(error: BaseException) -> str:
    """An error with the line that raised it, since a message such as `KeyError: 0` says little alone."""
    # The watchdog raises from a frame of its own, inside the call that hung.
    frame = [each for each in traceback.extract_tb(error.__traceback__) if each.name != "_bark"][-1]
    what = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    return f"{what} (in {frame.name}, at line {frame.lineno} of {Path(frame.filename).name})"


def cause_of(error: BaseException) -> str:
    """clrl's own finding as it is, and anything else with its traceback."""
    if isinstance(error, ConfigError | EnvError):
        return str(error)
    what = "called sys.exit()" if isinstance(error, SystemExit) else "raised"
    return f"the env {what}:\n{''.join(traceback.format_exception(error))}".rstrip()
