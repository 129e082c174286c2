"""The `clrl` command."""

import logging
import sys
from typing import Annotated

import typer

import clrl
from clrl.cli import exporting, listing, studying, training
from clrl.cli.terminal import NoticeHandler, printable
from clrl.common.errors import ConfigError, RunError

app = typer.Typer(
    help="Continual reinforcement learning: forgetting and loss of plasticity, in one agent.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (training, studying, exporting, listing):
    app.add_typer(module.commands)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"clrl {clrl.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    log = logging.getLogger("clrl")
    log.handlers, log.propagate = [NoticeHandler()], False
    log.setLevel(logging.INFO)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="clrl")
    except (ConfigError, RunError) as error:
        print(f"error: {printable(str(error), lines=True)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
