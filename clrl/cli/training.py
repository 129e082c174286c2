"""`clrl train`, `clrl resume` and `clrl evaluate`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clrl.cli.studying import evaluate_study
from clrl.cli.terminal import exit_on_signal, print_table, printable, short_number, show_progress
from clrl.common.errors import ConfigError, located

if TYPE_CHECKING:
    from clrl.runs.stored_run import Run

Config = Annotated[str, typer.Argument(metavar="CONFIG", help="A preset's name or a YAML file.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as sequence.steps_per_task=5k.")
]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder.")]


commands = typer.Typer()


@contextmanager
def _lasting_imports() -> Iterator[None]:
    """Libraries never become garbage. Searching them for it, again and again and at the exit, takes a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@commands.command()
def train(
    config: Config,
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, a new folder under runs/.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the resolved config and its memory.")] = False,
) -> None:
    """Train an agent on a sequence of tasks."""
    with _lasting_imports():
        from clrl.runs import api

    if dry_run:
        _describe(config, overrides or [])
        return
    with exit_on_signal(), show_progress() as progress:
        run = api.train(config, out, overrides=overrides or [], on_progress=progress)
    _print_retention(run)


@commands.command()
def resume(folder: Folder) -> None:
    """Continue a run from its last checkpoint. This imports the modules that its config names."""
    with _lasting_imports():
        from clrl.runs import api

    with exit_on_signal(), show_progress() as progress:
        run = api.resume(folder, on_progress=progress)
    _print_retention(run)


@commands.command()
def evaluate(
    folder: Folder,
    boundary: Annotated[
        int | None, typer.Option(metavar="N", help="Play the network as it was after N visits. 0 is before training.")
    ] = None,
    task: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Play only this task. May be repeated.")
    ] = None,
    sequence: Annotated[
        str | None, typer.Option(metavar="NAME_OR_FILE", help="Play its tasks, matched to the run's by name.")
    ] = None,
    episodes: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Of each task. By default, the run's.")
    ] = None,
    video: Annotated[bool, typer.Option("--video", help="Film an episode of each task, into DIR/videos.")] = False,
    blind: Annotated[
        bool, typer.Option("--blind", help="Draw each action from those that the policy took, without looking.")
    ] = False,
) -> None:
    """Play a run's tasks with its last checkpoint, or all of a study again. This imports the modules that they name."""
    from clrl.runs import player
    from clrl.studies.folder import StudyFolder

    if StudyFolder(folder).holds_study():
        if episodes is None or boundary is not None or task or sequence or video or blind:
            raise ConfigError(f"{folder} holds a study, which takes --episodes and no other option")
        evaluate_study(folder, episodes)
        return
    results = player.evaluate(
        folder, boundary=boundary, tasks=task or None, sequence=sequence, episodes=episodes, video=video, blind=blind
    )
    print(f"At step {results['step']:,}:")
    returns = {"sighted_return": "sighted return", "return": "blind return"} if blind else {"return": "return"}
    success = {"success": "success"} if any(r["success"] is not None for r in results["tasks"].values()) else {}
    columns = returns | {"standard_error": "std. error"} | success | {"score": "score"}
    print_table(
        ("task", *columns.values(), "episodes", "capped"),
        (
            (name, *(short_number(r[key]) for key in columns), str(len(r["returns"])), str(r["capped"]))
            for name, r in results["tasks"].items()
        ),
    )
    for result in results["tasks"].values():
        if result["video"]:
            print(printable(str(result["video"])))


def _describe(config: str, overrides: list[str]) -> None:
    """All but the config is in comments, so the output is itself a config."""
    from clrl.common.yaml_files import dump_yaml
    from clrl.config.resolve import resolve_config
    from clrl.runs.api import prepare
    from clrl.runs.machine import claim_machine, format_bytes

    resolved = resolve_config(config, overrides)
    with claim_machine(), located(config):
        experiment = prepare(resolved)
    memory, sequence = experiment.memory(), experiment.sequence
    print(dump_yaml(resolved.to_dict()), end="")
    print(f"# {sequence.total_steps:,} steps in {len(sequence.segments):,} segments")
    print(f"# Memory: {format_bytes(sum(memory.values()))}, beside Python, torch and the envs")
    for part, size in memory.items():
        print(f"#   {part}: {format_bytes(size)}")


def _print_retention(run: "Run") -> None:
    from clrl.cli.retention import print_retention

    print_retention(run)
