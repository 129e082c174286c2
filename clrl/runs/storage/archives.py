"""An archive is a folder of runs as one xz-compressed tar file."""

import atexit
import lzma
import shutil
import tarfile
import tempfile
from functools import cache
from pathlib import Path, PurePosixPath

from clrl.common.errors import ConfigError

_ROOT = "clrl-archive"
_SUFFIXES = (".json", ".yaml", ".csv")
_MOST_BYTES = 8 * 2**30
_BYTES_A_FILE = 4096
_DAMAGE = (OSError, EOFError, ValueError, tarfile.TarError, lzma.LZMAError)


def pack(folder: Path, archive: Path) -> None:
    """Without owners or times, so that it says nothing of this machine. Files of a kind compress better in a row."""
    with tarfile.open(archive, "w:xz") as packed:
        for path in sorted(filter(Path.is_file, folder.rglob("*")), key=lambda path: (path.name, path)):
            member = tarfile.TarInfo(f"{_ROOT}/{path.relative_to(folder)}")
            member.size = path.stat().st_size
            with path.open("rb") as file:
                packed.addfile(member, file)


def is_archive(path: Path) -> bool:
    """By its contents, since it may have any name."""
    if not path.is_file():
        return False
    try:
        with tarfile.open(path, "r:xz") as packed:
            return (first := packed.next()) is not None and first.name.startswith(f"{_ROOT}/")
    except _DAMAGE:
        # One that is cut short must be refused, and not passed over.
        return path.name.endswith(".tar.xz")


def unpacked(path: str | Path) -> Path:
    """An archive's contents, in a temporary folder that lasts as long as this process. Any other path as it is."""
    path = Path(path).expanduser()
    return _unpack(path.resolve(), path.stat().st_mtime_ns) if is_archive(path) else path


@cache
def _unpack(archive: Path, _modified: int) -> Path:
    folder, total = Path(tempfile.mkdtemp(prefix="clrl-"), archive.name), 0
    atexit.register(shutil.rmtree, folder.parent, ignore_errors=True)
    try:
        with tarfile.open(archive, "r:xz") as packed:
            for member in packed:
                name = PurePosixPath(member.name)
                if (
                    not member.isfile()
                    or name.parts[:1] != (_ROOT,)
                    or ".." in name.parts
                    or name.suffix not in _SUFFIXES
                ):
                    raise ValueError(f"it holds {member.name!r}, which clrl did not write")
                if (total := total + member.size + _BYTES_A_FILE) > _MOST_BYTES:
                    raise ValueError(f"it unpacks to more than {_MOST_BYTES // 2**30} GiB")
                (target := folder / name.relative_to(_ROOT)).parent.mkdir(parents=True, exist_ok=True)
                with target.open("xb") as file:
                    shutil.copyfileobj(packed.extractfile(member), file)  # type: ignore[arg-type]
            # Only the stream's end has its checksum.
            packed.fileobj.read(tarfile.RECORDSIZE + 1)
    except _DAMAGE as error:
        raise ConfigError(f"{archive}: cannot be read as an archive: {error}") from None
    return folder
