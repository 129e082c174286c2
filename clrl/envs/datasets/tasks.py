"""A task on a data set: which classes it has, what they are called, and the task as a gymnasium env."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from pydantic import Field

from clrl.common.errors import ConfigError
from clrl.common.seeding import stream
from clrl.common.settings import Count, Settings, Whole
from clrl.common.state import State
from clrl.envs.config import unpacked
from clrl.envs.datasets.examples import MNIST, Examples, load_dataset, names_dataset

ENTRY_POINT = f"{__name__}:Classification"


class DataOptions(Settings):
    """The `kwargs` of a task on a data set."""

    classes: Annotated[list[Whole], Field(min_length=1)] | Count | None = None
    """A list, or a number to draw by the run's seed; by default, all. No two tasks draw the same class, even in a
    continued run."""
    labels: Literal["original", "within_task"] = "original"
    """The data set's own, with an output for every class. `within_task` numbers the task's classes from 0."""


def find_dataset(name: str) -> EnvSpec | None:
    source = MNIST if name.lower() == MNIST else name
    if not names_dataset(source):
        return None
    return EnvSpec(source.rpartition(":")[2], ENTRY_POINT, kwargs={"source": source})


class ClassDealer:
    """Hands out each data set's classes in an order that follows from the seed, so that no two tasks draw the same."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._dealt: dict[str, set[int]] = defaultdict(set)
        self._draws: dict[str, bool] = {}

    def withhold(self, source: str, classes: Iterable[int]) -> None:
        self._dealt[source].update(classes)

    def deal(self, source: str, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """A task's kwargs, with any number of classes replaced by the classes themselves."""
        count = DataOptions.parse(unpacked(kwargs), "kwargs").classes
        classes = load_dataset(source).classes
        if count and self._draws.setdefault(source, isinstance(count, int)) != isinstance(count, int):
            raise ConfigError(
                "kwargs.classes: drawn classes could repeat listed ones, so give all lists or all numbers"
            )
        if not isinstance(count, int):
            return dict(kwargs)
        order = stream(self._seed, "classes").permutation(classes).tolist()
        drawn = [label for label in order if label not in self._dealt[source]][:count]
        if len(drawn) < count:
            raise ConfigError(
                f"kwargs.classes: the tasks draw more classes than the {len(classes):,} of {source}. To meet a class "
                "again, list each task's."
            )
        self.withhold(source, drawn)
        return {**kwargs, "classes": drawn}


class Subset:
    """The examples of some classes in one half of a data set. Their inputs are not copied."""

    def __init__(self, examples: Examples, classes: list[int], names: np.ndarray) -> None:
        self._examples, self._names = examples, names
        self._rows = np.isin(examples.labels, classes).nonzero()[0]

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, numbers: Any) -> tuple[np.ndarray, np.ndarray]:
        rows = self._rows[numbers]
        return self._examples.inputs[rows], self._names[self._examples.labels[rows]]


class Classification(gym.Env):
    """An episode shows one training example, and the right label earns 1.

    A supervised agent and every evaluation take whole batches from `train` and `test` instead.
    """

    def __init__(self, source: str, render_mode: str | None = None, **kwargs: Any) -> None:
        if render_mode is not None:
            raise ValueError("a data set has no episodes to render")
        options, self._data = DataOptions.parse(kwargs, "kwargs"), load_dataset(source)
        self.classes = options.classes if isinstance(options.classes, list) else self._data.classes
        if len(set(self.classes)) < len(self.classes):
            raise ConfigError(f"kwargs.classes: {self.classes!r:.80} lists a class twice")
        for label in set(self.classes) - set(self._data.classes):
            raise ConfigError(f"kwargs.classes: {source} has no training example of the class {label}")
        self._names = np.arange(self._data.classes[-1] + 1)
        if options.labels == "within_task":
            self._names[self.classes] = np.arange(len(self.classes))
        outputs = len(self._names if options.labels == "original" else self.classes)
        if outputs < 2:
            raise ConfigError("a task with only one label has nothing to learn")
        self.action_space, inputs = gym.spaces.Discrete(outputs), self._data.train.inputs
        low, high = (0, 255) if inputs.dtype == np.uint8 else (-np.inf, np.inf)
        self.observation_space = gym.spaces.Box(low, high, inputs.shape[1:], inputs.dtype.type)
        self.test = Subset(self._data.test, self.classes, self._names)
        if not len(self.test):
            raise ConfigError(f"kwargs.classes: {source} has no test example of {self.classes!r:.80}")
        self._shown = 0

    @cached_property
    def train(self) -> Subset:
        return Subset(self._data.train, self.classes, self._names)

    @property
    def labels(self) -> list[int]:
        return sorted(self._names[self.classes].tolist())

    def describe(self) -> str:
        is_whole = self.classes == self._data.classes
        classes = f"all {len(self.classes):,} classes" if is_whole else f"the classes {self.classes}"
        return (
            f"{classes}, with {len(self.train):,} training examples, scored by accuracy on {len(self.test):,} others."
        )

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[np.ndarray, State]:
        super().reset(seed=seed)
        self._shown = int(self.np_random.integers(len(self.train)))
        return self.train[self._shown][0].copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, State]:
        inputs, label = self.train[self._shown]
        return inputs.copy(), float(action == label), True, False, {}

    def state_dict(self) -> State:
        return {"shown": self._shown}

    def load_state_dict(self, state: State) -> None:
        self._shown = state["shown"]
