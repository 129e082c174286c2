"""Whether copies of an env are one and the same task, and stay out of each other's way."""

from dataclasses import dataclass

import numpy as np

from clrl.common.errors import ConfigError
from clrl.envs.checks.player import STEPS, RandomPlayer, are_alike
from clrl.envs.checks.watchdog import Watchdog
from clrl.envs.errors import FAILURES, with_place
from clrl.envs.recipes import Recipe

# An env that draws one bit without a seed plays alike this often by chance once in thousands of trials.
_REPEATS = 12
_OTHER_SEEDS = range(1, 5)


@dataclass(frozen=True, kw_only=True)
class Copies:
    single_copy: str | None = None
    """Why only one copy of the env can be open at a time, if so."""
    remembers_episodes: bool = False
    """Whether an episode may depend on how many came before it, whatever its seed."""
    is_repeatable: bool = True


def compare_copies(recipe: Recipe, alone: list[np.ndarray], watchdog: Watchdog) -> Copies:
    """`alone` is the trace of a new copy from the seed 0, with no other open."""

    def episodes(*seeds: int | None) -> list[list[np.ndarray]]:
        """The openings that a new copy plays, one after another."""
        with RandomPlayer(recipe, watchdog) as player:
            return [player.restart(seed).play(STEPS // min(len(seeds), 2)).trace for seed in seeds]

    def others_play_alike(seeds: list[int]) -> bool:
        return all(are_alike(episodes(seed)[0], alone) for seed in seeds)

    def keeps_its_first_draw(seed: int) -> bool:
        after_it, after_zero = episodes(seed, *[0] * _REPEATS)[1:], episodes(0, seed, *[0] * _REPEATS)[2:]
        return not any(are_alike(each, alone) for each in after_it) and all(
            are_alike(each, alone) for each in after_zero
        )

    single_copy, beside = _play_two(recipe, watchdog)
    if single_copy:
        # A fault that a lone copy has too is the env's own, and refuses it.
        episodes(1)
    first, again = episodes(0, 0)
    repeats, may_remember = are_alike(again, alone), recipe.config.wants("successive_episodes")
    if not (are_alike(first, alone) and are_alike(beside, alone)):
        if others_play_alike([0] * _REPEATS):
            single_copy = "copies of the env change each other's state"
        else:
            first, *later = episodes(*[0] * _REPEATS)
            if recipe.config.wants("checks") and all(are_alike(first, each) for each in later):
                raise ConfigError(
                    "copies of the env differ once they are built, so training and evaluation would meet different "
                    "tasks. Give its constructor the layout or a seed through kwargs, or let it draw from NumPy."
                )
            return Copies(single_copy=single_copy, remembers_episodes=may_remember, is_repeatable=False)
    for seed in _OTHER_SEEDS if recipe.config.wants("checks") and repeats else ():
        if not are_alike(episodes(seed, 0)[-1], alone) and keeps_its_first_draw(seed):
            raise ConfigError(
                "a copy of the env keeps what it draws at its first reset, so training and evaluation would meet "
                "different tasks. Draw it in the constructor, or anew whenever reset is given a seed."
            )
    moves_on = not are_alike(episodes(0, None)[1], alone) and others_play_alike(list(range(1, _REPEATS)))
    return Copies(single_copy=single_copy, remembers_episodes=may_remember and (moves_on or not repeats))


def _play_two(recipe: Recipe, watchdog: Watchdog) -> tuple[str | None, list[np.ndarray]]:
    """Why a second copy cannot be open, if it cannot, and the trace of the first beside it."""
    with RandomPlayer(recipe, watchdog) as beside:
        try:
            with RandomPlayer(recipe, watchdog) as other:
                beside.restart(0).play(1)
                other.restart(1)
                for _ in range(STEPS - 1):
                    other.play(1)
                    beside.play(1)
        except FAILURES as error:
            return f"a second copy of the env fails with {with_place(error)}", []
    return None, beside.trace
