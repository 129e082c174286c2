"""How far a run's final policy lies from the one that it had just after each visit."""

from pathlib import Path

from clrl.analysis.rewinding import StoredRun
from clrl.runs.machine import claim_machine


def policy_drift(path: Path) -> list[tuple[int, str, float]]:
    """Each visit but the last: its position, its task, and KL(earlier ‖ final) on states that the earlier one plays."""
    with claim_machine():
        run, rows = StoredRun(path), []
        final, acting = run.model.copy(), run.model.blueprint.outputs[0]
        for segment in run.experiment.sequence.segments[:-1]:
            (task,) = segment.tasks
            run.rewind(segment.index + 1)
            states, number = run.play(task), run.experiment.schedule.task_number(task)
            then, now = (model.outputs(states, number)[acting] for model in (run.model, final))
            rows.append((segment.index + 1, task.name, float(now.divergence(then).mean())))
    return rows
