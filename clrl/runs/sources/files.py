"""The files that a config or the user's code names, other than those that the code only writes."""

# Unlike pathlib, os.path answers no for a text that is too long to be a path.
# ruff: noqa: PTH112, PTH113

import os
import re
from functools import cache
from pathlib import Path

from clrl.runs.storage.checksums import checksum

_DEPTH = 3
_WRITES = re.compile(r"open\(.*'[wax][bt+]*'|(write|save|dump|to_csv|touch|unlink|mkdir|makedirs|Handler|Writer)\w*\(")
_READS = re.compile(r"(open|read|load|from|glob|listdir|iterdir)\w*\(")


def files_named(settings: list[tuple[str, str]], literals: dict[Path, set[str]], code: list[str]) -> set[Path]:
    """`literals` are those of the `code`, by the folder that it stands in."""
    # Other settings are words, such as `vae`, which may happen to be the name of a folder too.
    paths = [
        (key, Path(text)) for key, text in settings if {".", "/"} & set(text) or re.search("path|file|dir|root", key)
    ]
    for home, texts in literals.items():
        # A path may be joined from several literals.
        folders = {Path(), home}
        for _ in range(_DEPTH):
            folders |= {each / text for each in folders for text in texts if os.path.isdir(each / text)}
        paths += [(text, folder / text) for text in texts if Path(text).suffix for folder in folders]
    found: set[Path] = set()
    for mention, path in paths:
        is_folder = code and os.path.isdir(path) and not Path.cwd().is_relative_to(path.resolve())
        if (is_folder or os.path.isfile(path)) and not _is_output(mention, code):
            for each in path.rglob("*") if is_folder else [path]:
                _add(each.resolve(), found)
    return found


def _add(path: Path, found: set[Path]) -> None:
    if path not in found and os.path.isfile(path) and path.suffix not in (".py", ".pyc"):
        found.add(path)
        # A MuJoCo model's parts and meshes.
        for name in re.findall(r'file="(.+?)"', path.read_text(errors="replace")) if path.suffix == ".xml" else ():
            _add((path.parent / name).resolve(), found)


def _is_output(mention: str, code: list[str]) -> bool:
    """Written and never read. It follows variables, twice, since one may be used above its assignment."""
    names, is_written = re.escape(mention), False
    for line in code * 2:
        if re.search(rf"(?<!\w)({names})(?!\w)", line):
            if _WRITES.search(line):
                is_written = True
            elif _READS.search(line):
                return False
            else:
                names = "|".join([names, *re.findall(r"(\w+) = ", line)])
    return is_written


def file_checksum(path: Path) -> str:
    status = path.stat()
    return _checksum(path, status.st_size, status.st_ctime_ns)


@cache
def _checksum(path: Path, *_version: int) -> str:
    return checksum(path)
