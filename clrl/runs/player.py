"""Playing a stored run: at any boundary, on some of its tasks, or on another sequence's."""

import copy
import operator
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from clrl.common.errors import ConfigError, located, unknown
from clrl.common.presets import expand
from clrl.common.state import State
from clrl.config.overrides import Overrides
from clrl.config.places import with_files_from
from clrl.evaluation.blind import ActionLog
from clrl.evaluation.episodes import Episode, episode_seeds
from clrl.evaluation.evaluator import Evaluator
from clrl.evaluation.scoreboard import Scoreboard, mean_and_error, success_rate
from clrl.evaluation.settings import EvaluationSettings
from clrl.evaluation.video import prepare_video, record_episode
from clrl.nets.network import Network
from clrl.runs.lineage import padded_like
from clrl.runs.machine import claim_machine
from clrl.runs.project import changed_sources, in_project
from clrl.runs.start.restoring import own_folder, restore, rewind
from clrl.runs.storage.logs import slugs
from clrl.tasks.config import SequenceConfig
from clrl.tasks.sequence import Sequence, Task


class Player:
    """A run's agent at one boundary, or else at its newest checkpoint."""

    def __init__(self, path: str | Path, boundary: int | None, overrides: Overrides = ()) -> None:
        self.folder = own_folder(path)
        self.experiment, state = restore(self.folder.path, overrides)
        self.sequence, self.seed = self.experiment.sequence, self.experiment.config.episode_seed
        self.scoreboard = Scoreboard(self.sequence)
        self.scoreboard.load_state_dict(state["recorder"]["scoreboard"])
        # A long sequence does not keep the weights of every boundary.
        self.boundaries = [n for n in range(len(self.scoreboard.returns)) if self.folder.weights_after(n).is_file()]
        self.step: int = state["position"]["step"]
        with in_project(self.folder):
            if self.boundaries and (changed := changed_sources(self.folder)):
                self._check_replays(changed, EvaluationSettings.parse(state["config"]["evaluation"]))
        if boundary is not None:
            self.rewind(operator.index(boundary))

    def _check_replays(self, changed: list[str], settings: EvaluationSettings) -> None:
        """Most changes to an agent's or a method's code leave its play alone, which the last boundary shows."""
        experiment, newest = self.experiment, self.step
        network = experiment.learner.deployed_model().network
        weights = copy.deepcopy(network.state_dict())
        self.rewind(self.boundaries[-1])
        row = self.scoreboard.row(self.boundaries[-1])
        with experiment.env_pool() as pool:
            evaluator = Evaluator(experiment.schedule, settings, self.seed, pool)
            for task in (self.task(each.name) for each in self.sequence.tasks if not each.is_scored_in_training):
                if (recorded := row.get(task.index)) is None:
                    continue
                if not np.isclose(earned := mean_and_error(evaluator.play(task, experiment.policy(task)))[0], recorded):
                    raise ConfigError(
                        f"{', '.join(changed):.300} changed after training, and the network that earned {recorded:g} "
                        f"on {task.name!r} now earns {earned:g}. Undo the change, or start a new run with init_from."
                    )
        network.load_state_dict(weights)
        self.step = newest

    def rewind(self, boundary: int) -> None:
        kept = self.boundaries
        if -len(self.scoreboard.returns) <= boundary < 0:
            boundary += len(self.scoreboard.returns)
        if boundary not in kept:
            raise ConfigError(
                f"boundary: {self.folder.path} holds no weights of boundary {boundary}. Counted from 0 before "
                f"training, it holds those of: {', '.join(map(str, kept)) or 'none'}"
            )
        newest, self.step = self.step, sum(segment.steps for segment in self.sequence.segments[:boundary])
        if self.experiment.config.task_inference and self.step != newest:
            raise ConfigError("boundary: a run with task_inference keeps only its newest model of the tasks")
        rewind(self.experiment, self.folder, boundary)

    def task(self, name: str | None) -> Task:
        tasks = self.sequence.tasks
        if name is None and len(tasks) > 1:
            raise ConfigError(
                f"the run has {len(tasks)} tasks, so name one of: {', '.join(t.name for t in tasks):.1000}"
            )
        (task,) = _named(tasks, None if name is None else [name])
        return self.sequence.task_at(task, self.step)

    def env(self, name: str | None, episode: int, render_mode: str | None) -> gym.Env:
        task = self.task(name)
        with in_project(self.folder):
            env = task.make_env(render_mode)
        capped = gym.wrappers.TimeLimit(env, self.experiment.config.evaluation.max_episode_steps)
        return _EvaluationEpisodes(capped, lambda number: episode_seeds(self.seed, task, number)[0], episode)

    def policy(self, name: str | None, episode: int) -> "EpisodePolicy":
        return EpisodePolicy(self, self.task(name), episode)

    def network(self) -> Network:
        return self.experiment.learner.deployed_model().network.requires_grad_(False)

    def adopt(self, reference: Any) -> Sequence:
        """Another sequence, with each task shown as the run's own are, under the identity of one of those."""
        preset = expand("envs", reference)
        config = SequenceConfig.parse(with_files_from([preset.path and preset.path.parent], preset.data))
        borrowed = [entry.evaluate_as for entry in config.tasks for _ in range(entry.repeat)]
        # Nothing is trained, and `evaluate_as` may name a task that only the run has.
        entries = [entry.model_copy(update={"eval_only": False, "evaluate_as": None}) for entry in config.tasks]
        other = Sequence(
            config.model_copy(update={"tasks": entries}), self.experiment.config.seed, known=self.sequence.tasks
        )
        other.tasks = [self._adopted(task, name) for task, name in zip(other.tasks, borrowed, strict=True)]
        return other

    def _adopted(self, task: Task, evaluate_as: str | None) -> Task:
        own, told = {each.name: each for each in self.sequence.tasks}, self.experiment.schedule.tells_identity
        task = padded_like(self.sequence, task, one_action_space=not told)
        if task.recipe.ramps:
            if task.name not in own or not own[task.name].recipe.ramps:
                raise ConfigError(f"{task.name!r} has a ramp that the run did not train on. Give the value to play at.")
            task = task.at(self.task(task.name).recipe.progress)
        if not told:
            return task
        if (like := own.get(task.name) or own.get(evaluate_as or "")) is None:
            raise ConfigError(
                f"{unknown('task', evaluate_as or task.name, own)} The agent must be told which of the run's tasks it "
                f"is in, so give {task.name!r} that task's name, or eval_only: true and evaluate_as."
            )
        if like.actions != task.actions:
            raise ConfigError(f"{task.name!r} acts in {task.actions}, and the run's {like.name!r} in {like.actions}")
        return replace(task, identity=like.identity)


class EpisodePolicy:
    """From one observation to an action."""

    def __init__(self, player: Player, task: Task, episode: int) -> None:
        self._player, self._task, self._episode = player, task, episode - 1
        self._has_acted = True
        self.reset()

    def reset(self) -> None:
        """Start an episode: forget what the last one showed, and draw as the next recorded one did."""
        self._episode, self._has_acted = self._episode + self._has_acted, False
        self._policy = self._player.experiment.policy(self._task)
        self._rng = episode_seeds(self._player.seed, self._task, self._episode)[1]

    def __call__(self, observation: Any) -> Any:
        layout, self._has_acted = self._task.observations, True
        if np.shape(observation) != layout.shape:
            raise ValueError(
                f"the policy takes one observation of shape {layout.shape}, as run.env({self._task.name!r}) returns "
                f"it, not {np.shape(observation)}"
            )
        return self._policy(np.array([observation], layout.dtype), [self._rng])[0]


class _EvaluationEpisodes(gym.Wrapper):
    """A reset without a seed starts the next of the episodes that the run's evaluations play."""

    def __init__(self, env: gym.Env, seed_of: Callable[[int], int], first: int) -> None:
        super().__init__(env)
        self._seed_of, self._next = seed_of, first
        self._seeded = False

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[Any, State]:
        self._seeded |= seed is not None
        if not self._seeded:
            seed, self._next = self._seed_of(self._next), self._next + 1
        return self.env.reset(seed=seed, options=options)


def _named(tasks: list[Task], names: str | Iterable[str] | None) -> list[Task]:
    by_name = {task.name: task for task in tasks}
    chosen = list(by_name) if names is None else [names] if isinstance(names, str) else list(names)
    for name in chosen:
        if name not in by_name:
            raise ConfigError(unknown("task", name, by_name))
    return [by_name[name] for name in chosen]


def _return_and_error(episodes: list[Episode]) -> tuple[float, float]:
    """Whatever the task is scored by."""
    return mean_and_error([replace(episode, measured=episode.total) for episode in episodes])


def evaluate(
    path: str | Path,
    boundary: int | None = None,
    tasks: str | Iterable[str] | None = None,
    sequence: Any = None,
    *,
    episodes: int | None = None,
    video: bool = False,
    blind: bool = False,
) -> State:
    """Play a run's newest checkpoint, or its network after `boundary` visits. Only `videos/` is written.

    With `blind`, each task is then played again with actions drawn from those just taken, and that play is reported.
    """
    if video:
        prepare_video()
    with claim_machine():
        player = Player(path, boundary, {} if episodes is None else {"evaluation.episodes": episodes})
        experiment, settings = player.experiment, player.experiment.config.evaluation
        with located("sequence"):
            played = player.sequence if sequence is None else player.adopt(sequence)
        chosen, scoreboard = _named(played.tasks, tasks), player.scoreboard if sequence is None else Scoreboard(played)
        stems = slugs([task.name for task in played.tasks])
        results = {}
        with in_project(player.folder) if sequence is None else nullcontext(), experiment.env_pool() as pool:
            scoreboard.measure_random_policy(settings, player.seed, pool)
            play = Evaluator(experiment.schedule, settings, player.seed, pool).play
            for task in chosen if sequence is not None else (played.task_at(each, player.step) for each in chosen):
                policy, sighted = experiment.policy(task), {}
                if blind:
                    log = ActionLog(policy)
                    sighted = {"sighted_return": _return_and_error(play(task, log))[0]}
                    policy = log.blind_policy(task)
                outcomes = play(task, policy)
                mean, error = _return_and_error(outcomes)
                marks = "" if boundary is None else f"-step-{player.step}"
                film = player.folder.path / "videos" / f"{stems[task.index]}{marks}{'-blind' * blind}.mp4"
                if video:
                    film.parent.mkdir(exist_ok=True)
                    record_episode(task, policy, player.seed, settings.max_episode_steps, film)
                results[task.name] = {
                    "return": mean,
                    "success": success_rate(outcomes),
                    "standard_error": error if len(outcomes) > 1 else None,
                    "score": scoreboard.normalized(task, mean_and_error(outcomes)[0]),
                    "returns": [episode.total for episode in outcomes],
                    "capped": sum(episode.capped for episode in outcomes),
                    "video": film if video else None,
                } | sighted
    return {"step": player.step, "tasks": results}
