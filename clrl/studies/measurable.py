"""Whether a run could give the metric that it is to be tuned on."""

import numpy as np

from clrl.common.errors import ConfigError
from clrl.evaluation import references
from clrl.evaluation.catalog import USERS_PROBES
from clrl.evaluation.metrics import NEEDS, known, retention_metrics
from clrl.evaluation.plan import EvaluationPlan
from clrl.runs.experiment import Experiment


def check_measurable(metric: str, experiment: Experiment) -> None:
    if need := _unmet_need(metric, experiment):
        raise ConfigError(f"tuning.metric: these runs would have no {metric}. It needs {need}.")


def _unmet_need(metric: str, experiment: Experiment) -> str | None:
    config, sequence = experiment.config, experiment.sequence
    order = [[task.index for task in segment.tasks] for segment in sequence.segments]
    played, plan = np.full((len(order) + 1, len(sequence.tasks)), np.nan), EvaluationPlan(sequence, config.evaluation)
    for boundary, row in enumerate(played):
        trained = order[boundary - 1] if boundary else []
        row[[t.index for t in plan.tasks(boundary, True) if t.index in trained or not t.is_scored_in_training]] = 0
    values = retention_metrics(played, order) | {"omega_new": references.omega_new(played, order)}
    if metric in values and values[metric] is None:
        return "several tasks in a row"
    if metric in NEEDS and known(values[metric]) is None:
        return f"{NEEDS[metric]}, as under evaluation.tasks: all"
    firsts = {tasks[0]: row for row, tasks in reversed([*enumerate(order)])}
    if metric == "learning_curve_area" and (len(order[0]) > 1 or np.isnan(played[[*firsts.values()], [*firsts]]).any()):
        return "each task to be played just before a visit of its own"
    if metric == "clipped_final_score" and any(sequence.tasks[task].score_range()[1] is None for task in firsts):
        return "a high for every task"
    if metric == "inference_accuracy" and config.task_inference is None:
        return "task_inference"
    probes = [USERS_PROBES + name.rpartition(":")[2] for name in config.evaluation.probes]
    if metric.startswith(USERS_PROBES) and not metric.startswith(tuple(probes)):
        return "that probe under evaluation.probes"
    is_probe = any(word in metric for word in ("dormant", "rank", "magnitude", "plasticity"))
    return "evaluation.probe_states above 0" if is_probe and not config.evaluation.probe_states else None
