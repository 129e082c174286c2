"""Checkpoints: atomic, checksummed and versioned, in safetensors and JSON."""

import json
import logging
import re
import shutil
from collections.abc import Callable, Container
from pathlib import Path

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from safetensors import SafetensorError

from clrl.common.errors import ConfigError
from clrl.common.state import State, join_state, split_state
from clrl.migrations import FORMAT_VERSION, upgraded_checkpoint
from clrl.runs.storage.checksums import checksum
from clrl.runs.storage.folder import PARTIAL, check_version, sync

_STATE, _ARRAYS, _MANIFEST = "state.json", "arrays.safetensors", "manifest.json"
_STOPGAP = "-unevaluated"
_NAME = re.compile(rf"(\d+)-step-\d+({_STOPGAP})?")
_log = logging.getLogger("clrl")


class DamagedCheckpoint(ConfigError):
    pass


def write_arrays(arrays: dict[str, np.ndarray], path: Path, metadata: dict[str, str] | None = None) -> None:
    # safetensors makes its files private to their owner; they should be as readable as the rest of the run.
    path.touch()
    mode = path.stat().st_mode
    try:
        # Contiguous arrays are written from where they lie, so a large replay buffer is never copied.
        contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        safetensors.numpy.save_file(contiguous, path, metadata)
    except SafetensorError as error:
        raise OSError(str(error)) from error
    path.chmod(mode)


def read_checkpoint(path: Path) -> State:
    try:
        manifest = json.loads((path / _MANIFEST).read_bytes())
        if isinstance(manifest["format_version"], int):
            check_version(manifest, path)
        for name in (_STATE, _ARRAYS):
            if checksum(path / name) != manifest["sha256"][name]:
                raise DamagedCheckpoint(f"{path} is damaged: {name} does not match its checksum")
        # Mapped rather than read, so that a large buffer is not held twice while it is restored.
        tensors = safetensors.torch.load_file(path / _ARRAYS)
        arrays = [tensors[str(index)].numpy() for index in range(len(tensors))]
        arrays = [array if array.nbytes > 2**24 else array.copy() for array in arrays]
        state = join_state(json.loads((path / _STATE).read_bytes()), arrays, torch.from_numpy)
    except ConfigError:
        raise
    except (FileNotFoundError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise DamagedCheckpoint(f"{path} is damaged: {type(error).__name__}: {error}") from error
    except OSError as error:
        # Such an error may pass, so it is no reason to give the checkpoint up.
        raise ConfigError(f"{path} cannot be read: {error}") from error
    return upgraded_checkpoint(state, manifest["format_version"])


def is_checkpoint(path: Path) -> bool:
    return (path / _MANIFEST).is_file()


class Checkpoints:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._passed_over: list[Path] = []

    def _numbered(self) -> list[tuple[int, Path]]:
        matches = ((_NAME.fullmatch(entry.name), entry) for entry in self.path.glob("*"))
        return sorted((int(match[1]), entry) for match, entry in matches if match)

    def save(self, state: State, step: int, keep: int, is_stopgap: bool = False) -> None:
        """A stopgap lasts only until the next save, which takes over its number."""
        stopgaps = [entry for entry in self._numbered() if entry[1].name.endswith(_STOPGAP)]
        existing = [entry for entry in self._numbered() if entry not in stopgaps]
        name = f"{existing[-1][0] + 1 if existing else 0:06d}-step-{step}"
        final = self.path / (name + _STOPGAP if is_stopgap else name)
        partial = final.with_name(final.name + PARTIAL)
        arrays: list[np.ndarray] = []
        tree = split_state(state, arrays)
        try:
            partial.mkdir(parents=True)
            (partial / _STATE).write_text(json.dumps(tree, separators=(",", ":")))
            write_arrays({str(index): array for index, array in enumerate(arrays)}, partial / _ARRAYS)
            checksums = {name: checksum(partial / name) for name in (_STATE, _ARRAYS)}
            (partial / _MANIFEST).write_text(json.dumps({"format_version": FORMAT_VERSION, "sha256": checksums}))
            for written in (*partial.iterdir(), partial):
                sync(written)
            partial.rename(final)
            sync(self.path)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        for _, old in stopgaps + ([] if is_stopgap else existing[: max(0, len(existing) + 1 - keep)]):
            _discard(old)

    def keep_only(self, steps: Container[int]) -> None:
        """Keep the newest checkpoint of each of these steps. A lone one gets a copy to fall back on."""
        numbered = self._numbered()
        kept = {step: path for _, path in numbered if (step := int(path.name.split("-")[2])) in steps}
        if len(kept) == 1 < len(numbered):
            ((step, lone),) = kept.items()
            copy = self.path / f"{numbered[-1][0] + 1:06d}-step-{step}"
            partial = shutil.copytree(lone, copy.with_name(copy.name + PARTIAL))
            for written in (*partial.iterdir(), partial):
                sync(written)
            partial.rename(copy)
        for _, path in numbered:
            if path not in kept.values():
                _discard(path)

    def newest(self, suits: Callable[[State], bool] = lambda _: True) -> State | None:
        """The newest whole checkpoint that `suits`, or None if there is no such one."""
        paths, damaged = [path for _, path in reversed(self._numbered())], 0
        for age, path in enumerate(paths):
            try:
                state = read_checkpoint(path)
            except DamagedCheckpoint as error:
                _log.warning("%s. Falling back to the checkpoint before it.", error)
                damaged += 1
                continue
            if suits(state):
                self._passed_over = paths[:age]
                return state
        if paths and damaged == len(paths):
            raise ConfigError(f"every checkpoint in {self.path} is damaged. To start the run over, delete that folder.")
        return None

    def tidy(self) -> None:
        """Remove unfinished saves, and the checkpoints that `newest` passed over."""
        for partial in self.path.glob(f"*{PARTIAL}"):
            shutil.rmtree(partial)
        while self._passed_over:
            _discard(self._passed_over.pop())


def _discard(path: Path) -> None:
    # Renamed first, so that a kill never leaves half a checkpoint under a checkpoint's name.
    shutil.rmtree(path.rename(path.with_name(path.name + PARTIAL)))
