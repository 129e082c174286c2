"""One copy of an env under random actions, with everything that it returns checked."""

from typing import Self

import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import ClipAction

from clrl.envs.checks.faults import Checked, check_episode
from clrl.envs.checks.watchdog import Watchdog
from clrl.envs.global_rngs import Generators
from clrl.envs.recipes import Recipe
from clrl.envs.snapshots import innermost, layers
from clrl.envs.spaces import formats
from clrl.envs.spaces.observations import ObservationReader
from clrl.envs.spaces.standardized import ActionDecoder, ObservationEncoder, Standardized

STEPS = 16
"""What a copy plays in an ordinary trial."""
_TRUSTED = ("gymnasium.envs.", "gymnasium.wrappers.", "clrl.", "minatar.", "minigrid.", "metaworld.")


class RandomPlayer:
    """After each `restart`, all players choose the same actions."""

    def __init__(self, recipe: Recipe, watchdog: Watchdog) -> None:
        self._config, self._watchdog, self._generators = recipe.config, watchdog, Generators(recipe.seed)
        with watchdog:
            self.raw = recipe.build(generators=self._generators)
        self._drew_at_first = self._generators.fingerprint() != Generators(recipe.seed).fingerprint()
        try:
            self._standardize(recipe)
        except Exception:
            self.raw.close()
            raise
        self.trace: list[np.ndarray] = []
        """A row for each step since the latest `restart`."""
        self.episodes = 0
        self.reported_success = False

    def _standardize(self, recipe: Recipe) -> None:
        config, self.env_actions = recipe.config, self.raw.action_space
        for layer in layers(self.raw) if config.wants("action_scaling") else ():
            # It declares no bounds, though those within it still decide what an action does.
            clips = isinstance(layer, ClipAction) and layer.action_space is self.env_actions
            if clips and formats.needs_scaling(formats.flat_actions(layer.env.action_space)):
                self.env_actions = layer.env.action_space
        actions = formats.flat_actions(self.env_actions)
        if config.wants("action_scaling") and formats.needs_scaling(actions):
            actions = formats.unit_actions(actions)
        self.actions = actions
        masks = config.wants("action_mask") and not isinstance(actions, Box)
        unviewed = config.model_copy(update={"view": None})
        reader = ObservationReader(self.raw.observation_space, unviewed, recipe.frame_stack, masks, {})
        self.checked = Checked(self.raw, reader)
        self._format = formats.with_mask(reader.format, masks * formats.action_size(actions))
        encoder = ObservationEncoder(reader, None, self._format)
        decoder = ActionDecoder(self.env_actions, actions, actions)
        self.env = Standardized(self.checked, encoder, decoder, masks, config.reset_options, self._generators, True)

    def restart(self, seed: int | None = 0) -> Self:
        self._rng = np.random.default_rng(0)
        with self._watchdog:
            self._observation = self.env.reset(seed=seed)[0]
        self.trace = [_row(self._observation)]
        return self

    def play(self, steps: int) -> Self:
        for _ in range(steps):
            with self._watchdog:
                self._step()
        return self

    def _step(self) -> None:
        chosen = formats.random_action(self.actions, self.actions, self._rng, self._format.legal(self._observation))
        self._observation, reward, over, cut, info = self.env.step(np.asarray(chosen, self.actions.dtype)[()])
        self.trace.append(_row(np.append(self._observation, [float(reward), bool(over), bool(cut)])))
        self.reported_success |= any((info or {}).get(key) is not None for key in ("success", "is_success"))
        if self._config.wants("checks"):
            check_episode(innermost(self.raw), over)
        if over or cut:
            self.episodes += 1
            self._observation = self.env.reset()[0]
            self.trace.append(_row(self._observation))

    @property
    def has_mask(self) -> bool:
        return self.env.masks is not None and self.env.masks.was_found

    @property
    def is_trusted(self) -> bool:
        """Whether it is made of packages whose copies are known to be repeatable and independent."""
        return all(type(layer).__module__.startswith(_TRUSTED) for layer in layers(self.raw))

    def drew_globally(self) -> bool:
        """For a player that has had only the seed 0."""
        return self._drew_at_first or self._generators.fingerprint() != Generators(0).fingerprint()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._watchdog:
            self.raw.close()


def _row(values: np.ndarray) -> np.ndarray:
    """A long one is kept as a sample and its sum, so that thousands of images fit in memory."""
    flat = values.ravel().astype(np.float64)
    return np.append(flat[:: 1 + len(flat) // 1000], flat.sum())


def are_alike(one: list[np.ndarray], other: list[np.ndarray]) -> bool:
    """Whether two traces agree as far as both go."""
    pairs = zip(one, other, strict=False)
    return all(a.shape == b.shape and np.allclose(a, b, rtol=1e-6, atol=1e-9) for a, b in pairs)
