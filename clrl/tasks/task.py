"""One task of a sequence, built and tried out."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np

from clrl.common.state import State
from clrl.common.yaml_files import texts_in
from clrl.envs.checks.trial import Trial
from clrl.envs.datasets.examples import load_dataset
from clrl.envs.global_rngs import Generators
from clrl.envs.recipes import Recipe
from clrl.envs.spaces.formats import ActionSpace, ObservationFormat, random_action
from clrl.envs.spaces.standardized import Isolated, Standardized
from clrl.envs.spaces.views import View, draw_view
from clrl.envs.suites import atari
from clrl.tasks.config import TaskConfig


@dataclass(frozen=True)
class Task:
    index: int
    name: str
    config: TaskConfig
    recipe: Recipe
    trial: Trial
    observations: ObservationFormat
    actions: ActionSpace
    identity: int
    """The task that the agent is told it is in. Only an evaluation-only task can differ from its index."""
    seed: int
    """Decides the view, and whatever the env's constructor draws from a global generator."""

    @property
    def own_actions(self) -> ActionSpace:
        """Before any padding."""
        return self.trial.actions

    @property
    def unsaveable(self) -> str | None:
        return self.trial.unsaveable

    @property
    def fingerprint(self) -> str | None:
        """A digest of its data set's examples, or of the files that its kwargs name. None if it has neither."""
        if self.recipe.dataset_name:
            return load_dataset(self.recipe.dataset_name).digest
        digests = b""
        # Unlike pathlib, this answers no for a text that is too long to be a path.
        for path in filter(os.path.isfile, texts_in(self.config.kwargs)):
            with Path(path).open("rb") as file:
                digests += hashlib.file_digest(file, "sha256").digest()
        return hashlib.sha256(digests).hexdigest() if digests else None

    @property
    def labels(self) -> list[int] | None:
        """The labels that its training examples have, as the agent sees them. None unless it is on a data set."""
        return self.recipe.dataset().labels if self.recipe.dataset_name else None

    def random_action(self, observation: np.ndarray, rng: np.random.Generator) -> Any:
        """Uniform over the actions that are legal in this observation."""
        mask = self.observations.mask
        legal = observation[-mask:] if mask and not observation[-mask:].all() else None
        return random_action(self.own_actions, self.actions, rng, legal)

    def view(self) -> View | None:
        """Drawn anew on each call, so that a long sequence does not hold the views of all its tasks."""
        return draw_view(self.config.view, self.trial.reading.packed, self.seed)

    def make_env(self, render_mode: str | None = None) -> gym.Env:
        shown = (self.trial.reading, self.view(), self.observations, self.actions)
        if not self.trial.draws_globally:
            return Standardized(self.recipe.build(render_mode), *shown)
        with Generators(self.seed) as generators:
            return Isolated(generators, self.recipe.build(render_mode), *shown)

    def at(self, progress: float) -> Self:
        """This task with its ramps held at that share of the way."""
        return replace(self, recipe=replace(self.recipe, progress=progress))

    def config_alone(self) -> State:
        """A task's entry that gives this very task in another sequence with the same seed."""
        config = self.config.model_dump(mode="json")
        # Episodes and the view follow from the name, but a drawn value from the task's place in the list.
        drawn = {
            "kwargs": self.recipe.kwargs,
            "physics": config["physics"] | self.recipe.physics,
            "parameters": config["parameters"] | self.recipe.parameters,
        }
        return config | drawn | {"name": self.name, "repeat": 1, "steps": None}

    def learning_rewards(self, rewards: np.ndarray) -> np.ndarray:
        clip = self.config.clip_rewards
        if clip or (clip is None and self.recipe.game):
            rewards = np.sign(rewards)
        return rewards * self.config.reward_scale

    def score_range(self) -> tuple[float | None, float | None]:
        """The values of the task's measure that score 0 and 1, where they are known without playing."""
        config, kwargs = self.config, self.config.kwargs
        low, high = (0.0, 1.0) if config.measure == "success" or self.recipe.dataset_name else (None, None)
        # The table holds only for a game's default mode and its own rewards.
        rewarded = any(issubclass(kind, gym.RewardWrapper) for kind, _ in self.recipe.wrappers)
        if self.recipe.game and low is None and not (kwargs.get("mode") or kwargs.get("difficulty") or rewarded):
            low, high = atari.reference_scores().get(self.recipe.game, (None, None))
        return low if config.low is None else config.low, high if config.high is None else config.high

    def measured(self, total: float, length: int, success: float | None) -> float:
        """What an episode counts for, by the task's measure."""
        if self.config.measure == "success":
            return success or 0.0
        return total / length if self.is_scored_by_step else total

    @property
    def is_scored_in_training(self) -> bool:
        return self.config.measure == "training_reward"

    @property
    def is_scored_by_step(self) -> bool:
        return self.is_scored_in_training and not self.trial.has_episodes

    def notes(self) -> list[str]:
        """What a run says of this task before it trains."""
        notes = [self.trial.reading.describe()]
        if self.recipe.dataset_name:
            notes.append(self.recipe.dataset().describe())
        if self.is_scored_in_training:
            unit = "reward of a step" if self.is_scored_by_step else "return of an episode"
            notes.append(f"scored by the mean {unit} over the latest fifth of a visit, with no other envs.")
        elif self.trial.single_copy:
            notes.append(f"{self.trial.single_copy}, so evaluations are only at boundaries, one episode at a time.")
        return notes
