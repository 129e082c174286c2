"""What each TensorBoard tag means. The manual's table is written from the same file."""

import functools
import re
from pathlib import Path

from clrl.common.yaml_files import read_yaml

_ALTERNATIVES = str.maketrans("{,}", "(|)")
_GOOD = {"higher": "Higher is better.", "lower": "Lower is better.", "neither": "Neither way is better."}


@functools.cache
def catalog() -> dict[str, list[str]]:
    return read_yaml(Path(__file__).with_suffix(".yaml"))


def describe(tag: str) -> str:
    """A further learner, such as SAC's critic, puts its name before the usual tags."""
    learner, _, rest = tag.partition("/")
    for name, opening in ((tag, ""), (rest, f"For the {learner}. ")):
        for pattern, (what, unit, good) in catalog().items():
            if re.fullmatch(re.sub(r"<\w+>", ".+", pattern).translate(_ALTERNATIVES), name):
                return f"{opening}{what}. Unit: {unit}. {_GOOD[good]}"
    return "A figure that your own agent or method logs, in its own unit."
