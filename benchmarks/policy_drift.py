"""How far each run's final policy lies from the one that it had just after learning each task.

The divergence is measured on states that the earlier policy plays. It has far less noise than a return. Under DQN it is
that of a softmax of the scaled Q-values, which does not compare with PPO's.

python benchmarks/policy_drift.py STUDY_FOLDER
"""

from collections.abc import Iterator

from stored_runs import Row, StoredRun, print_for_study


def divergences(run: StoredRun) -> Iterator[Row]:
    """KL(earlier ‖ final) in nats, for each visit before the last."""
    final, acting = run.model.copy(), run.model.blueprint.outputs[0]
    for segment in run.experiment.sequence.segments[:-1]:
        (task,) = segment.tasks
        run.rewind(segment.index + 1)
        states, told = run.play(task), run.experiment.told(task)
        then, now = (model.outputs(states, told)[acting] for model in (run.model, final))
        yield {"visit": segment.index + 1, "task": task.name, "drift": float(now.divergence(then).mean())}


if __name__ == "__main__":
    print_for_study(divergences, __doc__)
