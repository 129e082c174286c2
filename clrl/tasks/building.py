"""From a sequence's entries to its tasks: naming them, drawing their values, and trying them out."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from clrl.common.errors import ConfigError, located
from clrl.common.seeding import derive_seed, stream
from clrl.envs.checks.trial import Trial, try_out
from clrl.envs.config import Draw, Ramp
from clrl.envs.datasets.tasks import ClassDealer
from clrl.envs.recipes import Recipe, make_recipe
from clrl.envs.spaces.formats import mask_size, with_mask
from clrl.tasks.config import SequenceConfig, TaskConfig
from clrl.tasks.task import Task


def build_tasks(config: SequenceConfig, seed: int, timeout: float, known: Iterable[Task]) -> list[Task]:
    """Each is in its own format, and has its own identity."""
    recipes = []
    for position, entry in enumerate(config.tasks):
        with located(f"tasks.{position}"):
            recipes.append(make_recipe(entry))
    places = [(position, number) for position, entry in enumerate(config.tasks) for number in range(entry.repeat)]
    names = _names([(config.tasks[position], recipes[position]) for position, _ in places])
    draws, tasks, trials = _Draws(seed, known), [], dict[object, Trial]()
    for index, (name, (position, number)) in enumerate(zip(names, places, strict=True)):
        with located(f"tasks.{position}"):
            entry, recipe = draws.for_task(name, config.tasks[position], recipes[position], (position, number))
            if recipe.dataset_name:
                _check_dataset(entry, recipe)
            if (key := (position, *entry.without)) not in trials or not trials[key].holds_for(recipe):
                trials[key] = try_out(recipe, entry.measure, timeout)
            trial = trials[key]
            layout = with_mask(trial.reader.format, trial.has_mask * mask_size(trial.actions))
            recipe = recipe.with_derived_values()
            tasks.append(Task(index, name, entry, recipe, trial, layout, trial.actions, index))
            _check_scale(tasks[-1])
    return tasks


class _Draws:
    """All that is left to chance in a task: its physics, its parameters, its classes, and the seed of the rest."""

    def __init__(self, seed: int, known: Iterable[Task]) -> None:
        self._seed, self._known = seed, {task.name: task for task in known}
        self._dealer, self._dealer_of_new = ClassDealer(seed), ClassDealer(seed)
        for recipe in (task.recipe for task in self._known.values()):
            if recipe.dataset_name and "classes" in recipe.kwargs:
                self._dealer_of_new.withhold(recipe.dataset_name, recipe.dataset().classes)

    def for_task(
        self, name: str, entry: TaskConfig, recipe: Recipe, place: tuple[int, int]
    ) -> tuple[TaskConfig, Recipe]:
        known, kwargs = self._known.get(name), recipe.kwargs
        if known and known.recipe.env_id == recipe.env_id and known.config.without != entry.without:
            # An old task is always played and measured in the same way.
            entry = entry.model_copy(update={"without": known.config.without})
        seed = known.recipe.seed if known else derive_seed(self._seed, "task", name)

        def drawn(section: str, ranges: Mapping[str, Draw | Ramp]) -> dict[str, float]:
            if known and getattr(known.config, section) == getattr(entry, section):
                return getattr(known.recipe, section)
            # A place in the list would repeat the draws of the earlier run's task in that place.
            names = (derive_seed(self._seed, "task", name), section) if self._known else (self._seed, section, *place)
            return {key: each.sample(stream(*names, key)) for key, each in ranges.items() if isinstance(each, Draw)}

        if source := recipe.dataset_name:
            keeps = known and known.recipe.dataset_name == source and _count(known.config) == _count(entry) is not None
            if known and keeps:
                kwargs = kwargs | {"classes": known.recipe.kwargs["classes"]}
                self._dealer.withhold(source, kwargs["classes"])
            else:
                kwargs = (self._dealer_of_new if entry.wants("new_classes") else self._dealer).deal(source, kwargs)
        physics, parameters = drawn("physics", entry.physics.by_name()), drawn("parameters", entry.parameters)
        return entry, replace(recipe, config=entry, kwargs=kwargs, physics=physics, parameters=parameters, seed=seed)


def _count(entry: TaskConfig) -> object:
    """The number of classes that it draws, if it does."""
    classes = entry.kwargs.get("classes")
    return None if isinstance(classes, list | dict) else classes


def _names(entries: list[tuple[TaskConfig, Recipe]]) -> list[str]:
    """Tasks that would share a default name, and the copies of a repeated task, are numbered."""
    stems = [entry.name or recipe.env_id for entry, recipe in entries]
    totals, seen, names = Counter(stems), Counter[str](), []
    for stem, (entry, _) in zip(stems, entries, strict=True):
        seen[stem] += 1
        numbered = entry.repeat > 1 or (entry.name is None and totals[stem] > 1)
        names.append(f"{stem}-{seen[stem]}" if numbered else stem)
    for name, count in Counter(names).items():
        if count > 1:
            raise ConfigError(f"tasks: two tasks are named {name!r}. To return to a task, use order or cycles.")
    return names


def _check_dataset(entry: TaskConfig, recipe: Recipe) -> None:
    """Examples reach the agent in batches, which some settings cannot act on."""
    plain = TaskConfig(env=entry.env)
    for key in ("wrappers", "physics", "parameters", "measure", "max_episode_steps"):
        if getattr(entry, key) != getattr(plain, key):
            raise ConfigError(f"{key}: does not apply to a data set")
    # The trial meets only the first of a repeated task's draws of classes.
    recipe.dataset()


def _check_scale(task: Task) -> None:
    low, high = task.score_range()
    if low is not None and high is not None and low >= high:
        raise ConfigError(f"low ({low}) must be below high ({high})")
    if task.is_scored_in_training and low is None and high is not None:
        raise ConfigError("high: with measure: training_reward no random policy is played, so state low too")
