"""Playing a finished run's stored weights again, with another number of episodes."""

from pathlib import Path

import pandas as pd

from clrl.evaluation.episodes import Episode
from clrl.evaluation.evaluator import Evaluator
from clrl.evaluation.metrics import NEEDS
from clrl.evaluation.scoreboard import mean_and_error
from clrl.runs.machine import claim_machine
from clrl.runs.player import Player
from clrl.runs.project import check_sources, in_project
from clrl.runs.storage.folder import replacing, write_json
from clrl.runs.storage.results import Results
from clrl.runs.stored_run import load_run
from clrl.studies.folder import reevaluated


def reevaluate(path: Path, episodes: int) -> None:
    """The run's own files stay as they are. What has no stored weights keeps its first episodes."""
    run, out = load_run(path), reevaluated(path, episodes)
    played, results, rows = _play(path, episodes), run.record.model_dump(exclude_unset=True), []
    steps = [0, *run.record.boundaries]
    for (boundary, task), outcomes in played.items():
        mean, error = mean_and_error(outcomes)
        results["returns"][boundary][task] = mean
        if results.get("standard_errors"):
            results["standard_errors"][boundary][task] = error
        where = {"step": steps[boundary], "segment": boundary, "boundary": True, "task_index": task, "task": ""}
        rows += [
            where | {"episode": n, "return": e.total, "length": e.length, "capped": e.capped, "success": e.success}
            for n, e in enumerate(outcomes)
        ]
    first, keys = run.evaluations.drop(columns="score").assign(task=""), ["step", "boundary", "task_index"]
    is_replaced = first.set_index(keys).index.isin([(steps[boundary], True, task) for boundary, task in played])
    table = pd.concat([first[~is_replaced], pd.DataFrame(rows)]).sort_values(keys, kind="stable")
    out.path.mkdir(exist_ok=True)
    with replacing(out.evaluations) as partial:
        table.astype({"boundary": int, "capped": int}).to_csv(partial, index=False)
    # The metrics that follow from the returns are worked out anew.
    results["metrics"] = {name: value for name, value in results["metrics"].items() if name not in NEEDS}
    write_json(out.results, Results.model_validate(results | {"episode_rows": len(table)}).to_json())


def _play(path: Path, episodes: int) -> dict[tuple[int, int], list[Episode]]:
    """By boundary and task, for those that the run played then."""
    played = {}
    with claim_machine():
        player = Player(path, None, {"evaluation.episodes": episodes})
        experiment, config = player.experiment, player.experiment.config
        with in_project(player.folder), experiment.env_pool() as pool:
            check_sources(player.folder)
            play = Evaluator(experiment.schedule, config.evaluation, player.seed, pool).play
            # Inference keeps only its newest model of the tasks.
            for boundary in player.boundaries[-1 if config.task_inference else 0 :]:
                player.rewind(boundary)
                for task in (
                    player.task(player.sequence.tasks[index].name) for index in player.scoreboard.row(boundary)
                ):
                    if not task.is_scored_in_training:
                        played[boundary, task.index] = play(task, experiment.policy(task))
    return played
