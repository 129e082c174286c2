"""`clrl study` and `clrl report`."""

import typer

commands = typer.Typer()
