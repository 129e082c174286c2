"""Checksums of files, and of the weights that a run starts from."""

import hashlib
from pathlib import Path


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def weights_checksum(source: Path) -> str:
    """`init_from` names a path, whose contents may change while the config does not."""
    # A checkpoint's manifest holds the checksums of its files.
    files = [source] if source.is_file() else sorted(source.glob("**/manifest.json"))[-1:]
    return hashlib.sha256(b"".join(bytes.fromhex(checksum(path)) for path in files)).hexdigest()
