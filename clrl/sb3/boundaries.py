"""What happens to a stable-baselines3 model's schedules, optimizers and replay buffer when the task changes."""

from typing import Any, Literal

from stable_baselines3 import DQN, SAC
from stable_baselines3.common.buffers import ReplayBuffer

from clrl.common.settings import Settings
from clrl.tasks.schedule import Clock


class PPOBoundary(Settings):
    optimizer: Literal["keep", "reset"] = "keep"
    learning_rate: Clock = "restart"
    """PPO's clip range follows the same clock."""
    normalizers: Literal["per_task", "shared"] = "per_task"
    """Whether an old task is evaluated and rehearsed under VecNormalize's statistics of its own last visit."""


class SACBoundary(PPOBoundary):
    replay_buffer: Literal["clear", "keep", "per_task"] = "clear"


class DQNBoundary(SACBoundary):
    epsilon: Clock = "restart"


def parse_boundary(model: Any, data: object) -> PPOBoundary:
    """A setting that the algorithm would never read is an unknown key."""
    kind = DQNBoundary if isinstance(model, DQN) else SACBoundary if isinstance(model, SAC) else PPOBoundary
    return kind.parse(data, "boundary")


def reset_optimizers(model: Any) -> None:
    sac = isinstance(model, SAC)
    optimizers = [model.actor.optimizer, model.critic.optimizer] if sac else [model.policy.optimizer]
    for optimizer in filter(None, [*optimizers, getattr(model, "ent_coef_optimizer", None)]):
        optimizer.state.clear()


class ReplayBuffers:
    """Swaps the model's buffer at a boundary. A new one warms up for `learning_starts`, as the first did."""

    def __init__(self, model: Any, rule: Literal["clear", "keep", "per_task"]) -> None:
        self._model, self._rule = model, rule
        self._started = 0
        """The model's step at which the buffer in use would have been empty, had it been in use throughout."""
        self._shelved: dict[int, tuple[ReplayBuffer, int]] = {}

    @property
    def learning_starts(self) -> int:
        return self._started + self._model.learning_starts

    def change(self, old_task: int, new_task: int) -> None:
        model = self._model
        if self._rule == "keep":
            return
        if self._rule == "per_task":
            self._shelved[old_task] = model.replay_buffer, model.num_timesteps - self._started
        # A new buffer rather than `reset`, which would leave the old task's observations in memory.
        model.replay_buffer, taken = (
            self._shelved.pop(new_task) if new_task in self._shelved else (self._new_buffer(), 0)
        )
        self._started = model.num_timesteps - taken

    def _new_buffer(self) -> ReplayBuffer:
        model = self._model
        return model.replay_buffer_class(
            *(model.buffer_size, model.observation_space, model.action_space),
            device=model.device,
            n_envs=model.n_envs,
            optimize_memory_usage=model.optimize_memory_usage,
            **model.replay_buffer_kwargs,
        )

    def kept_bytes(self) -> int:
        """At a task's end, the experience that will outlive it."""
        if self._rule == "clear":
            return 0
        buffers = [self._model.replay_buffer, *(buffer for buffer, _ in self._shelved.values())]
        columns = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
        return sum(getattr(b, name)[: b.size()].nbytes for b in buffers for name in columns if hasattr(b, name))
