"""How many of the ReLU units that end dormant under continual backprop alone are too young for it to replace.

python benchmarks/dormant_ages.py STUDY_FOLDER
"""

from collections.abc import Iterator

from stored_runs import Row, StoredRun, print_for_study

from clrl.methods.plasticity.continual_backprop import ContinualBackprop


def count_by_layer(run: StoredRun) -> Iterator[Row]:
    method = run.experiment.learner.methods["continual_backprop"]
    assert isinstance(method, ContinualBackprop)
    run.require(all(units.activation == "relu" for units in method.layers.values()), "ReLU units")
    task = run.experiment.sequence.segments[-1].tasks[0]
    for layer, hidden in run.model.infer(run.play(task), run.experiment.schedule.task_number(task)).activations.items():
        responsive = (hidden > 0).movedim(1, 0).flatten(1).float().mean(1).cpu().numpy()
        dormant, young = responsive <= 0.01, method.ages[layer] <= method.settings.maturity
        counts = {"young": young.sum(), "dormant": dormant.sum(), "dormant_and_young": (dormant & young).sum()}
        yield {"layer": layer, "units": len(young), **counts}


if __name__ == "__main__":
    print_for_study(count_by_layer, __doc__, methods={"continual_backprop"})
