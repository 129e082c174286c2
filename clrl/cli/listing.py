"""`clrl list`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from clrl.cli.terminal import printable
from clrl.common.errors import ConfigError, unknown

_KINDS = ("envs", "agents", "methods", "configs")


commands = typer.Typer()


@commands.command("list")
def list_names(kind: Annotated[str | None, typer.Argument(metavar="[envs|agents|methods|configs]")] = None) -> None:
    """List the sequences, agents, methods and configs that can be named."""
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
    from clrl.methods.registry import method_summaries

    if kind == "methods":
        return method_summaries()
    return {name: _describe(source) for name, source in catalogue(kind).items()}


def _describe(source: Any) -> str:
    from clrl.common.yaml_files import read_yaml

    if not isinstance(source, Path):
        return f"From {getattr(source, 'value', 'register_sequence')}"
    try:
        return str(read_yaml(source).get("description") or "")
    except ConfigError as error:
        return f"Unreadable: {error}"
