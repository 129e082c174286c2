"""`continue_from`: a new run that starts as an unbroken one would stand where its parent ended."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from clrl.agents.collector import Collector
from clrl.common.errors import ConfigError, located
from clrl.common.seeding import derive_seed
from clrl.common.state import State
from clrl.config.inheritance import earlier_runs
from clrl.data.experience import Experience
from clrl.envs.vector.vector_env import EnvPool
from clrl.evaluation.evaluator import Evaluation
from clrl.learning.growth import Growth
from clrl.learning.method import Method, Visit
from clrl.methods.registry import find_method
from clrl.nets.blueprint import Blueprint, NetworkSettings
from clrl.runs.compatibility import DECIDING
from clrl.runs.experiment import Experiment
from clrl.runs.project import check_sources, in_project
from clrl.runs.session import Position, Session, visit_of
from clrl.runs.start.restoring import check_unchanged, own_folder, restore
from clrl.runs.storage.weights import read_weights, write_weights
from clrl.tasks.sequence import Segment

# Twice the most states that a built-in method samples of a task by default.
_FRESH_STEPS = 8192
_SAME_EVALUATION = ("episodes", "greedy", "epsilon", "max_episode_steps")
_SHAPING_REPLAY = ("n_envs", "buffer_size", "boundary")


class Continuation:
    def __init__(self, experiment: Experiment) -> None:
        """Check that the parent can be continued, and give the experiment its learner and its agent's state."""
        self._experiment, config = experiment, experiment.config
        self._folder = own_folder(str(config.continue_from))
        if self._folder.read_results()["status"] != "complete":
            raise ConfigError(f"{self._folder.path} is not complete. Resume it first, or use init_from.")
        if earlier_runs(self._folder.path) != config.to_dict()["earlier_runs"]:
            raise ConfigError(f"{self._folder.path} is no longer the run that earlier_runs describes")
        self._parent, self._state = restore(self._folder.path, {"device": config.device})
        self.warnings: list[str] = []
        with in_project(self._folder):
            check_sources(self._folder)
        with located(self._folder.config):
            check_unchanged(self._state["config"], self._folder.read_config())
        self._check_alike()
        if config.agent.precision == "auto":
            experiment.precision = self._state["precision"]
        self._kept = {name for name in config.methods if self._keeps(name)}
        self._check_methods()
        self._check_scales()
        Position(**self._state["position"]).shorten(experiment.sequence)
        self._growth = Growth(self._parent.learner, experiment.learner)
        self._take_learner()
        self._take_agent()

    def _differing(self, section: str, keys: tuple[str, ...]) -> list[str]:
        then, now = (getattr(each.config, section) for each in (self._parent, self._experiment))
        return [key for key in keys if getattr(then, key, None) != getattr(now, key, None)]

    def _check_alike(self) -> None:
        then, now = self._parent, self._experiment
        if then.config.seed != now.config.seed:
            self.warnings.append(
                "The seed differs from the earlier run's. Seeds that continue one run share its results, so their "
                "intervals leave out its variation."
            )
        same_agent = ("algorithm", "n_envs") if self._state["lives"] else ("algorithm",)
        for section, keys in (("agent", same_agent), ("evaluation", _SAME_EVALUATION)):
            for key in self._differing(section, keys):
                value = getattr(getattr(then.config, section), key)
                raise ConfigError(f"{section}.{key} must be {value}, as in the earlier run")
        built, rebuilt = _as_built(then.learner.blueprint), _as_built(now.learner.blueprint)
        # A path among these starts from the working directory, which may be another by now.
        built["encoder_kwargs"] = now.config.earlier_runs[-1].agent["encoder_kwargs"]
        for key in (key for key in built if built[key] != rebuilt[key]):
            cause = "" if self._differing("agent", (key.partition(".")[0],)) else ", and the methods change it"
            raise ConfigError(f"agent.{key} must be {built[key]}, as in the earlier run{cause}")

    def _keeps(self, name: str) -> bool:
        """Memories that were made under other settings are made again, if they can be."""
        if (then := self._parent.config.methods.get(name)) is None:
            return False
        now, needs = self._experiment.config.methods[name], self._experiment.needs[name]
        is_same = then.model_dump(exclude={"strength"}) == now.model_dump(exclude={"strength"})
        return is_same or "earlier_tasks" not in needs or "own_network" in needs

    def _check_methods(self) -> None:
        then, now = self._parent.needs, self._experiment.needs
        for name in sorted({*then, *now} - self._kept):
            needs = now.get(name) or then.get(name, frozenset())
            if needs & DECIDING:
                raise ConfigError(
                    f"methods.{name} decides which network plays, so this run must have it as the earlier one did"
                )
            if name not in now:
                self.warnings.append(f"The earlier run's {name} is dropped, along with whatever it protected.")
            elif "earlier_tasks" in needs and find_method(name).reads_step:
                raise ConfigError(
                    f"methods.{name} learns from the updates of each task, so it cannot protect the earlier tasks "
                    "unless the earlier run had it with these settings"
                )
            elif "earlier_tasks" in needs:
                self.warnings.append(f"{name} consolidated the earlier run's tasks from freshly played states.")

    def _check_scales(self) -> None:
        """Importances that are kept are added to later ones, so both must be normalised alike."""
        for name in sorted(each for each in self._kept if "earlier_tasks" in self._experiment.needs[each]):
            then, now = (
                getattr(run.config.methods[name], "normalize", None) for run in (self._parent, self._experiment)
            )
            if then != now:
                raise ConfigError(
                    f"methods.{name}.normalize must be {then}, as in the earlier run, whose importances it keeps. "
                    "To keep all of that run's settings, leave methods out."
                )

    def _take_learner(self) -> None:
        same_optimizer = not self._differing("agent", ("optimizer", "optimizer_kwargs"))
        if not same_optimizer:
            self.warnings.append("The optimizer differs from the earlier run's, so it starts afresh.")
        for old, new in zip(self._parent.agent.learners, self._experiment.agent.learners, strict=True):
            new.load_state_dict(Growth(old, new).learner(self._kept, same_optimizer))

    def _take_agent(self) -> None:
        agent, own = self._experiment.agent, dict(self._state["agent"])
        agent.rng.bit_generator.state = self._state["agent_rng"]
        # The parent's agent plays the fresh states. With its replay cleared, SAC would warm up at random.
        player = self._parent.agent
        player.load_state_dict(own)
        player.settings = player.settings.model_copy(update={"learning_starts": 0})
        if own.get("buffers") and (changed := self._differing("agent", _SHAPING_REPLAY)):
            self.warnings.append(f"agent.{changed[0]} differs from the earlier run's, so its replay is dropped.")
            own["buffers"] = {}
        agent.load_state_dict(self._growth.state(own, agent.state_dict()))

    def begin(self, session: Session, pool: EnvPool, report: Callable[[str], None]) -> State:
        """Bring a newly opened session to the parent's last boundary."""
        state = self._state
        session.position = Position(**state["position"])
        report("taking over the earlier run")
        session.recorder.take_over(self._folder, state["recorder"])
        # It holds parameters only.
        weights = self._parent.learner.network.state_dict()
        session.evaluator.untrained.take_over(
            state["evaluator"]["untrained"], lambda old: self._growth.weights(weights | old)
        )
        session.recorder.warn_once(*self.warnings)
        self._widen_matrix(session, pool)
        with session.timed():
            self._consolidate(pool)
        trained = (task for segment in self._parent.sequence.segments for task in segment.tasks)
        return state | {
            "lives": {task.index: state["lives"].get(task.index) for task in trained if task.is_scored_by_step}
        }

    def _widen_matrix(self, session: Session, pool: EnvPool) -> None:
        """Each of the parent's boundaries plays the new tasks, as it would have in an unbroken run."""
        experiment, evaluator, scoreboard = self._experiment, session.evaluator, session.evaluator.scoreboard
        scoreboard.measure_random_policy(experiment.config.evaluation, experiment.config.episode_seed, pool)
        network = experiment.learner.deployed_model().network
        present = copy.deepcopy(network.state_dict())
        for boundary, step in enumerate([0, *(each.start + each.steps for each in self._parent.sequence.segments)]):
            # A long sequence does not keep the weights of every boundary.
            if not self._folder.weights_after(boundary).is_file():
                continue
            weights = self._growth.weights(read_weights(self._folder.weights_after(boundary)))
            write_weights(session.recorder.folder.weights_after(boundary), weights)
            network.load_state_dict(weights)
            tasks = [
                task for task in evaluator.plan.tasks(boundary, True) if task.index >= len(self._parent.sequence.tasks)
            ]
            tasks = [experiment.sequence.task_at(task, step) for task in tasks if not task.is_scored_in_training]
            played = {task.index: evaluator.play(task, experiment.policy(task)) for task in tasks}
            scoreboard.add_to_row(boundary, played)
            session.recorder.log_episodes(step, boundary, True, Evaluation(played, {}), is_whole=False)
        network.load_state_dict(present)

    def _consolidate(self, pool: EnvPool) -> None:
        """A new method meets every earlier task. A kept one may have skipped the last, as nothing was to follow it."""
        parent, needs, methods = self._parent, self._experiment.needs, self._experiment.learner.methods
        listening = [name for name in methods if "earlier_tasks" in needs[name]]
        new = [name for name in listening if name not in self._kept]
        told = parent.schedule.tells_boundaries
        latest = {(parent.schedule.task_number(s.tasks[0], s), s.tasks[0].index): s for s in parent.sequence.segments}
        for segment in sorted(latest.values(), key=lambda each: each.index) if new else ():
            in_full = any("whole_visits" in needs[name] for name in new)
            steps = segment.steps if in_full else min(segment.steps, _FRESH_STEPS)
            visit = replace(visit_of(parent.schedule, segment), is_last=False)
            for name in new if told else ():
                methods[name].task_start(replace(visit, steps=steps))
            for experience in self._play(segment, steps, pool):
                for name in new:
                    methods[name].observe(experience)
            for name in new if told else ():
                methods[name].task_end(visit)
        if told and (kept := [name for name in listening if name in self._kept]):
            self._finish_last_visit(kept, pool)
        self._experiment.agent.learners.settle()

    def _finish_last_visit(self, names: list[str], pool: EnvPool) -> None:
        """Only a method that asks if a visit is the last can have left work undone. Any other would do it twice."""
        segment = self._parent.sequence.segments[-1]
        visit = visit_of(self._parent.schedule, segment)
        experiences = list(self._play(segment, min(segment.steps, _FRESH_STEPS), pool))
        for name in names:
            if _asks_if_last(self._parent.learner.methods[name], experiences, visit):
                _end(self._experiment.learner.methods[name], experiences, replace(visit, is_last=False, is_repeat=True))

    def _play(self, segment: Segment, steps: int, pool: EnvPool) -> Iterator[Experience]:
        """The parent's agent, acting as it did at the end of that visit, and learning nothing."""
        parent, end = self._parent, segment.start + segment.steps
        collector = Collector(parent.agent, parent.schedule, pool, derive_seed(parent.config.seed, "continuation"))
        if collector.rewards is not None:
            collector.rewards.load_state_dict(copy.deepcopy(self._state["rewards"]))
        parent.agent.follow_schedule(parent.schedule.progress(segment, end))
        collector.open(self._experiment.sequence.segments[segment.index], end)
        for envs in (each.envs for each in collector.task_envs):
            if life := self._state["lives"].get(envs.task.index):
                envs.load_state_dict(life)
        while steps:
            for experience in collector.collect(steps):
                steps -= len(experience)
                yield experience
        collector.close()
        parent.agent.cut_episodes()


def _as_built(blueprint: Blueprint) -> State:
    """Methods may change these, so the configs' own values do not tell."""
    settings = {key: getattr(blueprint.settings, key) for key in NetworkSettings.model_fields}
    if blueprint.settings.normalize_observations and blueprint.identity != "none":
        settings["boundary.normalizers"] = "per_task" if blueprint.per_task_normalizers else "shared"
    return settings | {"task_identity": blueprint.identity}


def _end(method: Method[Any], experiences: list[Experience], visit: Visit) -> None:
    for experience in experiences:
        method.observe(experience)
    method.task_end(visit)


def _asks_if_last(spare: Method[Any], experiences: list[Experience], visit: Visit) -> bool:
    """Found by ending the visit for a copy of the method that is then thrown away."""
    asked = set()

    class WatchedVisit(Visit):
        def __getattribute__(self, name: str) -> Any:
            asked.add(name)
            return super().__getattribute__(name)

    _end(spare, experiences, WatchedVisit(**vars(visit)))
    return "is_last" in asked
