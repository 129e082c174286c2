"""The cores, memory and device that a run uses."""

import ctypes
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil
import torch
from threadpoolctl import threadpool_limits

from clrl.common.errors import ConfigError
from clrl.common.state import State

_PACKAGES = ("clrl", "torch", "numpy", "gymnasium", "mujoco", "ale-py", "opencv-python-headless", "minatar")
_CGROUP_LIMITS = ("/sys/fs/cgroup{}/memory.max", "/sys/fs/cgroup/memory{}/memory.limit_in_bytes")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# With fewer, launching a GPU's kernels takes longer than the arithmetic does on a CPU.
_FEWEST_WEIGHTS_FOR_GPU = 50_000


def memory_limit() -> int:
    """The machine's memory, or its container's or job's if that is less."""
    limits = [psutil.virtual_memory().total]
    groups = [Path("/")]
    with suppress(OSError):
        groups += [Path(line.split(":", 2)[2]) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    for group in {ancestor for own in groups for ancestor in (own, *own.parents)}:
        for pattern in _CGROUP_LIMITS:
            with suppress(OSError, ValueError):
                limits.append(int(Path(pattern.format(group)).read_text()))
    return min(limits)


@contextmanager
def allocation_refused() -> Iterator[None]:
    """For sizes that no estimate covers, such as those of a user's part."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch has no class of its own for this on the CPU.
        if not (isinstance(error, MemoryError | torch.OutOfMemoryError) or re.search("allocate|overflow", str(error))):
            raise
        raise ConfigError(f"a size in this config needs more memory than the machine has: {error}") from None


def format_bytes(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count:.0f} B"


def gains_from_gpu(network: torch.nn.Module, reads_vectors: bool) -> bool:
    return not reads_vectors or sum(each.numel() for each in network.parameters()) >= _FEWEST_WEIGHTS_FOR_GPU


def choose_device(name: str, prefers_gpu: bool) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if prefers_gpu and torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ConfigError(f"device: {name} was asked for, but torch sees {torch.cuda.device_count()} GPUs")
    return device


@contextmanager
def claim_machine() -> Iterator[None]:
    """One thread unless `torch_threads` asks for more, and kernels that give the same result every time."""
    if platform.system() == "Windows":
        raise ConfigError("clrl trains and evaluates on Linux and macOS only. On Windows, use it under WSL.")
    _keep_freed_memory()
    # Not cudnn.flags(), which would also replace the precision that the user has chosen.
    cudnn = torch.backends.cudnn
    before = cudnn.benchmark, cudnn.deterministic
    cudnn.benchmark, cudnn.deterministic = False, True
    try:
        with torch_threads(1), threadpool_limits(1, "blas"):
            yield
    finally:
        cudnn.benchmark, cudnn.deterministic = before


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if count != before:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if count != before:
            torch.set_num_threads(before)


def _keep_freed_memory() -> None:
    """Stop glibc from handing each update's large blocks back to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)


def provenance(device: torch.device) -> State:
    """What a later reader needs to know of where and how a run was started."""
    versions = {}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": [Path(sys.argv[0]).name, *sys.argv[1:]],
        "python": platform.python_version(),
        "platform": platform.platform(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "packages": versions,
    }
