"""The files that a config or the user's code names, other than those that the code writes."""

import os
import re
from functools import cache
from pathlib import Path

from clrl.runs.storage.checksums import checksum

_WRITES = re.compile(r"open\(.*'[wax]|write|save|dump|to_csv|touch|unlink|mkdir|makedirs|Handler|Writer")


def files_read(path: Path, mention: str, code: list[str]) -> list[Path]:
    """The file `path`, or those in that folder. `mention` is how the lines of `code` would refer to it."""
    # Unlike pathlib, these answer no for a text that is too long to be a path.
    is_folder = bool(code) and os.path.isdir(path) and not Path.cwd().is_relative_to(path.resolve())  # noqa: PTH112
    if not (is_folder or os.path.isfile(path)) or _is_written(mention, code):  # noqa: PTH113
        return []
    files = path.rglob("*") if is_folder else [path]
    return [each.resolve() for each in files if each.is_file() and each.suffix not in (".py", ".pyc")]


def _is_written(mention: str, code: list[str]) -> bool:
    """Follows the variables that it is assigned to. Twice, since one may be used above its assignment."""
    names = re.escape(mention)
    for line in code * 2:
        if re.search(rf"(?<!\w)({names})(?!\w)", line):
            if _WRITES.search(line):
                return True
            names = "|".join([names, *re.findall(r"(\w+) = ", line)])
    return False


def file_checksum(path: Path) -> str:
    status = path.stat()
    return _checksum(path, status.st_size, status.st_ctime_ns)


@cache
def _checksum(path: Path, *_version: int) -> str:
    return checksum(path)
