"""A short trial of each env before training, so that a fault in a late task does not wait hours."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from clrl.common.errors import ConfigError, located
from clrl.common.state import split_state
from clrl.envs.checks.faults import Checked, check_api, episode_findings, with_place
from clrl.envs.checks.watchdog import Watchdog
from clrl.envs.global_rngs import Generators
from clrl.envs.recipes import Recipe
from clrl.envs.snapshots import save_env, unsaveable_part
from clrl.envs.spaces.formats import ActionSpace, flat_actions, random_action
from clrl.envs.spaces.observations import Reading
from clrl.envs.spaces.standardized import Isolated
from clrl.tasks.config import TaskConfig

_STEPS = 16
_STEPS_FOR_AN_EFFECT = 100
_STEPS_FOR_AN_EPISODE = 2000
# Copies of these packages' envs are known to be repeatable and independent.
_TRUSTED = ("gymnasium.", "clrl.", "minatar.", "minigrid.", "metaworld.")


@dataclass(frozen=True)
class Trial:
    reading: Reading
    actions: ActionSpace
    unsaveable: str | None = None
    """The class that stops this env's state from being saved, if any."""
    draws_globally: bool = False
    single_copy: str | None = None
    """Why only one copy of the env can be open at a time, if so."""
    has_episodes: bool = True
    """Only looked into where the task's measure depends on it."""
    warnings: tuple[str, ...] = ()
    remembers_episodes: bool = False
    """Whether an episode depends on how many came before it, whatever its seed."""


class _Player:
    """Plays one copy of an env with random actions. Players with the same seed choose the same ones."""

    def __init__(self, recipe: Recipe, config: TaskConfig, watchdog: Watchdog, seed: int = 0) -> None:
        self._watchdog, self._seed, self._rng = watchdog, seed, np.random.default_rng(seed)
        self._generators = generators = Generators(seed)
        self._untouched = generators.fingerprint()
        with watchdog, generators:
            self.raw = recipe.build()
        self._drew_at_first = generators.fingerprint() != self._untouched
        try:
            self.reading = Reading(self.raw.observation_space, config.observations, config.view, recipe.frame_stack)
            self.actions = flat_actions(self.raw.action_space)
        except Exception:
            self.close()
            raise
        self.checked = Checked(self.raw, self.reading)
        self._env = Isolated(generators, self.checked, self.reading, None, self.reading.packed, self.actions)
        self.trace: list[np.ndarray] = []
        self.findings: list[str] = []
        self.episodes = 0
        self.reported_success = False

    def play(self, steps: int) -> None:
        for _ in range(steps):
            with self._watchdog:
                self._step()

    def _step(self) -> None:
        if not self.trace:
            self.trace.append(self._env.reset(seed=self._seed)[0].flatten())
        action = np.asarray(random_action(self.actions, self.actions, self._rng), self.actions.dtype)[()]
        observation, reward, terminated, truncated, info = self._env.step(action)
        if len(self.trace) <= _STEPS_FOR_AN_EFFECT:
            self.trace.append(np.append(observation, [float(reward), bool(terminated), bool(truncated)]))
        self.reported_success |= any((info or {}).get(key) is not None for key in ("success", "is_success"))
        self.findings += episode_findings(self.raw.unwrapped, terminated)
        if terminated or truncated:
            self.episodes += 1
            self._env.reset()

    def drew_globally(self) -> bool:
        return self._drew_at_first or self._generators.fingerprint() != self._untouched

    def saw_the_same_as(self, other: "_Player") -> bool:
        pairs = zip(self.trace, other.trace, strict=False)
        return all(np.allclose(ours, theirs, rtol=1e-6, atol=1e-9) for ours, theirs in pairs)

    def close(self) -> None:
        self.raw.close()


def try_out(recipe: Recipe, config: TaskConfig, timeout: float, elsewhere: Mapping[str, float]) -> Trial:
    """`elsewhere` has the values that another task of the same env gives its parameters."""
    with closing(Watchdog(timeout)) as watchdog:
        try:
            return _Examiner(recipe, config, watchdog, elsewhere).trial()
        except ConfigError:
            raise
        except Exception as error:
            with located(f"{recipe.env_id!r} does not work"):
                if not isinstance(error, TimeoutError):
                    with watchdog:
                        _look_for_the_old_api(recipe)
            raise ConfigError(f"{recipe.env_id!r} does not work: {with_place(error)}") from error


def _look_for_the_old_api(recipe: Recipe) -> None:
    """Under a wrapper, such an env fails with an error that names only the wrapper."""
    refusal = None
    with suppress(Exception), Generators(0), closing(recipe.build_bare()) as env:
        try:
            check_api(env, env.action_space.sample())
        except ConfigError as error:
            refusal = error
    if refusal is not None:
        raise refusal


class _Examiner:
    def __init__(self, recipe: Recipe, config: TaskConfig, watchdog: Watchdog, elsewhere: Mapping[str, float]) -> None:
        self._recipe, self._config, self._watchdog, self._elsewhere = recipe, config, watchdog, elsewhere

    def _open(self, recipe: Recipe | None = None, seed: int = 0) -> closing[_Player]:
        return closing(_Player(recipe or self._recipe, self._config, self._watchdog, seed))

    def _played(self, recipe: Recipe, steps: int) -> _Player:
        with self._open(recipe) as player:
            player.play(steps)
        return player

    def trial(self) -> Trial:
        with self._open() as first, located(f"{self._recipe.env_id!r} does not work"):
            first.play(_STEPS)
            if (unsaveable := unsaveable_part(first.raw)) is None:
                split_state(save_env(first.raw), [])
            has_episodes = self._look_for_the_measure(first)
        warnings = [*dict.fromkeys(first.findings), *first.checked.score_warnings(), *self._idle_values()]
        single_copy = None
        if not all(type(layer).__module__.startswith(_TRUSTED) for layer in _layers(first.raw)):
            single_copy = self._try_two_copies(first, warnings)
        return Trial(
            first.reading, first.actions, unsaveable, first.drew_globally(), single_copy, has_episodes, tuple(warnings)
        )

    def _look_for_the_measure(self, player: _Player) -> bool:
        """Whether the env has episodes. Refuses one that has no success to be measured by."""
        measure, limited = self._config.measure, bool(self._recipe.time_limit or self._recipe.game)
        if measure == "return" or (measure == "training_reward" and limited):
            return True
        for _ in range(_STEPS_FOR_AN_EPISODE):
            if player.episodes or (measure == "success" and player.reported_success):
                break
            player.play(1)
        if measure == "success" and player.episodes and not player.reported_success:
            raise ConfigError(
                "measure: success needs info['success'] or info['is_success'], and a whole episode gave neither. "
                "A failed episode must report it too, as False."
            )
        return player.episodes > 0

    def _try_two_copies(self, alone: _Player, warnings: list[str]) -> str | None:
        """Why a second copy cannot be open beside the first, if it cannot."""
        reason: str | None
        with self._open() as beside:
            try:
                with self._open(seed=1) as other:
                    for _ in range(_STEPS):
                        beside.play(1)
                        other.play(1)
            except Exception as error:
                reason = f"a second copy of the env fails with {with_place(error)}"
            else:
                reason = None if beside.saw_the_same_as(alone) else "copies of the env change each other's state"
        if reason is None:
            return None
        # A fault that a lone copy has too is the env's own, and refuses it.
        with self._open(seed=1) as other:
            other.play(_STEPS)
        if reason.startswith("a second") or self._played(self._recipe, _STEPS).saw_the_same_as(alone):
            return reason
        warnings.append(
            "the same seed and actions gave two different episodes, so this run cannot be repeated exactly. Call "
            "super().reset(seed=seed) in the env's reset, and draw from self.np_random."
        )
        return None

    def _idle_values(self) -> Iterator[str]:
        """Tasks that differ only in a value without effect are one task, and show no forgetting."""
        recipe = self._recipe
        for section, values in (("physics", dict(self._config.physics)), ("parameters", self._config.parameters)):
            for name, value in values.items():
                if value is None:
                    continue
                ends = first, last = value.ends
                if first == last:
                    # A user's env may refuse any value but those that the user gave.
                    ends = (first / 4, first * 4) if section == "physics" else (self._elsewhere.get(name, first), first)
                if section == "parameters" and ends[0] == ends[1]:
                    continue
                one, other = (self._played(_holding(recipe, section, name, end), _STEPS_FOR_AN_EFFECT) for end in ends)
                if one.saw_the_same_as(other):
                    yield (
                        f"{section}.{name} seems to have no effect: at {ends[0]:g} and at {ends[1]:g}, "
                        f"{_STEPS_FOR_AN_EFFECT} random steps gave the same observations and rewards. Tasks that "
                        "differ only in it are the same task."
                    )


def _holding(recipe: Recipe, section: str, name: str, value: float) -> Recipe:
    """The recipe with one value held constant."""
    changes: dict[str, Any] = {section: getattr(recipe, section) | {name: value}}
    for field in ("physics_ramps", "parameter_ramps"):
        changes[field] = {key: ramp for key, ramp in getattr(recipe, field).items() if key != name}
    return replace(recipe, **changes)


def _layers(env: gym.Env) -> Iterator[gym.Env]:
    yield env
    if isinstance(env, gym.Wrapper):
        yield from _layers(env.env)
