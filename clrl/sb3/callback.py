"""The callback that makes a stock model's `learn` a clrl run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from clrl.common.errors import ConfigError, located
from clrl.config.overrides import method_section
from clrl.evaluation.settings import EvaluationSettings
from clrl.methods.registry import find_method
from clrl.runs.storage.folder import RunFolder
from clrl.sb3.run import ContinualRun


class ContinualCallback(BaseCallback):
    """Evaluates a PPO, DQN or SAC on a `SequenceVecEnv` into the run folder `out`, and attaches methods to it.

    `methods` and `evaluation` are written as in a config, and `boundary` as a config's `agent.boundary`.
    """

    _run: ContinualRun

    def __init__(
        self,
        out: str | Path,
        *,
        methods: str | Sequence[str] | Mapping[str, Any] | None = None,
        evaluation: Mapping[str, Any] | None = None,
        boundary: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self._folder = RunFolder(out)
        self._check_folder()
        self._methods = {}
        for name, settings in sorted(method_section(list(methods) if isinstance(methods, tuple) else methods).items()):
            if settings is not False:
                with located("methods"):
                    method = find_method(name)
                self._methods[name] = method.settings_type.parse(settings, f"methods.{name}")
        self._evaluation = EvaluationSettings.parse(evaluation, "evaluation")
        self._boundary = boundary
        self._undo = ExitStack()
        self._stopped = False

    def _check_folder(self) -> None:
        if self._folder.holds_run():
            raise ConfigError(f"{self._folder.path} already holds a run. Choose another folder.")
        self._folder.check_free()

    def _on_training_start(self) -> None:
        self._check_folder()
        if "collect_rollouts" in vars(self.model):
            raise ConfigError("this model's collect_rollouts is already replaced; use one ContinualCallback at a time")
        steps = self.locals["total_timesteps"] - self.model.num_timesteps
        self._run = ContinualRun(self.model, self._folder, self._methods, self._evaluation, self._boundary, steps)
        with ExitStack() as undo:
            self._run.open(undo)
            self._wrap_model(undo)
            self._undo = undo.pop_all()
        with self._guarded():
            self._run.begin()

    def _wrap_model(self, undo: ExitStack) -> None:
        """A callback is not told of updates or of errors, and cannot end a rollout early, so these are wrapped.

        Each wrapper calls the model's own method, and is left out of whatever the model saves.
        """
        model = self._run.model
        wrappers: dict[str, Callable[..., Any]] = {
            "collect_rollouts": self._collect,
            "train": self._train,
            "_update_current_progress_remaining": lambda *_: self._run.set_progress("epsilon"),
            "_setup_learn": self._learn_again,
            "_excluded_save_params": lambda stock: [*stock(), *wrappers],
        }
        for name, wrapper in wrappers.items():
            if name in vars(model):
                undo.callback(setattr, model, name, vars(model)[name])
            else:
                undo.callback(delattr, model, name)
            setattr(model, name, partial(wrapper, getattr(model, name)))
        if self._run.buffers is None:
            undo.callback(setattr, model.rollout_buffer, "buffer_size", model.rollout_buffer.buffer_size)

    def _collect(self, stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """One rollout, cut short at a boundary, so that budgets hold and no rollout mixes two tasks."""
        run, model = self._run, self._run.model
        with self._guarded():
            run.settle()
            with run.session.timed():
                for method in run.attached.learner.methods.values():
                    method.round_start()
                if run.buffers is None:
                    kwargs["n_rollout_steps"] = model.rollout_buffer.buffer_size = min(model.n_steps, run.steps_left)
                    result = going = stock(*args, **kwargs)
                else:
                    frequency, unit = kwargs["train_freq"]
                    if unit == TrainFrequencyUnit.STEP:
                        kwargs["train_freq"] = TrainFreq(min(frequency, run.steps_left), unit)
                    kwargs |= {"replay_buffer": model.replay_buffer, "learning_starts": run.buffers.learning_starts}
                    result = stock(*args, **kwargs)
                    going = result.continue_training
                self._stopped = not going
                run.end_rollout()
        return result

    def _on_step(self) -> bool:
        self._run.add_step(self.locals["actions"], self.locals["rewards"])
        return True

    def _train(self, stock: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        run = self._run
        if run.buffers is not None and self.model.num_timesteps <= run.buffers.learning_starts:
            return
        run.set_progress("learning_rate")
        with self._guarded(), run.session.timed(), run.attached.training(run.task_number):
            stock(*args, **kwargs)

    def _on_training_end(self) -> None:
        with self._guarded():
            if not self._stopped:
                self._run.settle()
            session = self._run.finish()
            session.write_results("complete" if session.is_over else "interrupted")
        self._close()

    def _learn_again(self, stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Only reached if an error elsewhere, such as in another callback, ended the last `learn` unseen."""
        self._run.finish().write_results("interrupted")
        self._close()
        return stock(*args, **kwargs)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            try:
                self._run.finish().record_failure(error)
            finally:
                self._close()
            raise

    def _close(self) -> None:
        self._undo.close()
