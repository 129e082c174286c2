"""A whole sequence as one ordinary gymnasium env."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from clrl.common.errors import ConfigError, located
from clrl.common.presets import expand
from clrl.common.seeding import draw_seed
from clrl.common.state import State
from clrl.tasks.config import SequenceConfig
from clrl.tasks.sequence import Sequence


class SequenceEnv(gym.Env):
    """Plays each task for its budget, with padded spaces and raw rewards.

    A boundary truncates the episode, and the next reset starts the next task. The last task goes on for
    as long as it is played. A reset with a seed starts the whole sequence again.
    """

    def __init__(self, sequence: str | Path | Mapping[str, Any], seed: int = 0, render_mode: str | None = None) -> None:
        with located("sequence"):
            config = SequenceConfig.parse(expand("envs", sequence).data)
            if config.joint:
                raise ConfigError("joint: one env cannot play all tasks at once")
            if any(visit.until is not None or visit.agent for visit in config.order):
                raise ConfigError("order: an env has no agent and no score, so it takes neither until nor agent")
            self._sequence = Sequence(config, seed, one_action_space=True)
        self._segment = self._sequence.segments[0]
        self._steps = 0
        self._env = self._segment.tasks[0].make_env(render_mode)
        self.metadata = dict(self._env.metadata)
        self.render_mode = render_mode
        self.observation_space, self.action_space = self._env.observation_space, self._env.action_space

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[np.ndarray, State]:
        super().reset(seed=seed)
        segment = self._segment
        if seed is not None:
            segment, self._steps = self._sequence.segments[0], 0
        elif self._at_boundary():
            segment, self._steps = self._sequence.segments[segment.index + 1], 0
        if segment is not self._segment:
            self._env.close()
            self._segment, self._env = segment, segment.tasks[0].make_env(self.render_mode)
        self._move_ramps()
        env_seed = draw_seed(self.np_random) if self._steps == 0 else None
        observation, info = self._env.reset(seed=env_seed, options=options)
        return observation, info | self._info()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, State]:
        self._move_ramps()
        observation, reward, terminated, truncated, info = self._env.step(action)
        self._steps += 1
        truncated = bool(truncated) or self._at_boundary()
        return observation, float(reward), bool(terminated), truncated, info | self._info()

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def _move_ramps(self) -> None:
        if self._segment.tasks[0].recipe.ramps:
            self._env.get_wrapper_attr("move_to")(min(1.0, self._steps / self._segment.steps))

    def _at_boundary(self) -> bool:
        return self._steps >= self._segment.steps and self._segment is not self._sequence.segments[-1]

    def _info(self) -> State:
        task = self._segment.tasks[0]
        return {"task": task.name, "task_index": task.index, "segment": self._segment.index}
