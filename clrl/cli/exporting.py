"""`clrl export`."""

from pathlib import Path
from typing import Annotated

import typer

from clrl.cli.terminal import printable
from clrl.common.errors import ConfigError, unknown

commands = typer.Typer()


@commands.command()
def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder.")],
    file_format: Annotated[str, typer.Option("--format", metavar="sb3", help="A zip for stable-baselines3.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A file that does not exist yet.")],
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Needed if the run has several tasks.")] = None,
    unclipped: Annotated[bool, typer.Option("--unclipped", help="Accept a policy that clips otherwise.")] = False,
) -> None:
    """Write one task's policy for another library."""
    if file_format.lower() != "sb3":
        raise ConfigError(f"--format: {unknown('format', file_format, ['sb3'])}")
    from clrl.runs.machine import claim_machine
    from clrl.sb3.export import export_policy

    with claim_machine():
        print(printable(export_policy(folder, out.expanduser(), task, unclipped)))
