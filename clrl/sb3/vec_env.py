"""A whole sequence as one of stable-baselines3's vector envs."""

import secrets
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium.spaces import Box
from pydantic import Field
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from clrl.common.errors import ConfigError, located
from clrl.common.presets import expand
from clrl.common.settings import Count, Positive, Settings
from clrl.data.experience import Experience
from clrl.envs.vector.vector_env import EnvPool, RolloutMetrics, VectorEnv, training_envs
from clrl.tasks.config import SequenceConfig
from clrl.tasks.schedule import Schedule
from clrl.tasks.sequence import Segment, Sequence, Task


class VecEnvSettings(Settings):
    n_envs: Annotated[Count, Field(le=4096)]
    task_identity: Literal["input", "none"]
    identity_scale: Positive
    env_workers: Annotated[Count, Field(le=1024)]


class SequenceVecEnv(VecEnv):
    """Plays each task for its budget, with padded spaces and the sequence's rewards for learning.

    A boundary truncates every episode. The last task goes on for as long as it is played, and `reset` starts the
    whole sequence again. The seed comes from the model, which calls `seed`.
    """

    def __init__(
        self,
        sequence: str | Path | Mapping[str, Any],
        n_envs: int = 1,
        *,
        task_identity: Literal["input", "none"] = "none",
        identity_scale: float = 1.0,
        env_workers: int = 1,
    ) -> None:
        if str(task_identity) == "head":
            raise ConfigError("task_identity: a stable-baselines3 policy has one head, so choose 'input' or 'none'")
        with located("sequence"):
            config = SequenceConfig.parse(expand("envs", sequence).data)
        settings = VecEnvSettings.parse(
            {
                "n_envs": n_envs,
                "task_identity": task_identity,
                "identity_scale": identity_scale,
                "env_workers": env_workers,
            }
        )
        self.settings = settings.model_copy(update={"task_identity": "none"}) if config.hide_identity else settings
        self.is_seeded = False
        # Unseeded runs must differ from each other, as they do in any other env.
        self._next_seed = secrets.randbelow(2**31)
        with located("sequence"):
            self._resolve(config)
        self._check_sequence()
        self.sequence.check_copies(self.settings.n_envs, self.settings.env_workers)
        self.segment = self.sequence.segments[0]
        self.steps = 0
        self.played: list[Experience] = []
        """The latest step of each task in play, with the observations as the task gave them."""
        self.plays: list[RolloutMetrics] = []
        """The raw rewards of the latest step, and the episodes that it finished."""
        self._batches: list[VectorEnv] = []
        self._started = time.time()
        super().__init__(self.settings.n_envs, self._observation_space(), self.sequence.tasks[0].actions)
        self.pool = EnvPool(self.settings.env_workers)

    def _resolve(self, config: SequenceConfig) -> None:
        self.sequence = Sequence(config, self._next_seed, one_action_space=True)
        self.schedule = Schedule(self.sequence, tells_identity=self.settings.task_identity != "none")
        self.run_seed = self._next_seed

    @property
    def total_steps(self) -> int:
        """The sequence's budget, which is what `learn` must be given."""
        return self.sequence.total_steps

    def _check_sequence(self) -> None:
        n_envs = self.settings.n_envs
        if self.sequence.observations.mask:
            raise ConfigError(
                "sequence: stable-baselines3's agents would ignore its action masks. Use clrl.train, or let them "
                "play any action by giving the tasks without: [action_mask]."
            )
        for segment in self.sequence.segments:
            if segment.until is not None or segment.agent:
                raise ConfigError("sequence.order: only clrl's own agents follow until and agent. Use clrl.train.")
            if n_envs % len(segment.tasks):
                raise ConfigError(f"n_envs: {n_envs} envs cannot be shared evenly by {len(segment.tasks)} joint tasks")
            if segment.steps % n_envs:
                raise ConfigError(
                    f"n_envs: stable-baselines3 steps all its envs at once, and {n_envs} does not divide the "
                    f"{segment.steps:,} steps of {segment.tasks[0].name!r}. Change n_envs or the budget."
                )

    def _observation_space(self) -> Box:
        layout = self.sequence.observations
        if self.settings.task_identity == "none":
            return layout.space()
        if layout.is_image:
            raise ConfigError("task_identity: a one-hot input can only be appended to vectors, not to images")
        return Box(-np.inf, np.inf, (layout.shape[0] + len(self.sequence.tasks),), np.float32)

    def seed(self, seed: int | None = None) -> list[int | None]:
        """From the next reset on, the seed decides the episodes, the drawn physics and a shuffled order."""
        self.is_seeded = seed is not None
        self._next_seed = secrets.randbelow(2**31) if seed is None else int(seed)
        return [self._next_seed] * self.num_envs

    def reset(self) -> np.ndarray:
        if self._next_seed != self.run_seed:
            self._resolve(self.sequence.config)
        self.steps = 0
        self._open(self.sequence.segments[0])
        return self._observations()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = np.array(actions).reshape(self.num_envs, *(self.action_space.shape or ()))

    def step_wait(self) -> VecEnvStepReturn:
        if not self._batches:
            raise RuntimeError("reset the env before stepping it")
        self.steps += self.num_envs
        segment, segments = self.segment, self.sequence.segments
        at_boundary = self.steps == segment.start + segment.steps
        infos: list[dict[str, Any]] = []
        self.plays = []
        self.played = [
            self._step(batch, actions, at_boundary, infos)
            for batch, actions in zip(self._batches, np.split(self._actions, len(self._batches)), strict=True)
        ]
        if at_boundary:
            self._open(segments[min(segment.index + 1, len(segments) - 1)])
        rewards = np.concatenate([experience.rewards for experience in self.played])
        dones = np.concatenate([experience.ended for experience in self.played])
        return self._observations(), rewards, dones, infos

    def _step(
        self, batch: VectorEnv, actions: np.ndarray, at_boundary: bool, infos: list[dict[str, Any]]
    ) -> Experience:
        """Step one task's envs, and append an info for each."""
        task, buffers = batch.task, batch.buffers
        before = buffers.observations.copy()
        over = batch.step(actions)
        reached, terminated = buffers.observations.copy(), buffers.terminated | buffers.life_lost
        reached[over] = buffers.final_observations[over]
        ended = terminated | buffers.truncated | at_boundary
        own: list[dict[str, Any]] = [
            {"task": task.name, "task_index": task.index, "segment": self.segment.index} for _ in range(batch.size)
        ]
        for row in ended.nonzero()[0]:
            own[row]["terminal_observation"] = self._shown(reached[row, None], task)[0]
            own[row]["TimeLimit.truncated"] = not terminated[row]
        # As a Monitor reports them, and raw. An episode that the boundary cut short has no return.
        self.plays.append(batch.take_metrics())
        for total, length, success, row in self.plays[-1].episodes:
            own[row]["episode"] = {"r": total, "l": length, "t": round(time.time() - self._started, 6)}
            if success is not None:
                own[row]["is_success"] = bool(success)
        infos += own
        rewards = task.learning_rewards(buffers.rewards).astype(np.float32)
        number = self.schedule.task_number(task, self.segment)
        return Experience(number, batch.size, before, actions, rewards, reached, terminated, ended, source=task.index)

    def _open(self, segment: Segment) -> None:
        self._close_batches()
        self.segment = segment
        self._batches += training_envs(segment, self.num_envs, self.pool, self.run_seed, self.steps)

    def _observations(self) -> np.ndarray:
        return np.concatenate([self._shown(batch.buffers.observations, batch.task) for batch in self._batches])

    def _shown(self, observations: np.ndarray, task: Task) -> np.ndarray:
        if self.settings.task_identity == "none":
            return observations
        identity = np.zeros((len(observations), len(self.sequence.tasks)), np.float32)
        identity[:, task.identity] = self.settings.identity_scale
        return np.concatenate((observations, identity), 1)

    def _close_batches(self) -> None:
        while self._batches:
            self._batches.pop().close()

    def close(self) -> None:
        with self.pool:
            self._close_batches()

    def _chosen(self, indices: VecEnvIndices) -> Iterable[int]:
        return range(self.num_envs) if indices is None else [indices] if isinstance(indices, int) else indices

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name != "render_mode":
            raise AttributeError(f"a sequence's envs change with the task, so {attr_name!r} cannot be read")
        return [None for _ in self._chosen(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"a sequence's envs change with the task, so {attr_name!r} cannot be set")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        raise AttributeError(f"a sequence's envs change with the task, so {method_name!r} cannot be called")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        # stable-baselines3 asks for a Monitor to learn whether infos hold the true episode returns, as these do.
        return [wrapper_class.__name__ == "Monitor" for _ in self._chosen(indices)]
