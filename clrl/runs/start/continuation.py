"""`continue_from`: a new run that starts as an unbroken one would stand where its parent ended."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

from clrl.agents.collector import Collector
from clrl.common.errors import ConfigError
from clrl.common.seeding import derive_seed
from clrl.config.inheritance import earlier_runs
from clrl.data.experience import Experience
from clrl.envs.vector.vector_env import EnvPool
from clrl.evaluation.evaluator import Evaluation
from clrl.learning.growth import Growth
from clrl.learning.method import Method, Visit
from clrl.methods.registry import find_method
from clrl.nets.blueprint import NetworkSettings
from clrl.runs.compatibility import decides_network, listens, overrides
from clrl.runs.experiment import Experiment
from clrl.runs.player import check_replays
from clrl.runs.project import changed_modules
from clrl.runs.session import Position, Session
from clrl.runs.start.restoring import boundary_weights, own_folder, restore
from clrl.runs.storage.checkpoints import write_weights
from clrl.tasks.sequence import Segment

# Twice the most states that a built-in method samples of a task by default.
_FRESH_STEPS = 8192
_SAME_AGENT = ("algorithm", *NetworkSettings.model_fields)
_SAME_EVALUATION = ("greedy", "epsilon", "max_episode_steps")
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
        self._check_code()
        self._check_alike()
        self._kept = {name for name in config.methods if self._keeps(name)}
        self._check_methods()
        self._growth = Growth(self._parent.learner, experiment.learner)
        self._take_learner()
        self._take_agent()

    def _differing(self, section: str, keys: tuple[str, ...]) -> list[str]:
        then, now = (getattr(each.config, section) for each in (self._parent, self._experiment))
        return [key for key in keys if getattr(then, key, None) != getattr(now, key, None)]

    def _check_code(self) -> None:
        if changed := changed_modules(self._folder):
            check_replays(self._folder.path, changed)
            self.warnings.append(f"The code of {', '.join(changed)} changed after the earlier run.")

    def _check_alike(self) -> None:
        if self._parent.config.seed != self._experiment.config.seed:
            self.warnings.append(
                "The seed differs from the earlier run's, whose evaluations played other episodes. Seeds that "
                "continue one run share its results, so their intervals leave out its variation."
            )
        for section, keys in (("agent", _SAME_AGENT), ("evaluation", _SAME_EVALUATION)):
            for key in self._differing(section, keys):
                then = getattr(getattr(self._parent.config, section), key)
                raise ConfigError(f"{section}.{key} must be {then}, as in the earlier run")
        then, now = (each.learner.blueprint for each in (self._parent, self._experiment))
        if then.identity != now.identity:
            raise ConfigError(
                f"the earlier run's task identity is {then.identity}, and these methods make it {now.identity}"
            )

    def _keeps(self, name: str) -> bool:
        """Memories that were made under other settings are made again, if they can be."""
        if (then := self._parent.config.methods.get(name)) is None:
            return False
        now = self._experiment.config.methods[name]
        is_same = then.model_dump(exclude={"strength"}) == now.model_dump(exclude={"strength"})
        return is_same or not listens(find_method(name)) or overrides(find_method(name), "build_network")

    def _check_methods(self) -> None:
        then, now = self._parent.config.methods, self._experiment.config.methods
        for name in sorted({*then, *now} - self._kept):
            kind = find_method(name)
            if decides_network(kind):
                raise ConfigError(
                    f"methods.{name} decides which network plays, so this run must have it as the earlier one did"
                )
            if name not in now:
                self.warnings.append(f"The earlier run's {name} is dropped, along with whatever it protected.")
            elif listens(kind) and kind.reads_step:
                raise ConfigError(
                    f"methods.{name} learns from the updates of each task, so it cannot protect the earlier tasks "
                    "unless the earlier run had it with these settings"
                )
            elif listens(kind):
                self.warnings.append(f"{name} consolidated the earlier run's tasks from freshly played states.")

    def _take_learner(self) -> None:
        same_optimizer = not self._differing("agent", ("optimizer", "optimizer_kwargs"))
        if not same_optimizer:
            self.warnings.append("The optimizer differs from the earlier run's, so it starts afresh.")
        for old, new in zip(self._parent.agent.learners, self._experiment.agent.learners, strict=True):
            new.load_state_dict(Growth(old, new).learner(self._kept, same_optimizer))

    def _take_agent(self) -> None:
        agent, own = self._experiment.agent, dict(self._state["agent"])
        rng, self._rewards = own.pop("rng"), own.pop("rewards")
        agent.rng.bit_generator.state = rng
        # The parent's agent plays the fresh states. With its replay cleared, SAC would warm up at random.
        player = self._parent.agent
        player.load_state_dict(own)
        player.settings = player.settings.model_copy(update={"learning_starts": 0})
        if own.get("buffers") and (changed := self._differing("agent", _SHAPING_REPLAY)):
            self.warnings.append(f"agent.{changed[0]} differs from the earlier run's, so its replay is dropped.")
            own["buffers"] = {}
        agent.load_state_dict(self._growth.state(own, agent.state_dict()))

    def begin(self, session: Session, collector: Collector, pool: EnvPool, report: Callable[[str], None]) -> None:
        """Bring a newly opened session to the parent's last boundary."""
        state = self._state
        session.position = Position(**state["position"])
        report("taking over the earlier run")
        session.recorder.logs.copy_from(self._folder)
        session.recorder.costs = state["recorder"]["costs"]
        session.recorder.warnings[:0] = state["recorder"]["warnings"]
        session.recorder.warn_once(*self.warnings)
        if collector.rewards is not None and self._rewards is not None:
            collector.rewards.load_state_dict(copy.deepcopy(self._rewards))
        self._widen_matrix(session, pool)
        with session.timed():
            self._consolidate(pool)

    def _widen_matrix(self, session: Session, pool: EnvPool) -> None:
        """Each of the parent's boundaries plays the new tasks, as it would have in an unbroken run."""
        experiment, evaluator, scoreboard = self._experiment, session.evaluator, session.evaluator.scoreboard
        scoreboard.take_over(self._state["recorder"]["scoreboard"])
        scoreboard.measure_random_policy(experiment.config.evaluation, experiment.config.seed, pool)
        network = experiment.learner.deployed_model().network
        present = copy.deepcopy(network.state_dict())
        for boundary, step in enumerate([0, *(each.start + each.steps for each in self._parent.sequence.segments)]):
            # A long sequence does not keep the weights of every boundary.
            if not self._folder.weights_after(boundary).is_file():
                continue
            weights = self._growth.weights(boundary_weights(self._folder, boundary))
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
        parent, methods = self._parent, self._experiment.learner.methods
        new = [method for name, method in methods.items() if name not in self._kept and listens(type(method))]
        unfinished = [method for name, method in methods.items() if name in self._kept and _may_skip_last(method)]
        latest = {(parent.schedule.task_number(s.tasks[0], s), s.tasks[0].index): s for s in parent.sequence.segments}
        for segment in sorted(latest.values(), key=lambda each: each.index):
            told = parent.schedule.tells_boundaries
            if not (present := new + (unfinished if told and segment is parent.sequence.segments[-1] else [])):
                continue
            # A memory's share of each task follows the steps that it has seen of it.
            in_full = any("episodic_memory" in method.traits for method in new)
            steps = segment.steps if in_full else min(segment.steps, _FRESH_STEPS)
            number = parent.schedule.task_number(segment.tasks[0], segment)
            for method in new if told else ():
                method.task_start(Visit(number, steps, is_last=False))
            for experience in self._play(segment, steps, pool):
                for method in present:
                    method.observe(experience)
            for method in present if told else ():
                method.task_end(Visit(number, segment.steps, is_last=False))
        self._experiment.agent.learners.settle()

    def _play(self, segment: Segment, steps: int, pool: EnvPool) -> Iterator[Experience]:
        """The parent's agent, acting as it did at the end of that visit, and learning nothing."""
        parent, end = self._parent, segment.start + segment.steps
        collector = Collector(parent.agent, parent.schedule, pool, derive_seed(parent.config.seed, "continuation"))
        if collector.rewards is not None:
            collector.rewards.load_state_dict(copy.deepcopy(self._rewards))
        parent.agent.follow_schedule(parent.schedule.progress(segment, end))
        collector.open(segment, end)
        while steps:
            for experience in collector.collect(steps):
                steps -= len(experience)
                yield experience
        collector.close()


def _may_skip_last(method: Method[Any]) -> bool:
    """A memory of real states has been filling all along, and would count the last task twice."""
    return overrides(type(method), "task_end") and "episodic_memory" not in method.traits
