"""Playing a finished run's stored weights again, with another number of episodes."""

from pathlib import Path

import pandas as pd

from clrl.evaluation.evaluator import Evaluation, Evaluator
from clrl.evaluation.metrics import NEEDS
from clrl.runs.machine import claim_machine
from clrl.runs.player import Player
from clrl.runs.project import check_sources, in_project
from clrl.runs.records.recorder import Recorder
from clrl.runs.start.restoring import last_checkpoint
from clrl.runs.storage.folder import replacing
from clrl.runs.stored_run import Run, load_run
from clrl.studies.folder import reevaluated


def reevaluate(path: Path, episodes: int) -> None:
    """Each visit is judged again too. The run's own files stay, and what has no weights keeps its first episodes."""
    run, out = load_run(path), reevaluated(path, episodes)
    with claim_machine():
        player = Player(path, None, {"evaluation.episodes": episodes, "evaluation.probe_states": 0})
        evaluations, scoreboard = _evaluate(player), player.scoreboard
    for boundary, evaluation in evaluations.items():
        scoreboard.add_to_row(boundary, evaluation.episodes)
        scoreboard.verdicts |= {(boundary, task): verdict for task, verdict in evaluation.verdicts.items()}
    table = _episode_table(run, evaluations)
    out.path.mkdir(exist_ok=True)
    with replacing(out.evaluations) as partial:
        table.to_csv(partial, index=False)
    # Whatever follows from the returns and the verdicts is worked out anew.
    recorder = Recorder(out, player.sequence, scoreboard, player.seed, is_sparse=False)
    recorder.warnings = [each for each in run.record.warnings if " never learned" not in each]
    kept = run.record.model_dump(exclude_unset=True, exclude={"warnings", *scoreboard.results()})
    kept["metrics"] = {name: value for name, value in run.metrics.items() if name not in NEEDS}
    kept["episode_rows"] = len(table)
    recorder.write_results(**kept)


def _evaluate(player: Player) -> dict[int, Evaluation]:
    """By boundary, on the tasks that the run played then."""
    experiment, config, evaluations = player.experiment, player.experiment.config, {}
    with in_project(player.folder), experiment.env_pool() as pool:
        check_sources(player.folder)
        evaluator = Evaluator(experiment.schedule, config.evaluation, player.seed, pool)
        evaluator.scoreboard = player.scoreboard
        evaluator.untrained.values = last_checkpoint(player.folder)["evaluator"]["untrained"]
        if evaluator.untrained.values is None:
            evaluator.untrained.draw(experiment.learner)
        # Inference keeps only its newest model of the tasks.
        for boundary in player.boundaries[-1 if config.task_inference else 0 :]:
            player.rewind(boundary)
            played = (player.sequence.tasks[index] for index in player.scoreboard.row(boundary))
            if tasks := [player.task(task.name) for task in played if not task.is_scored_in_training]:
                evaluations[boundary] = evaluator.evaluate(
                    experiment.policy, tasks, experiment.learner, tasks[0], boundary
                )
    return evaluations


def _episode_table(run: Run, evaluations: dict[int, Evaluation]) -> pd.DataFrame:
    steps, keys = [0, *run.record.boundaries], ["step", "boundary", "task_index"]
    rows = [
        {"step": steps[boundary], "segment": boundary, "boundary": True, "task_index": task, "episode": number}
        | {"return": each.total, "length": each.length, "capped": each.capped, "success": each.success}
        for boundary, evaluation in evaluations.items()
        for task, episodes in evaluation.episodes.items()
        for number, each in enumerate(episodes)
    ]
    first = run.evaluations.drop(columns="score")
    is_replaced = first.set_index(keys).index.isin([tuple(row[key] for key in keys) for row in rows])
    table = pd.concat([first[~is_replaced], pd.DataFrame(rows)]).sort_values(keys, kind="stable")
    return table.assign(task="").astype({"boundary": int, "capped": int})
