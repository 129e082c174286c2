"""Transitions as the agent and the methods learn from them."""

from collections.abc import Iterator

from torch import Tensor


class Batch:
    """Rows of one task, as named tensors on a learner's device: `batch.observations`, `batch.actions` and so on.

    A rollout, a minibatch of it and a sample from replay all have this form. An agent adds columns of its own.
    """

    def __init__(self, task: int, length: int = 1, **columns: Tensor) -> None:
        self.task, self.columns = task, columns
        self.length = length
        """The rows are runs of this many successive transitions, laid end to end."""

    def __getattr__(self, name: str) -> Tensor:
        try:
            return self.__dict__["columns"][name]
        except KeyError:
            raise AttributeError(f"the batch has no column {name!r}") from None

    def __len__(self) -> int:
        return self.columns["actions"].shape[0]

    def with_columns(self, **columns: Tensor) -> "Batch":
        return Batch(self.task, self.length, **(self.columns | columns))

    def rows(self, rows: Tensor, length: int = 1) -> "Batch":
        return Batch(self.task, length, **{name: each.index_select(0, rows) for name, each in self.columns.items()})

    def split(self, size: int) -> Iterator["Batch"]:
        for parts in zip(*(column.split(size) for column in self.columns.values()), strict=True):
            yield Batch(self.task, self.length, **dict(zip(self.columns, parts, strict=True)))
