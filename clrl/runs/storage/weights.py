"""The files in a run's `weights/`. In a long sequence, most hold only what changed since an earlier one."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from clrl.common.errors import ConfigError
from clrl.runs.storage.checkpoints import write_arrays
from clrl.runs.storage.folder import replacing

Weights = Mapping[str, Tensor]
_BASE, _ROWS = "changes_since", "/changed_rows"


def write_weights(path: Path, weights: Weights, base: tuple[Path, Weights] | None = None) -> None:
    """With a `base`, the idle tasks' parts are left out, which would make the disk grow with the tasks squared."""
    stored = weights if base is None else _changes(base[1], weights)
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as partial:
        arrays = {name: tensor.numpy(force=True) for name, tensor in stored.items()}
        write_arrays(arrays, partial, base and {_BASE: base[0].name})


def _changes(before: Weights, after: Weights) -> Weights:
    changes: dict[str, Tensor] = {}
    for name, values in after.items():
        differs = (values := values.cpu()) != before[name]
        rows = differs.reshape(len(values), -1).any(1).nonzero()[:, 0] if values.dim() and differs.any() else None
        if rows is not None and 4 * len(rows) < len(values):
            changes |= {name: values[rows], name + _ROWS: rows}
        elif differs.any():
            changes[name] = values
    return changes


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        with safe_open(path, "pt") as file:
            names, base = file.keys(), (file.metadata() or {}).get(_BASE)
            stored = {name: file.get_tensor(name) for name in names}
    except (OSError, SafetensorError) as error:
        raise ConfigError(f"{path} cannot be read as a file of weights: {error}") from None
    if base is None:
        return stored
    if (len(base), base) >= (len(path.name), path.name) or not (earlier := path.with_name(Path(base).name)).is_file():
        raise ConfigError(f"{path} holds only the changes since {base}, so it must lie in its run under its own name")
    weights = read_weights(earlier)
    for name in (name for name in stored if not name.endswith(_ROWS)):
        rows = stored.get(name + _ROWS)
        weights[name] = stored[name] if rows is None else weights[name].index_copy(0, rows, stored[name])
    return weights
