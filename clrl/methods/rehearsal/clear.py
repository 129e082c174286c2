"""CLEAR (Rolnick et al. 2019): half of each batch is replayed, off-policy, and cloned from what was stored."""

import numpy as np
import torch
from torch import Tensor

from clrl.common.settings import Count, NonNegative, Settings
from clrl.data.batch import Batch
from clrl.data.experience import Experience
from clrl.data.store import Store
from clrl.learning.learner import Learner
from clrl.learning.method import Method
from clrl.methods.parts.distillation import distillation_loss

_TRANSITION = ("observations", "actions", "rewards", "next_observations", "terminated", "ended")


class ClearSettings(Settings):
    strength: NonNegative = 1.0
    """The weight of the replayed half."""
    policy_cloning: NonNegative = 0.01
    """The paper's weight. If old tasks still slip, raise it towards 1."""
    value_cloning: NonNegative = 0.005
    """The paper's weight."""
    memory_size: Count = 8192
    """Transitions, for all tasks together."""
    unroll_length: Count = 8
    """Successive transitions that are stored together."""


class Clear(Method[ClearSettings]):
    settings_type = ClearSettings
    needs = frozenset({"replay_loss", "whole_visits"})
    traits = frozenset({"episodic_memory", "online"})
    neutral = {"strength": 0}
    kept = ("memory", "_pending")

    def __init__(self, settings: ClearSettings, learner: Learner, rng: np.random.Generator) -> None:
        super().__init__(settings, learner, rng)
        self.memory = Store(max(1, settings.memory_size // settings.unroll_length), rng)
        self._pending: dict[int, dict[str, np.ndarray]] = {}
        """Each task's time steps that do not yet fill an unroll."""

    def observe(self, experience: Experience) -> None:
        learner, task, n_envs = self.learner, experience.task, experience.n_envs
        outputs = learner.outputs(learner.tensor(experience.observations), task)
        learner.costs.add_passes(len(experience))
        columns = {name: getattr(experience, name) for name in _TRANSITION}
        # One column serves tasks with discrete and with continuous actions.
        columns["actions"] = columns["actions"].astype(np.float32)
        columns |= {name: outputs[name].numpy() for name in learner.blueprint.outputs}
        # As (time, env, ..., width), without a last time step that covers only some envs.
        times = len(experience) // n_envs
        steps = {n: c[: times * n_envs].reshape(times, n_envs, *(c.shape[1:] or (1,))) for n, c in columns.items()}
        if pending := self._pending.get(task):
            # Where the stream was broken, at a boundary that may be hidden, no trace must cross the gap.
            if times and len(pending["ended"]):
                gaps = pending["next_observations"][-1] != steps["observations"][0]
                pending["ended"][-1, :, 0] |= gaps.reshape(n_envs, -1).any(1)
            steps = {name: np.concatenate((pending[name], new)) for name, new in steps.items()}
        length = self.settings.unroll_length
        full = len(steps["rewards"]) // length * length
        for start in range(0, full, length):
            envs, slots = self.memory.admit(n_envs)
            self.memory.write(
                slots, task, {n: s[start : start + length, envs].swapaxes(0, 1) for n, s in steps.items()}
            )
        self._pending[task] = {name: column[full:].copy() for name, column in steps.items()}

    def loss(self) -> Tensor | None:
        used = self.memory.used_slots()
        if not len(used) or not self.settings.strength:
            return None
        slots = self.rng.choice(used, max(1, self.learner.batch_rows // self.settings.unroll_length))
        tasks = self.memory.task_of(slots)
        losses = [self._replayed(slots[tasks == task], task) for task in np.unique(tasks).tolist()]
        return self.settings.strength * torch.cat(losses).mean()

    def _replayed(self, slots: np.ndarray, task: int) -> Tensor:
        settings, learner = self.settings, self.learner
        stored = {name: learner.tensor(values).flatten(0, 1) for name, values in self.memory.read(slots, task).items()}
        columns = stored | {name: stored[name][:, 0] for name in ("rewards", "terminated", "ended")}
        if not learner.blueprint.actions[task].shape:
            columns["actions"] = stored["actions"][:, 0].long()
        replay = Batch(task, settings.unroll_length, **columns)
        outputs = learner.predict(replay.observations, task).outputs
        behaviour = {name: stored[name] for name in learner.blueprint.outputs}
        cloning = distillation_loss(outputs, behaviour, 1.0, settings.value_cloning, settings.policy_cloning)
        return learner.replay_loss(replay, outputs) + cloning

    def stored_bytes(self) -> int:
        return self.memory.nbytes

    def peak_bytes(self) -> int:
        return 2 * self.settings.memory_size * self.learner.blueprint.observations.nbytes
