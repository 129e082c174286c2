"""The errors that clrl reports without a traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class ConfigError(ValueError):
    """Bad input, found before training starts. The command line exits with status 2."""


class RunError(RuntimeError):
    """A failure while running. The command line exits with status 1."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run. The command line exits with status 128 + the signal."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message, signal_number)
        self.signal_number = signal_number

    def __str__(self) -> str:
        return str(self.args[0])


def unknown(kind: str, name: object, choices: Iterable[str]) -> str:
    """Say that `name` is not a known `kind`, and offer the nearest valid spelling."""
    spellings = {choice.lower(): choice for choice in choices}
    message = f"unknown {kind} {name!r}."
    for nearest in difflib.get_close_matches(str(name).lower(), spellings, n=1, cutoff=0.55):
        return f"{message} Did you mean {spellings[nearest]!r}?"
    if 0 < len(spellings) <= 40:
        return f"{message} Choose from: {', '.join(sorted(spellings.values()))}."
    return message


def missing_extra(purpose: str, extra: str) -> ConfigError:
    return ConfigError(f"{purpose} needs the {extra!r} extra. In clrl's checkout: pip install '.[{extra}]'")


@contextmanager
def located(where: object) -> Iterator[None]:
    """Put a file or a key in front of any ConfigError raised inside."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None
