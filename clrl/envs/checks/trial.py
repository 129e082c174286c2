"""A short trial of each env before training, so that a fault in a late task does not wait hours."""

from contextlib import closing, suppress
from dataclasses import dataclass

import gymnasium as gym

from clrl.common.errors import ConfigError, located
from clrl.common.state import split_state
from clrl.envs.checks.copies import Copies, compare_copies
from clrl.envs.checks.effects import check_effects
from clrl.envs.checks.faults import old_api_in
from clrl.envs.checks.player import STEPS, RandomPlayer
from clrl.envs.checks.watchdog import Watchdog
from clrl.envs.errors import FAILURES, with_place
from clrl.envs.global_rngs import Generators
from clrl.envs.recipes import Recipe
from clrl.envs.snapshots import layers, save_env, unsaveable_part
from clrl.envs.spaces.formats import ActionSpace, flat_actions
from clrl.envs.spaces.observations import ObservationReader, entry_name
from clrl.envs.suites.atari import AtariGame
from clrl.envs.user_vectors import OneCopy
from clrl.envs.wrappers import refuse_falsifying

_STEPS_FOR_AN_EPISODE = 2000
_RESETS = 20
_LEAVE_EPISODES_ALONE = (gym.ObservationWrapper, gym.ActionWrapper, gym.RewardWrapper, gym.wrappers.TimeLimit)


@dataclass(frozen=True)
class Trial(Copies):
    """What was found by building an env and playing it."""

    reader: ObservationReader
    env_actions: gym.Space
    actions: ActionSpace
    """As the agent would see them if this were its only task."""
    has_mask: bool
    unsaveable: str | None
    """The class that stops this env's state from being saved, if any."""
    draws_globally: bool
    has_episodes: bool
    """Only looked into where the task's measure depends on it."""
    unbatched: str | None
    """Why a user's vector env has to be built once for each copy, if so."""
    extreme_input: float | None
    """The size of its observations, if they are in units that a network cannot learn from."""
    typical_reward: float | None

    @property
    def rescales_actions(self) -> bool:
        return self.actions != flat_actions(self.env_actions)

    def holds_for(self, recipe: Recipe) -> bool:
        """Whether another draw of the task's parameters leaves the env's spaces as they were."""
        if not recipe.parameters:
            return True
        with suppress(*FAILURES), closing(recipe.build()) as env:
            return (env.observation_space, env.action_space) == (self.reader.space, self.env_actions)
        return False


def try_out(recipe: Recipe, measure: str, timeout: float) -> Trial:
    with closing(Watchdog(timeout)) as watchdog:
        try:
            return _trial(recipe, measure, watchdog)
        except ConfigError:
            raise
        except FAILURES as error:
            cause = None
            if not isinstance(error, TimeoutError):
                # Under a wrapper, an env of the old gym fails with an error that names only the wrapper.
                with suppress(*FAILURES), watchdog, Generators(0), closing(recipe.build_bare()) as env:
                    cause = old_api_in(env)
            raise ConfigError(f"{recipe.env_id!r} does not work: {cause or with_place(error)}") from error


def _trial(recipe: Recipe, measure: str, watchdog: Watchdog) -> Trial:
    config = recipe.config
    with RandomPlayer(recipe, watchdog) as first, located(f"{recipe.env_id!r} does not work"):
        alone = list(first.restart().play(STEPS).trace)
        if (unsaveable := unsaveable_part(first.raw)) is None:
            split_state(save_env(first.raw), [])
        has_episodes = _look_for_the_measure(recipe, measure, first)
        draws_globally = first.drew_globally()
        divisors = first.checked.image_divisors() if config.wants("image_detection") else {}
        if config.wants("checks"):
            for layer in layers(first.raw):
                refuse_falsifying(type(layer))
            _check_unread_entries(first)
            if first.env.masks is not None:
                first.env.masks.check_numbering()
            if isinstance(game := first.raw.unwrapped, AtariGame):
                _check_game_wrappers(recipe, game, first)
            else:
                first.checked.check_images(divisors)
    copies = Copies() if first.is_trusted else compare_copies(recipe, alone, watchdog)
    if config.wants("checks"):
        check_effects(recipe, first, watchdog)
    is_unfamiliar = config.wants("checks") and (recipe.dataset_name or not first.is_trusted)
    return Trial(
        reader=ObservationReader(first.raw.observation_space, config, recipe.frame_stack, first.has_mask, divisors),
        env_actions=first.env_actions,
        actions=first.actions,
        has_mask=first.has_mask,
        unsaveable=unsaveable,
        draws_globally=draws_globally,
        has_episodes=has_episodes,
        unbatched=_try_a_batch(recipe, first.raw.unwrapped, watchdog),
        extreme_input=first.checked.extreme_input() if is_unfamiliar else None,
        typical_reward=first.checked.typical_reward() if is_unfamiliar else None,
        **vars(copies),
    )


def _look_for_the_measure(recipe: Recipe, measure: str, player: RandomPlayer) -> bool:
    """Whether the env has episodes. Refuses one that has no success to be measured by."""
    if measure == "return" or (measure == "training_reward" and (recipe.time_limit or recipe.game)):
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


def _check_unread_entries(player: RandomPlayer) -> None:
    """One that varies may say what is to be done, as a mission does."""
    for seed in range(1, _RESETS) if player.checked.unread else ():
        player.restart(seed)
    for path, values in player.checked.unread.items():
        if len(values) > 1:
            raise ConfigError(
                f"a network cannot read {entry_name(path)}, which varies ({', '.join(sorted(values)[:2]):.120}), so "
                "the agent would not see all that it may need. Turn it into numbers in a wrapper, such as "
                "minigrid.wrappers:FlatObsWrapper for a mission, or drop it with the wrapper FilterObservation."
            )


def _check_game_wrappers(recipe: Recipe, game: AtariGame, player: RandomPlayer) -> None:
    """Refuses wrappers that do once more what a game does by itself, or that cut a game short."""
    if not recipe.wrappers:
        return
    episodes, start = player.restart().episodes, game.ale.getFrameNumber()
    player.play(1)
    frames = game.ale.getFrameNumber() - start if player.episodes == episodes else 0
    if frames > 4 and "frameskip" not in recipe.config.kwargs:
        raise ConfigError(
            f"wrappers: a game skips frames by itself, and with these a step lasts {frames}. Remove the wrapper that "
            "skips, or set kwargs.frameskip to 1."
        )
    if len(player.raw.observation_space.shape or ()) > 3:
        raise ConfigError("wrappers: a game already stacks four frames, so remove the wrapper that stacks them again")
    sticks = game.options.repeat_action_probability and "repeat_action_probability" not in recipe.config.kwargs
    if sticks and any("Sticky" in kind.__name__ for kind in recipe.wrappers):
        raise ConfigError("wrappers: a game's actions are already sticky. Set kwargs.repeat_action_probability.")
    if not all(issubclass(kind, _LEAVE_EPISODES_ALONE) for kind in recipe.wrappers):
        lives = game.ale.lives()
        for _ in range(_STEPS_FOR_AN_EPISODE if lives else 0):
            if player.play(1).episodes > episodes or game.ale.lives() < lives:
                break


def _try_a_batch(recipe: Recipe, copy: gym.Env, watchdog: Watchdog) -> str | None:
    """Why a vector env cannot be stepped as one batch, if it cannot."""
    if not isinstance(copy, OneCopy):
        return None
    config, rows = recipe.config, copy.rows
    if config.wrappers:
        return "wrappers act on single envs"
    if not (rows.resets_singly or rows.resets_at_once):
        return "under AutoresetMode.NEXT_STEP an env spends a step on its reset, unlike under SAME_STEP or DISABLED"
    has_own_limit = getattr(recipe.source, "max_episode_steps", None)
    if not rows.resets_singly and (config.reset_options or (config.max_episode_steps and not has_own_limit)):
        return "reset_options and max_episode_steps need AutoresetMode.DISABLED"

    def draws_in_building(size: int) -> tuple[int, int]:
        with watchdog, Generators(0), closing(recipe.build_vector(size, generators := Generators(recipe.seed))) as envs:
            envs.reset(seed=0)
        return generators.fingerprint(), len(generators.entropies)

    # Another kind of vector env would be slow in single copies, and may draw only its first states.
    if draws_in_building(2) != draws_in_building(1) and isinstance(copy.env.unwrapped, gym.vector.SyncVectorEnv):
        return "each env of a batch would draw a layout of its own when it is built"
    return None
