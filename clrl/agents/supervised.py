"""A classifier: cross-entropy on the labels of a data set."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Self

import numpy as np
from pydantic import model_validator
from torch import Tensor

from clrl.agents.agent import Agent, Policy
from clrl.agents.settings import AgentSettings
from clrl.common.settings import Count, NonNegative
from clrl.data.batch import Batch
from clrl.data.experience import Experience
from clrl.learning.objective import Objective
from clrl.nets.blueprint import Init
from clrl.nets.outputs import Outputs


class SupervisedSettings(AgentSettings):
    batch_size: Count = 128
    n_steps: Count = 1
    """Batches that are fetched at a time, each for one update. Raise it to save time on small batches."""
    learning_rate: NonNegative = 1e-3
    init: Init = "torch"

    @model_validator(mode="after")
    def _refuse_idle_settings(self) -> Self:
        for key in ("n_envs", "gamma", "normalize_rewards", "bootstrap_time_limits"):
            if getattr(self, key) != AgentSettings.model_fields[key].default:
                raise ValueError(f"{key} has no effect, since a supervised agent has neither envs nor rewards")
        return self


def cross_entropy(outputs: Outputs, labels: Tensor) -> Tensor:
    return -outputs["policy"].log_prob(labels)


class Supervised(Agent[SupervisedSettings]):
    settings_type = SupervisedSettings
    outputs = ("policy",)
    takes_labels = True

    def learn(self, experiences: Sequence[Experience]) -> None:
        for number in range(max(-(-len(each) // each.n_envs) for each in experiences)):
            self.learner.update(list(self._objectives(experiences, number)))

    def _objectives(self, experiences: Sequence[Experience], number: int) -> Iterator[Objective]:
        """The tasks of a joint run go through the network together wherever they have one task number."""
        by_task = defaultdict(list)
        for each in experiences:
            rows = slice(number * each.n_envs, (number + 1) * each.n_envs)
            if rows.start < len(each):
                by_task[each.task].append((each.observations[rows], each.actions[rows]))
        total = sum(len(labels) for parts in by_task.values() for _, labels in parts)
        for task, parts in by_task.items():
            inputs, labels = (self.learner.tensor(np.concatenate(column)) for column in zip(*parts, strict=True))
            yield Objective(task, inputs, partial(self._loss, labels, total), labels)

    def _loss(self, labels: Tensor, total: int, outputs: Outputs) -> Tensor:
        errors, record = cross_entropy(outputs, labels), self.learner.metrics.record
        record("loss/agent", errors.mean())
        # A right label earns 1, so this is the accuracy on examples that are about to be trained on.
        record("train/return", (outputs["policy"].raw.argmax(1) == labels).float().mean())
        return errors.sum() / total

    def policy(self, task: int, greedy: bool, epsilon: float) -> Policy:
        return super().policy(task, True, 0.0)

    def replay_loss(self, replay: Batch, outputs: Outputs) -> Tensor:
        return cross_entropy(outputs, replay.actions)

    def buffer_bytes(self) -> int:
        return 3 * self.settings.batch_size * self.settings.n_steps * self.learner.blueprint.observations.nbytes
