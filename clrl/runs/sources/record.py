"""A digest of each thing of the user's that a config leads to, and how two such records differ."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from gymnasium.envs.registration import EnvSpec

from clrl.agents.registry import AGENTS
from clrl.common.imports import import_module, named_module
from clrl.common.registry import Registry
from clrl.common.state import State
from clrl.common.yaml_files import texts_in
from clrl.envs.datasets.examples import MNIST, load_dataset
from clrl.envs.recipes import Recipe, make_recipe
from clrl.evaluation.user_probes import PROBES
from clrl.learning.optimizers.registry import OPTIMIZERS
from clrl.methods.registry import METHODS
from clrl.nets.registry import ACTIVATIONS, ENCODERS
from clrl.runs.sources.files import file_checksum, files_named
from clrl.runs.sources.modules import reached, words_in
from clrl.runs.sources.objects import Objects
from clrl.tasks.config import TaskConfig

REGISTRIES: tuple[Registry[Any], ...] = (AGENTS, METHODS, OPTIMIZERS, ENCODERS, ACTIVATIONS, PROBES)


@dataclass(frozen=True)
class Sources:
    tasks: dict[str, str] = field(default_factory=dict)
    """The envs, wrappers and data. Runs that disagree on one of these played different tasks."""
    learner: dict[str, str] | None = None
    """All else, such as the agent, the methods and the probes. None if only `modules` are known."""
    modules: dict[str, str] = field(default_factory=dict)
    """The checksums of whole files, by the module's name."""
    files: list[str] = field(default_factory=list)
    """The names of those, and of the other files that are read."""
    origin: dict[str, str] = field(default_factory=dict)
    """Digests of what made the weights that a run started from."""
    corrections: list[str] = field(default_factory=list)
    """Those of clrl's own that bear on a run, and came after it."""

    @property
    def digests(self) -> dict[str, str]:
        return self.tasks | (self.learner or {})

    def conflicts(self, other: Self, tasks_only: bool = False) -> list[str]:
        """What both use, in different versions."""
        if self.learner is None or other.learner is None:
            of_tasks = self.tasks | other.tasks if tasks_only else {}
            edited = _disagreements(self.modules, other.modules)
            return [
                name for name in edited if not of_tasks or any(f"{key}.".startswith(f"{name}.") for key in of_tasks)
            ]
        return _disagreements(*(each.tasks if tasks_only else each.digests for each in (self, other)))

    def changes(self, other: Self, tasks_only: bool = False) -> list[str]:
        """For one config. What only one of the two uses mostly follows from a conflict, which says more."""
        first, second = (each.tasks if tasks_only else each.digests for each in (self, other))
        is_known = self.learner is not None and other.learner is not None
        return self.conflicts(other, tasks_only) or (sorted(first.keys() ^ second.keys()) if is_known else [])

    def differences(self, other: Self) -> list[str]:
        """Why two runs of one config are not seeds of one experiment."""
        corrections = sorted({*self.corrections} ^ {*other.corrections})
        return [*self.changes(other), *_disagreements(self.origin, other.origin), *corrections]


def _disagreements(first: Mapping[str, str], second: Mapping[str, str]) -> list[str]:
    return sorted(key for key in first.keys() & second.keys() if first[key] != second[key])


def users_parts(config: State) -> Iterator[tuple[Registry[Any], str]]:
    """Those that a config names and clrl does not ship, other than any `module:Name`."""
    names = {*texts_in([config.get("agent"), config["evaluation"]]), *config.get("methods", ())}
    return ((registry, name) for registry in REGISTRIES for name in sorted(names & registry.users_names()))


def recipes(config: State) -> dict[str, Recipe]:
    tasks = {task["env"]: task for task in _tasks(config)}
    return {env: make_recipe(TaskConfig.parse(task)) for env, task in tasks.items()}


def _tasks(config: State) -> list[State]:
    return [task for run in (*config.get("earlier_runs", ()), config) for task in run["sequence"]["tasks"]]


def settings_of(config: State) -> list[tuple[str, str]]:
    """Each text that may name a part or a file, with its key."""
    sections = [_tasks(config), *(config.get(key) for key in ("agent", "methods", "evaluation"))]
    return [*_texts_by_key(sections), *(("methods", name) for name in config.get("methods", ()))]


def _texts_by_key(data: Any, key: str = "") -> Iterator[tuple[str, str]]:
    # A wrapper's name says what it is. A task's is only a label.
    if isinstance(data, str) and key != "description" and (key != "name" or named_module(data)):
        yield key, data
    for inner, value in data.items() if isinstance(data, dict) else ():
        yield from _texts_by_key(value, inner)
    for value in data if isinstance(data, list) else ():
        yield from _texts_by_key(value, key)


def sources_of(config: State) -> Sources:
    """Of a resolved config, whose `imports` are loaded."""
    objects, found = Objects(), Sources()
    for recipe in recipes(config).values():
        if name := recipe.dataset_name:
            objects.add(name, name == MNIST or load_dataset(name).digest)
        elif isinstance(spec := recipe.source, EnvSpec):
            objects.add(spec.id, [spec.entry_point, spec.vector_entry_point, spec.kwargs, spec.max_episode_steps])
    of_tasks = _digests([*_texts_by_key(_tasks(config))], [], objects, found)
    named = [Path(each).stem if each.endswith(".py") else each for each in config.get("imports", ())]
    for registry, name in users_parts(config):
        # Two variants may each import their own version of a part, and its registry holds only the later.
        if not any(each.name == name and "register" in each.text for _, each in reached(named, (), {name})):
            objects.add(name, part := registry.find(name))
            named.append(getattr(part, "__module__", ""))
    every = _digests(settings_of(config), named, objects, found)
    learner = {key: each for key, each in every.items() if of_tasks.get(key) != each}
    return Sources(of_tasks, learner, found.modules, sorted(set(found.files)))


def _digests(settings: list[tuple[str, str]], named: list[str], objects: Objects, found: Sources) -> dict[str, str]:
    """Also adds to the modules and the files that are `found`."""
    references = [text.rpartition(":") for _, text in settings if named_module(text)]
    for name in (name for module, _, name in references if module == "__main__"):
        objects.add(name, getattr(import_module("__main__"), name, None))
    entry_points = [text.partition(":")[0] for text in objects.literals if named_module(text)]
    asked = words_in(*(text for _, text in settings), *objects.literals, *objects.words)
    statements = reached([*named, *(module for module, _, _ in references)], [*objects.modules, *entry_points], asked)
    texts = objects.texts()
    code = [line for _, statement in statements for line in statement.text.splitlines()]
    code += objects.lines
    literals = {Path(): set(objects.literals)}
    for module, statement in statements:
        key = f"{module.name}.{statement.name}".rstrip(".")
        texts[key] = f"{texts.get(key, '')}\n{statement.text}"
        found.modules[module.name] = module.checksum
        found.files.append(
            "/".join(module.path.parts[-1 - module.name.count(".") - (module.path.stem == "__init__") :])
        )
        literals.setdefault(module.path.parent, set()).update(statement.literals)
    for file in sorted(files_named(settings, literals, code)):
        texts[file.name] = texts.get(file.name, "") + file_checksum(file)
        found.files.append(file.name)
    return {key: hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16] for key, text in sorted(texts.items())}
