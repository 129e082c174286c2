"""Tables as the docs show them."""

from collections.abc import Iterable, Sequence


def row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def header(titles: Sequence[str]) -> str:
    return row(titles) + "\n" + "|---" * len(titles) + "|"
