"""What TensorBoard shows. As a script, this writes the manual's table of tags."""

import re

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.compat.proto.summary_pb2 import DATA_CLASS_BLOB_SEQUENCE, DATA_CLASS_SCALAR
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout
from tensorboard.plugins.hparams import metadata as hparams

import clrl
from clrl.runs.records import dashboard, tags
from clrl.runs.storage.results import Results
from tests.evaluation.test_baselines import config, cue
from tests.helpers import ROOT, small, toy

PAGE = ROOT / "docs/metrics.md"
HEADER = "| Tag | Measures | Unit | Better |\n|---|---|---|---|\n"


def with_table(page):
    rows = (f"| `{tag}` | {what} | {unit} | {good} |\n" for tag, (what, unit, good) in tags.catalog().items())
    return re.sub(
        rf"{re.escape(HEADER)}(\|.*\n)*", lambda _: HEADER + "".join(rows).replace("| neither |", "| |"), page
    )


def read(run):
    return EventAccumulator(str(run.path), {"tensors": 0}).Reload()


def charts(events):
    (event,) = events.Tensors("custom_scalars__config__")
    layout = Layout.FromString(event.tensor_proto.string_val[0])
    return {group.title: {chart.title: list(chart.multiline.tag) for chart in group.chart} for group in layout.category}


def curves(events):
    return events.PluginTagToContent("scalars").keys()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    tasks = cue("matrix"), cue("no high (1)", high=None)
    probed = config(*tasks, methods=small("continual_backprop", "pseudo_rehearsal"), log_every=64)
    probed["evaluation"] |= {"probe_states": 32}
    return clrl.train(probed, tmp_path_factory.mktemp("run"))


def test_the_manuals_table_is_the_catalog():
    assert HEADER in PAGE.read_text() and with_table(PAGE.read_text()) == PAGE.read_text()


def test_every_tag_is_described_from_the_catalog(run):
    events = read(run)
    shown = [*curves(events), *events.PluginTagToContent("images"), *events.PluginTagToContent("text")]
    assert set(curves(events)) == set(run.scalars["tag"]) and "retention/matrix" in shown
    for tag in shown:
        assert re.search(r"\. Unit: .+ is better\.$", events.SummaryMetadata(tag).summary_description), tag
    assert tags.describe("critic/loss/td").startswith("For the critic. Loss")


def test_a_curves_first_point_states_its_kind_so_that_the_default_loader_keeps_its_description(run):
    (path,), first = run.path.glob("events.*"), {}
    for event in LegacyEventFileLoader(str(path)).Load():
        first = {
            value.tag: value.metadata
            for value in event.summary.value
            if value.WhichOneof("value") in ("simple_value", "image")
        } | first
    assert {metadata.data_class for metadata in first.values()} == {DATA_CLASS_SCALAR, DATA_CLASS_BLOB_SEQUENCE}


@pytest.mark.parametrize(
    ("tag", "good"),
    [("eval/a/score", "Higher"), ("plasticity_loss/dormant/dense1", "Lower"), ("plasticity/dormant/a", "Neither")],
)
def test_a_description_says_which_way_is_good(tag, good):
    assert good in tags.describe(tag)


def test_the_first_charts_each_match_a_curve_and_show_the_boundaries(run):
    events = read(run)
    layout = charts(events)
    assert list(layout) == ["Score", "Retention", "Loss of plasticity"]
    for patterns in (patterns for group in layout.values() for patterns in group.values()):
        assert all(any(re.search(pattern, tag) for tag in curves(events)) for pattern in patterns), patterns
    flags = run.scalars.query("tag == 'sequence/boundaries'")
    assert flags["step"][flags["value"].diff().fillna(0) != 0].tolist() == [704] and len(flags) == 4


def test_hparams_has_every_setting_and_leaves_the_columns_to_tensorboard(run):
    found = read(run).PluginTagToContent("hparams")
    (content,) = found.values()
    settings = hparams.parse_session_start_info_plugin_data(content).hparams
    assert hparams.EXPERIMENT_TAG not in found
    assert settings["sequence.tasks.1.kwargs.rule"].number_value == 1 and "evaluation.episodes" in settings
    assert settings["methods.continual_backprop.replacement_rate"].number_value == 0.05


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("count", [25, pytest.param(100, marks=pytest.mark.slow)])
def test_a_long_sequence_has_few_tags(count, out):
    long = toy(tasks=1, steps=4, evaluation={"tasks": "current", "episodes": 1, "probe_states": 8})
    long["sequence"]["tasks"][0] |= {"repeat": count, "high": 1000}
    events = read(clrl.train(long, out()))
    assert len(curves(events)) < 90
    assert all(any(re.search(own, tag) for tag in curves(events)) for own, _ in charts(events)["Score"].values())


def test_a_groups_retention_is_that_of_its_learned_tasks_once_all_were_played():
    groups, played = {"g": [0, 1, 2]}, {0: {"retention": 0.2}, 1: {"retention": 0.6}, 2: {}}
    assert dashboard.averages(played, groups, {0, 1}) == {"retention/g": pytest.approx(0.4)}
    assert dashboard.averages(played, groups, {0, 1, 2}) == {}


def test_the_picture_scales_a_task_without_a_high_to_its_best_return():
    returns = [[10, 100], [60, 600], [35, 1100]]
    fields = {"tasks": ["a", "b"], "order": [[0], [1]], "low": [10, 100], "high": [110, None], "returns": returns}
    scores = dashboard.matrix_scores(Results(status="complete", **fields))
    np.testing.assert_allclose(scores, [[0, 0], [0.5, 0.5], [0.25, 1]])


if __name__ == "__main__":
    PAGE.write_text(with_table(PAGE.read_text()))
