"""`clrl export`."""

import typer

commands = typer.Typer()
