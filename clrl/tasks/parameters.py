"""Values that differ between tasks, or that drift during a visit."""

from collections.abc import Iterable

from clrl.common.seeding import stream
from clrl.envs.config import Draw, Ramp


def draw_values(values: Iterable[tuple[str, object]], seed: int, *place: object) -> dict[str, float]:
    return {name: draw.sample(stream(seed, *place, name)) for name, draw in values if isinstance(draw, Draw)}


def value_at(value: float | Ramp, progress: float) -> float:
    return value.at(progress) if isinstance(value, Ramp) else value
