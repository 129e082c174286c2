"""Steps the training envs for any agent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from clrl.agents.agent import Agent, Notes, with_memories
from clrl.common.errors import RunError
from clrl.data.experience import Experience
from clrl.data.rewards import RewardNormalizer
from clrl.envs.datasets.batches import ExampleStream, example_streams
from clrl.envs.protocol import Envs
from clrl.envs.vector.vector_env import EnvPool, training_envs
from clrl.nets.outputs import MEMORY, Output
from clrl.tasks.schedule import Schedule
from clrl.tasks.sequence import Segment

Stop = Callable[[np.ndarray], bool]


@dataclass(frozen=True)
class TaskEnvs:
    """Envs to train on, and the task number that the agent is given for them. A joint run has several."""

    task: int
    envs: Envs | ExampleStream


class Collector:
    def __init__(self, agent: Agent, schedule: Schedule, pool: EnvPool, seed: int) -> None:
        self._agent, self._schedule, self._pool, self._seed = agent, schedule, pool, seed
        settings = agent.settings
        per_task = settings.boundary.normalizers == "per_task" and agent.learner.blueprint.identity != "none"
        self.rewards = RewardNormalizer(settings.gamma, per_task) if settings.normalize_rewards else None
        self.task_envs: list[TaskEnvs] = []

    def open(self, segment: Segment, step: int) -> None:
        settings = self._agent.settings
        for envs in (
            example_streams(segment, settings.batch_size, self._seed)
            if self._agent.takes_labels
            else training_envs(segment, settings.n_envs, self._pool, self._seed, step)
        ):
            self.task_envs.append(TaskEnvs(self._schedule.task_number(envs.task, segment), envs))

    def close(self) -> None:
        while self.task_envs:
            self.task_envs.pop().envs.close()
        self.cut_episodes()

    def cut_episodes(self) -> None:
        if self.rewards is not None:
            self.rewards.cut_episodes()

    @property
    def steps_played(self) -> int:
        """Since the envs were opened."""
        return sum(each.envs.steps for each in self.task_envs)

    def collect(self, budget: int, until: Stop | None = None) -> list[Experience]:
        """Play one round, of at most `budget` steps. `until` sees what each time step led to, and may end it early."""
        for method in self._agent.learner.methods.values():
            method.round_start()
        return [self._play(each, steps, until) for each, steps in self._shares(budget)]

    def _shares(self, budget: int) -> Iterator[tuple[TaskEnvs, int]]:
        for each in self.task_envs:
            if steps := min(budget, self._agent.steps_per_round * each.envs.size):
                yield each, steps
                budget -= steps

    def _play(self, task_envs: TaskEnvs, steps: int, until: Stop | None) -> Experience:
        agent, task, envs = self._agent, task_envs.task, task_envs.envs
        if isinstance(envs, ExampleStream):
            return _labelled(task, envs, steps)
        buffers, layout = envs.buffers, agent.learner.blueprint.observations
        memory = agent.recurrent_state(envs.task.index, envs.size)
        states = np.empty((steps + envs.size, *layout.shape), layout.dtype)
        states[: envs.size] = with_memories(buffers.observations, memory)
        actions = np.empty((steps, *buffers.actions.shape[1:]), buffers.actions.dtype)
        rewards, terminated, ended = np.empty(steps), np.empty(steps, bool), np.zeros(steps, bool)
        notes: list[Notes] = []
        uploads: list[torch.Tensor] = []
        finals: dict[int, np.ndarray] = {}
        for start in range(0, steps, envs.size):
            count = min(envs.size, steps - start)
            now, after = slice(start, start + count), slice(start + envs.size, start + envs.size + count)
            uploads.append(agent.learner.tensor(states[now]))
            acted = agent.act(uploads[-1], task)
            if not start:
                _check_acted(acted, actions[now].shape)
            actions[now] = acted[0]
            envs.send(agent.playable(actions[now], task), None if count == envs.size else list(range(count)))
            notes.append(acted[1])
            over = envs.receive()
            rewards[now] = buffers.rewards[:count]
            terminated[now] = buffers.terminated[:count] | buffers.life_lost[:count]
            if memory is not None:
                memory[:count] = notes[-1].pop(MEMORY).numpy()
            if len(over):
                ended[start + over] = True
                last = with_memories(buffers.final_observations[over], None if memory is None else memory[over])
                finals.update(zip((start + over).tolist(), last, strict=True))
                if memory is not None:
                    memory[over] = 0
            states[after] = with_memories(buffers.observations, memory)[:count]
            if until is not None and until(_following(states, finals, range(start, now.stop), envs.size)):
                steps = now.stop
                break
        cuts = sorted({*finals, *range(max(0, steps - envs.size), steps)})
        experience = Experience(
            *(task, envs.size, states[:steps], actions[:steps]),
            envs.task.learning_rewards(rewards[:steps]).astype(np.float32),
            _following(states, finals, cuts, envs.size),
            (terminated if agent.settings.bootstrap_time_limits else terminated | ended)[:steps],
            ended[:steps],
            notes={name: _joined([step[name] for step in notes]) for name in notes[0]},
            source=envs.task.index,
            uploaded=None if uploads[0].is_cpu else torch.cat(uploads),
        )
        return experience if self.rewards is None else self.rewards.normalize(experience)


def _following(states: np.ndarray, finals: dict[int, np.ndarray], rows: Sequence[int], n_envs: int) -> np.ndarray:
    """What these rows' actions led to: the same env's next state, unless its episode ended."""
    return np.stack([finals.get(row, states[row + n_envs]) for row in rows])


def _labelled(task: int, examples: ExampleStream, count: int) -> Experience:
    """Each example is an episode of one step in which the right label was chosen."""
    observations, labels = examples.take(count)
    rewards, over = np.ones(count, np.float32), np.ones(count, bool)
    columns = (observations, labels, rewards, observations, over, over)
    return Experience(task, examples.size, *columns, {"labels": labels}, examples.task.index)


def _check_acted(acted: Any, shape: tuple[int, ...]) -> None:
    if not (isinstance(acted, tuple) and len(acted) == 2 and isinstance(acted[1], dict)):
        raise RunError("the agent's act must return the actions and a dict of notes, which may be empty")
    # NumPy would hand a single action to every env.
    if np.shape(acted[0]) != shape:
        raise RunError(f"the agent's act must return actions of shape {shape}, not {tuple(np.shape(acted[0]))}")
    for name, note in acted[1].items():
        if np.shape(note.raw if isinstance(note, Output) else note)[:1] != shape[:1]:
            raise RunError(f"the note {name!r} of the agent's act must have a row for each of {shape[0]} observations")


def _joined(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], Output):
        return parts[0].like(torch.cat([part.raw for part in parts]))
    return torch.cat(list(parts)) if isinstance(parts[0], torch.Tensor) else np.concatenate(parts)
