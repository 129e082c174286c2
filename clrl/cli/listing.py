"""`clrl list`."""

import pkgutil
from pathlib import Path
from typing import Annotated, Any

import typer

from clrl.cli.terminal import printable
from clrl.common.errors import ConfigError, unknown

_REGISTRIES = {
    "algorithms": "clrl.agents.registry:AGENTS",
    "methods": "clrl.methods.registry:METHODS",
    "optimizers": "clrl.learning.optimizers.registry:OPTIMIZERS",
    "encoders": "clrl.nets.registry:ENCODERS",
    "activations": "clrl.nets.registry:ACTIVATIONS",
    "probes": "clrl.evaluation.user_probes:PROBES",
}
_KINDS = ("envs", "agents", *_REGISTRIES, "configs")


commands = typer.Typer()


@commands.command("list")
def list_names(
    kind: Annotated[str | None, typer.Argument(metavar="[KIND]", help=f"One of {', '.join(_KINDS)}.")] = None,
) -> None:
    """List the presets and the parts that a config can name."""
    if kind is not None and kind not in _KINDS:
        raise ConfigError(unknown("kind", kind, _KINDS))
    for each in _KINDS if kind is None else [kind]:
        summaries = _summaries(each)
        width = max(map(len, summaries), default=0)
        print(f"{each}:")
        for name, summary in sorted(summaries.items()):
            print(printable(f"  {name:<{width}}  {summary}").rstrip())


def _summaries(kind: Any) -> dict[str, str]:
    from clrl.common.presets import catalogue

    if kind in _REGISTRIES:
        return pkgutil.resolve_name(_REGISTRIES[kind]).summaries()
    return {name: _describe(source) for name, source in catalogue(kind).items()}


def _describe(source: Any) -> str:
    from clrl.common.yaml_files import read_yaml

    if not isinstance(source, Path):
        return f"From {getattr(source, 'value', 'register_sequence')}"
    try:
        return str(read_yaml(source).get("description") or "")
    except ConfigError as error:
        return f"Unreadable: {error}"
