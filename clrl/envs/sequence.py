"""A sequence resolved for one seed: its tasks, each built and checked, and the order of training."""

import math
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from clrl.common.errors import ConfigError, located, unknown
from clrl.common.seeding import stream
from clrl.common.state import split_state
from clrl.envs import atari, spaces
from clrl.envs.config import Draw, SequenceConfig, TaskConfig
from clrl.envs.recipes import Recipe, make_recipe
from clrl.envs.snapshots import save_env, unsaveable_part
from clrl.envs.spaces import ActionSpace, ObservationFormat
from clrl.envs.watchdog import Watchdog

MAX_SEGMENTS = 100_000


@dataclass(frozen=True)
class Task:
    index: int
    name: str
    config: TaskConfig
    recipe: Recipe
    observations: ObservationFormat
    actions: ActionSpace
    own_actions: ActionSpace
    """Before any padding."""
    identity: int
    """The task that the agent is told it is in. Only an evaluation-only task can differ from its index."""
    unsaveable: str | None
    """The class that stops this env's state from being saved, if any."""

    def make_env(self, render_mode: str | None = None) -> gym.Env:
        return spaces.Standardized(self.recipe.build(render_mode), self.observations, self.actions)

    def learning_rewards(self, rewards: np.ndarray) -> np.ndarray:
        clip = self.config.clip_rewards
        if clip or (clip is None and self.recipe.game):
            rewards = np.sign(rewards)
        return rewards * self.config.reward_scale

    def score_range(self) -> tuple[float | None, float | None]:
        """The returns that score 0 and 1, where they are known without playing."""
        low = high = None
        # The table holds only for a game's default mode and its own rewards.
        kwargs, rewarded = self.config.kwargs, any(issubclass(w, gym.RewardWrapper) for w, _ in self.recipe.wrappers)
        if self.recipe.game and not (kwargs.get("mode") or kwargs.get("difficulty") or rewarded):
            low, high = atari.reference_scores().get(self.recipe.game, (None, None))
        config = self.config
        return low if config.low is None else config.low, high if config.high is None else config.high


@dataclass(frozen=True)
class Segment:
    """An unbroken stretch of training: on one task, or on all of them in a joint run."""

    index: int
    tasks: tuple[Task, ...]
    start: int
    steps: int


class Sequence:
    def __init__(
        self, config: SequenceConfig, seed: int, one_action_space: bool = False, timeout: float = 300.0
    ) -> None:
        self.config = config
        self.notes: list[str] = []
        """What a run should say before it trains, such as how it reads observations."""
        self.warnings: list[str] = []
        """What the trial of the envs found that may make a result misleading."""
        tasks, raw_spaces = _build_tasks(config, seed, timeout)
        self.observations = spaces.common_format(raw_spaces, {task.name: task.observations for task in tasks})
        shared = spaces.common_actions({task.name: task.actions for task in tasks}) if one_action_space else None
        tasks = [
            replace(task, observations=self.observations, actions=task.actions if shared is None else shared)
            for task in tasks
        ]
        self.tasks = [replace(task, identity=_identity(task, tasks)) for task in tasks]
        self.segments = _schedule(config, self.tasks, seed)
        self.total_steps = sum(segment.steps for segment in self.segments)


def _draw(draw: Draw, rng: np.random.Generator) -> float:
    if draw.low == draw.high:
        return draw.low
    if draw.log:
        return math.exp(rng.uniform(math.log(draw.low), math.log(draw.high)))
    return rng.uniform(draw.low, draw.high)


def _build_tasks(config: SequenceConfig, seed: int, timeout: float) -> tuple[list[Task], dict[str, gym.Space]]:
    entries = []
    for position, entry in enumerate(config.tasks):
        for number in range(entry.repeat):
            physics = {
                key: _draw(draw, stream(seed, "physics", position, number, key))
                for key, draw in entry.physics
                if draw is not None
            }
            with located(f"tasks.{position}"):
                entries.append((position, entry, make_recipe(entry, physics)))
    names = _names([(entry, recipe) for _, entry, recipe in entries])
    tasks, raw_spaces = [], {}
    trials: dict[int, tuple[gym.Space, gym.Space, str | None]] = {}
    for index, (name, (position, entry, recipe)) in enumerate(zip(names, entries, strict=True)):
        with located(f"tasks.{position}"):
            if position not in trials:
                trials[position] = _try_out(recipe, timeout)
            raw_spaces[name], actions, unsaveable = trials[position]
            observations = spaces.observation_format(raw_spaces[name], recipe.frame_stack)
            own = spaces.flat_actions(actions)
            task = Task(index, name, entry, recipe, observations, own, own, index, unsaveable)
            low, high = task.score_range()
            if low is not None and high is not None and low >= high:
                raise ConfigError(f"low ({low}) must be below high ({high})")
        tasks.append(task)
    return tasks, raw_spaces


def _names(entries: list[tuple[TaskConfig, Recipe]]) -> list[str]:
    """Tasks that would share a default name, and the copies of a repeated task, are numbered."""
    stems = [entry.name or recipe.env_id for entry, recipe in entries]
    totals, seen, names = Counter(stems), Counter[str](), []
    for stem, (entry, _) in zip(stems, entries, strict=True):
        seen[stem] += 1
        numbered = entry.repeat > 1 or (entry.name is None and totals[stem] > 1)
        names.append(f"{stem}-{seen[stem]}" if numbered else stem)
    for name, count in Counter(names).items():
        if count > 1:
            raise ConfigError(f"tasks: two tasks are named {name!r}. To return to a task, use cycles.")
    return names


def _try_out(recipe: Recipe, timeout: float) -> tuple[gym.Space, gym.Space, str | None]:
    """Build, reset, step and save the env now, so that a fault in a late task does not wait hours."""
    try:
        with closing(recipe.build()) as env, closing(Watchdog(timeout)) as watchdog, watchdog:
            spaces.observation_format(env.observation_space)
            spaces.flat_actions(env.action_space)
            observation: Any = env.reset(seed=0)[0]
            if np.shape(observation) != env.observation_space.shape:
                raise ConfigError(f"returns shape {np.shape(observation)} but declares {env.observation_space}")
            env.action_space.seed(0)
            _, _, _, _, _ = env.step(env.action_space.sample())
            unsaveable = unsaveable_part(env)
            if unsaveable is None:
                split_state(save_env(env), [])
            return env.observation_space, env.action_space, unsaveable
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"{recipe.env_id!r} does not work: {type(error).__name__}: {error}") from error


def _identity(task: Task, tasks: list[Task]) -> int:
    """An evaluation-only task borrows the named task's identity, or that of the first with the same env."""
    if not task.config.eval_only:
        return task.index
    trained = {other.name: other for other in tasks if not other.config.eval_only}
    if (name := task.config.evaluate_as) is None:
        alike = (t for t in trained.values() if (t.recipe.env_id, t.actions) == (task.recipe.env_id, task.actions))
        return next(alike, task).index
    if name not in trained:
        raise ConfigError(f"tasks: evaluate_as: {unknown('trained task', name, trained)}")
    if trained[name].actions != task.actions:
        raise ConfigError(
            f"tasks: {task.name!r} acts in {task.actions}, so it cannot be evaluated as {name!r}, "
            f"which acts in {trained[name].actions}"
        )
    return trained[name].index


def _schedule(config: SequenceConfig, tasks: list[Task], seed: int) -> list[Segment]:
    trained = [task for task in tasks if not task.config.eval_only]
    budgets = {task.index: task.config.steps or config.steps_per_task for task in trained}
    if config.joint:
        return [Segment(0, tuple(trained), 0, sum(budgets.values()) * config.cycles)]
    if len(trained) * config.cycles > MAX_SEGMENTS:
        raise ConfigError(f"cycles: tasks × cycles may be at most {MAX_SEGMENTS:,}")
    segments: list[Segment] = []
    start = 0
    for cycle in range(config.cycles):
        order = stream(seed, "order", cycle).permutation(len(trained)) if config.shuffle else range(len(trained))
        for task in (trained[position] for position in order):
            segments.append(Segment(len(segments), (task,), start, budgets[task.index]))
            start += budgets[task.index]
    return segments
