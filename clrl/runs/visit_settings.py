"""The agent's settings in a visit whose entry in `order` changes some."""

from collections.abc import Mapping
from typing import Any

from clrl.agents.settings import AgentSettings
from clrl.common.errors import ConfigError
from clrl.common.settings import merged
from clrl.nets.blueprint import NetworkSettings


def visit_settings(settings: AgentSettings, changes: Mapping[str, Any]) -> AgentSettings:
    if not changes:
        return settings
    changed = type(settings).parse(merged(settings.model_dump(), changes), "agent")
    for key, built in _fixed(settings).items():
        if getattr(changed, key, None) != getattr(settings, key, None):
            raise ConfigError(f"agent.{key}: cannot change between visits, since {built} is built once for the run")
    return changed


def _fixed(settings: AgentSettings) -> dict[str, str]:
    """The settings that are read only once, and what is built from each."""
    keeps_replay = getattr(settings.boundary, "replay_buffer", "clear") != "clear"
    read_by = {
        "the network": NetworkSettings.model_fields.keys(),
        "the optimizer": ("optimizer", "optimizer_kwargs"),
        "the agent": ("algorithm", "n_envs", "boundary", "buffer_size", "normalize_rewards", "precision"),
        "the scale of the rewards": ("gamma",) if settings.normalize_rewards else (),
        "a replay buffer that is not cleared": ("gamma", "n_steps") if keeps_replay else (),
    }
    return {key: built for built, keys in read_by.items() for key in keys}
