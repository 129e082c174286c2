"""Taking what a script or a notebook has registered to the process of a job."""

import sys

import cloudpickle
import gymnasium as gym

from clrl.common.errors import ConfigError
from clrl.common.state import State
from clrl.config.resolve import import_modules
from clrl.envs.recipes import make_recipe
from clrl.runs.sources.record import REGISTRIES, recipes, settings_of, users_parts
from clrl.tasks.config import TaskConfig


def registrations_of(config: State) -> bytes:
    """A part of a module travels by its name, and one of the script itself by value."""
    parts = [
        (REGISTRIES.index(each), name, each.registered[name])
        for each, name in users_parts(config)
        if name in each.registered
    ]
    specs = {env: spec for env, recipe in recipes(config).items() if (spec := gym.registry.get(recipe.env_id))}
    names = {text.removeprefix("__main__:") for _, text in settings_of(config) if text.startswith("__main__:")}
    script = {name: value for name, value in vars(sys.modules["__main__"]).items() if name in names}
    try:
        return cloudpickle.dumps((sys.path, cloudpickle.dumps((parts, specs, script))))
    except Exception as error:
        raise ConfigError(
            f"a registered part cannot be sent to a run's process ({error}). Move it to a module."
        ) from None


def restore_registrations(registrations: bytes, config: State) -> None:
    """Also imports the config's modules. The bytes come from the process that planned the study, never from a file."""
    folders, pickled = cloudpickle.loads(registrations)
    # A cluster's node does not inherit the folders that the parts' modules are in.
    sys.path += [folder for folder in folders if folder not in sys.path]
    parts, specs, script = cloudpickle.loads(pickled)
    for index, name, part in parts:
        REGISTRIES[index].registered.setdefault(name, part)
    for name, value in script.items():
        vars(sys.modules["__main__"]).setdefault(name, value)
    import_modules(config)
    for env, spec in specs.items():
        try:
            make_recipe(TaskConfig(env=env))
        except ConfigError:
            gym.registry[spec.id] = spec
