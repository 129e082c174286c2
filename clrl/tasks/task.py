"""One task of a sequence, built and tried out."""

from dataclasses import dataclass, replace
from typing import Any, Self

import gymnasium as gym
import numpy as np

from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.envs.checks.trial import Trial
from clrl.envs.config import SCALE
from clrl.envs.global_rngs import Generators
from clrl.envs.recipes import Recipe
from clrl.envs.spaces.formats import ActionSpace, ObservationFormat, mask_size, random_action
from clrl.envs.spaces.standardized import ActionDecoder, ObservationEncoder, Standardized
from clrl.envs.spaces.views import draw_view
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

    def __post_init__(self) -> None:
        if (self.trial.has_mask or self.observations.mask) and mask_size(self.actions) > self.observations.mask:
            raise ConfigError(
                f"{self.name!r} needs a mask of {mask_size(self.actions)} actions, and the network was built for one "
                f"of {self.observations.mask}. To play without a mask, give the task without: [action_mask]."
            )

    @property
    def own_actions(self) -> ActionSpace:
        """Before any padding."""
        return self.trial.actions

    @property
    def is_batched(self) -> bool:
        """Whether one vector env of the user's holds all the copies that it is trained on."""
        return self.config.vector and self.trial.unbatched is None

    @property
    def unsaveable(self) -> str | None:
        return self.trial.unsaveable

    @property
    def labels(self) -> list[int] | None:
        """The labels that its training examples have, as the agent sees them. None unless it is on a data set."""
        return self.recipe.dataset().labels if self.recipe.dataset_name else None

    def random_action(self, observation: np.ndarray, rng: np.random.Generator) -> Any:
        """Uniform over the actions that are legal in this observation."""
        return random_action(self.own_actions, self.actions, rng, self.observations.legal(observation))

    def encoder(self) -> ObservationEncoder:
        """The view is drawn anew on each call, so that a long sequence does not hold those of all its tasks."""
        reader = self.trial.reader
        return ObservationEncoder(
            reader, draw_view(self.config.view, reader.packed, self.recipe.seed), self.observations
        )

    def decoder(self) -> ActionDecoder:
        return ActionDecoder(self.trial.env_actions, self.own_actions, self.actions)

    def make_env(self, render_mode: str | None = None) -> gym.Env:
        trial, options, generators = self.trial, self.config.reset_options, Generators(self.recipe.seed)
        env = self.recipe.build(render_mode, generators)
        return Standardized(
            env, self.encoder(), self.decoder(), trial.has_mask, options, generators, trial.draws_globally
        )

    def at(self, progress: float) -> Self:
        """This task with its ramps held at that share of the way."""
        return replace(self, recipe=replace(self.recipe, progress=progress))

    def config_alone(self) -> State:
        """A task's entry that gives this very task in another sequence with the same seed."""
        config = self.config.model_dump(mode="json")
        # Episodes and the view follow from the name, but a drawn value from the task's place in the list.
        physics = config["physics"]
        for name, value in self.recipe.physics.items():
            (physics["scale"] if name.startswith(SCALE) else physics)[name.removeprefix(SCALE)] = value
        drawn = {
            "kwargs": self.recipe.kwargs if self.recipe.dataset_name else config["kwargs"],
            "parameters": config["parameters"] | self.recipe.parameters,
        }
        return config | drawn | {"name": self.name, "repeat": 1, "steps": None}

    def learning_rewards(self, rewards: np.ndarray) -> np.ndarray:
        clip = self.config.clip_rewards
        if clip or (clip is None and self.recipe.game):
            rewards = np.sign(rewards)
        return rewards * self.config.reward_scale

    def check_units(self, normalizes_observations: bool, normalizes_rewards: bool) -> None:
        """An env's units must not decide whether it is learned."""
        if self.trial.extreme_input and not normalizes_observations:
            raise ConfigError(
                f"the observations of {self.name!r} are numbers around {self.trial.extreme_input:.3g}, which a network "
                "learns little from. Set agent.normalize_observations: true, or give the task without: [checks]."
            )
        reward = float(self.learning_rewards(np.array(self.trial.typical_reward or 0.0)))
        if reward and not (1e-5 <= reward <= 2000 or normalizes_rewards or self.config.eval_only):
            raise ConfigError(
                f"the rewards of {self.name!r} are around {reward:.3g} for learning, which an agent learns little "
                f"from. Give the task reward_scale: {self.config.reward_scale / reward:.0e}. Scores stay raw."
            )

    def score_range(self) -> tuple[float | None, float | None]:
        """The values of the task's measure that score 0 and 1, where they are known without playing."""
        config, kwargs = self.config, self.config.kwargs
        low, high = (0.0, 1.0) if config.measure == "success" or self.recipe.dataset_name else (None, None)
        # The table holds only for a game's default mode and its own rewards.
        rewarded = any(issubclass(kind, gym.RewardWrapper) for kind in self.recipe.wrappers)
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
        notes = [self.trial.reader.describe()]
        if self.trial.has_mask:
            notes.append("the agent chooses only among the actions that the env's mask allows.")
        if self.trial.rescales_actions:
            notes.append(f"the agent acts from -1 to 1, which is mapped onto {self.trial.env_actions}.")
        if self.trial.unbatched:
            notes.append(f"each copy is a vector env of its own, with num_envs=1, since {self.trial.unbatched}.")
        if self.recipe.dataset_name:
            notes.append(self.recipe.dataset().describe())
        if self.is_scored_in_training:
            unit = "reward of a step" if self.is_scored_by_step else "return of an episode"
            notes.append(f"scored by the mean {unit} over the latest fifth of a visit, with no other envs.")
        elif self.trial.single_copy:
            notes.append(f"{self.trial.single_copy}, so evaluations are only at boundaries, one episode at a time.")
        return notes
