"""Tasks filmed just after they were learned, and at the end of the run."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clrl.evaluation.video import record_episode
from clrl.reports.table import number
from clrl.runs.machine import claim_machine
from clrl.runs.player import Player
from clrl.runs.stored_run import Run

_MOST_TASKS = 6
_MOST_STEPS = 500


@dataclass(frozen=True)
class Film:
    name: str
    caption: str
    mp4: bytes


def film_tasks(run: Run, name: str, title: str) -> Iterator[list[Film]]:
    """The films of each task. Raises ConfigError or RunError if the run cannot be rebuilt or drawn here."""
    results, end = run.record, len(run.record.order)
    with claim_machine():
        player = Player(run.path, end, {"device": "cpu"})
        kept = [(task, row) for task, row in results.last_rows.items() if row in player.boundaries]
        for task, row in (kept[round(index)] for index in np.linspace(0, len(kept) - 1, min(len(kept), _MOST_TASKS))):
            films, moments = [], {row: ("learned", "just after its last visit"), end: ("final", "at the end")}
            for boundary, (moment, when) in moments.items():
                player.rewind(boundary)
                caption = (
                    f"{title}, seed {results.seed}: {results.tasks[task]} {when}.{_mean(results.row(boundary)[task])}"
                )
                films.append(Film(f"{name}-task-{task + 1}-{moment}", caption, _record(player, results.tasks[task])))
            yield films


def _mean(value: float) -> str:
    """One episode can mislead."""
    return f" That evaluation's mean was {number(value)}." if np.isfinite(value) else ""


def _record(player: Player, name: str) -> bytes:
    task, cap = player.task(name), min(_MOST_STEPS, player.experiment.config.evaluation.max_episode_steps)
    with tempfile.TemporaryDirectory() as folder:
        record_episode(task, player.experiment.policy(task), player.seed, cap, path := Path(folder, "film.mp4"))
        return path.read_bytes()
