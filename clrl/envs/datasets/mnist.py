"""MNIST (LeCun, Cortes and Burges), from its four IDX files."""

import gzip
import logging
import os
import zlib
from functools import lru_cache
from pathlib import Path

import numpy as np

from clrl.common.errors import ConfigError

_log = logging.getLogger("clrl")
_MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_CHECKSUMS = {
    "train-images-idx3-ubyte": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}
"""Of the packed files."""
_RETRIES = 2
Splits = dict[str, tuple[np.ndarray, np.ndarray]]


def read_mnist() -> Splits:
    return _read_folder(Path(os.environ.get("CLRL_DATA") or "~/.cache/clrl").expanduser().resolve() / "mnist")


@lru_cache(maxsize=1)
def _read_folder(folder: Path) -> Splits:
    images, labels, test_images, test_labels = (_read_idx(_file(folder, name)) for name in _CHECKSUMS)
    return {"train": (images, labels), "test": (test_images, test_labels)}


def _file(folder: Path, name: str) -> Path:
    for path in (folder / name, folder / f"{name}.gz"):
        if path.is_file():
            return path
    # Imported here because it brings an HTTP client, which no other run needs.
    import pooch

    _log.info("Downloading %s.gz into %s", name, folder)
    try:
        files = pooch.create(folder, _MIRROR, registry={f"{name}.gz": _CHECKSUMS[name]}, retry_if_failed=_RETRIES)
        return Path(files.fetch(f"{name}.gz"))
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"{name} is not in {folder}, and downloading it failed ({type(error).__name__}: {error!s:.200}). "
            f"Put {', '.join(f'{each}.gz' for each in _CHECKSUMS)} there, packed or not, or set CLRL_DATA to a folder "
            "that holds them under mnist/."
        ) from None


def _read_idx(path: Path) -> np.ndarray:
    """The format is a type code, the number of axes, their lengths, and then the entries."""
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        axes = 3 if "images" in path.name else 1
        if content[:4] != bytes((0, 0, 8, axes)):
            raise ValueError("it does not start as one does")
        shape = np.frombuffer(content, ">u4", axes, offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape.tolist())
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise ConfigError(f"{path} cannot be read as an IDX file: {error}. Replace it, or delete it.") from None
