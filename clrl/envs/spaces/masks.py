"""Which actions an env says are legal."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import gymnasium as gym
import numpy as np

from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.envs.snapshots import layers
from clrl.envs.spaces.formats import ActionSpace, choice_counts
from clrl.envs.user_vectors import MASK
from clrl.envs.wrappers import SelectActions

SOMETIMES = "it gives info['action_mask'] at some steps only. Give it at every step, with all ones if all is allowed."


def given_mask(observation: Any, info: State | None) -> Any:
    if isinstance(observation, Mapping) and MASK in observation:
        return observation[MASK]
    return (info or {}).get(MASK)


def _changes_only_actions(layer: gym.Env) -> bool:
    """A wrapper with a `step` of its own can change the mask to match. A sticky action keeps its number."""
    return type(layer).step is gym.ActionWrapper.step and not isinstance(layer, gym.wrappers.StickyAction)


class MaskSource:
    """Looks in `action_masks()`, then in a Dict's `action_mask` entry, and then in `info["action_mask"]`."""

    def __init__(self, env: gym.Env) -> None:
        self.was_found = False
        self._method, self._selections = None, list[SelectActions]()
        self._renumbering: str | None = None
        for layer in layers(env):
            if isinstance(layer, gym.Env) and callable(getattr(layer, "action_masks", None)):
                self._method = layer.action_masks  # type: ignore[attr-defined]
                break
            if isinstance(layer, SelectActions):
                self._selections.insert(0, layer)
            elif _changes_only_actions(layer):
                self._renumbering = type(layer).__name__
            if not isinstance(layer, gym.Wrapper):
                break

    def check_numbering(self) -> None:
        if self.was_found and self._renumbering:
            raise ConfigError(
                f"the wrapper {self._renumbering} changes actions, so the env's action mask may not fit those that the "
                "agent chooses from. Give it a method action_masks(), or give the task without: [action_mask]."
            )

    def find(self, observation: Any, info: State, may_lack: bool) -> Any:
        mask = given_mask(observation, info) if self._method is None else self._method()
        if mask is None:
            if self.was_found and not may_lack:
                raise ConfigError(SOMETIMES)
            return None
        self.was_found = True
        for selection in self._selections:
            mask = selection.select(mask)
        return mask


def padded_mask(mask: Any, own: ActionSpace, padded: ActionSpace, is_last: bool) -> np.ndarray | None:
    """The mask by the options of `padded`, where a surplus one is illegal. None allows every action.

    A mask is one flat array, or an array for each choice. Nothing is chosen in an episode's last state.
    """
    if mask is None:
        return None
    counts = choice_counts(own)
    flat = np.concatenate([np.ravel(part) for part in mask]) if isinstance(mask, tuple | list) else np.ravel(mask)
    legal = flat == 1
    if len(flat) != sum(counts) or not (legal | (flat == 0)).all():
        raise ConfigError(
            f"its action mask is {flat!s:.80}, and {own} needs {sum(counts)} entries: 1 for a legal action and 0 for "
            "another. To ignore the mask, give the task without: [action_mask]."
        )
    parts = np.split(legal, np.cumsum(counts)[:-1]) if len(counts) > 1 else [legal]
    if not all(part.any() for part in parts):
        if is_last:
            return None
        raise ConfigError("its action mask allows no action, though the episode goes on")
    if own is padded or counts == choice_counts(padded):
        return legal
    sized = zip_longest(parts, choice_counts(padded), fillvalue=[True])
    return np.concatenate([np.pad(part, (0, count - len(part))) for part, count in sized])  # type: ignore[operator]
