import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PolyCollection
from scipy import stats

import clrl
from clrl.analysis.comparison import compare
from clrl.analysis.gathering import gather
from clrl.analysis.study import load_study
from clrl.reports import compass, matrices, points, scores, timelines
from clrl.reports.findings import findings_of
from clrl.reports.lines import draw_seeds
from clrl.reports.notes import notes_on
from clrl.reports.style import Style, house_style, new_figure, pages, styles_of
from clrl.reports.tables import detail_tables
from clrl.runs.records.curves import Curve
from tests.studies.synthetic import config_of, write_manifest, write_run, write_study

NAMES = ["<script>alert(1)</script>", r"=_$\frac{$ ../../日本"]
RETURNS = np.array([[0, 0], [80, 10], [20, 60]])


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return clrl.report(write_study(tmp_path_factory.mktemp("study"), NAMES, ["$a^", "<b>"], range(3), friction=True))


@pytest.fixture(scope="module")
def study(report):
    return report.path.parents[1]


def test_the_page_stands_alone_opens_with_the_table_and_keeps_names_as_text(study):
    page = Page(study / "report" / "report.html")
    assert page.tags.index("table") < page.tags.index("img")
    assert not {"script", "b", "link"} & set(page.tags)
    assert all(name in page.text for name in NAMES)
    assert len(page.links) == len(list(study.glob("report/figures/*.png")))
    assert all(link.startswith("data:image/png;base64,") for link in page.links)


def test_every_figure_and_table_is_there_in_every_format(study):
    figures = {path.stem for path in study.glob("report/figures/*")}
    plain = {"summary", "curves", "matrices", "learned-against-forgetting", "score-against-memory", "plasticity"}
    assert {name for name in figures if not name.startswith("compass-")} == {
        *plain,
        "average",
        "plasticity-gap",
        "raw-probes",
    }
    assert len(figures) == 11
    for name in figures:
        assert (study / "report" / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (study / "report" / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    tables = ("summary", "retention", "learning", "raw-probes", "costs", "tasks", "variants")
    expected = {f"{name}.{ending}" for name in tables for ending in ("csv", "md", "tex")}
    assert {path.name for path in study.glob("report/tables/*")} == expected


def test_the_table_holds_the_runs_means_and_the_loaders_intervals(study):
    row = pd.read_csv(study / "report" / "tables" / "summary.csv").iloc[1]
    finals = [json.loads(path.read_text())["returns"][-1] for path in study.glob("runs/run-1-*/results.json")]
    assert (row["variant"], row["seeds"]) == (f"'{NAMES[1]}", 3)
    assert row["final_score"] == pytest.approx(np.mean(finals) / 100)
    loaded = load_study(study).summary.set_index(["variant", "metric"]).loc[NAMES[1], "final_score"]
    assert [row["final_score_low"], row["final_score_high"]] == pytest.approx([loaded["low"], loaded["high"]])
    by_task = pd.read_csv(study / "report" / "tables" / "tasks.csv").iloc[2:]
    assert by_task["final_return"].tolist() == pytest.approx(np.mean(finals, axis=0))


def test_the_compass_file_is_what_the_generator_reads(study):
    entries = [json.loads(path.read_text())["entries"][0] for path in sorted(study.glob("report/compass/*.json"))]
    assert {entry["color"] for entry in entries} <= {"magenta", "green", "blue", "orange", "cyan", "brown"}
    assert r"\textless{}script\textgreater{}" in entries[0]["label"] + entries[1]["label"]
    assert [(len(entry["inner_level"]), len(entry["outer_level"])) for entry in entries] == [(11, 15)] * 2
    unreported = [key for key, value in entries[0]["outer_level"].items() if not value]
    assert unreported == ["communication", "openness", "generated_data"]


@pytest.mark.parametrize(
    ("traits", "needs", "changes", "expected"),
    [
        ([], [], {}, {}),
        (["generative"], ["boundaries"], {}, {"generative": 2}),
        (["generative"], [], {"methods": {"own": {"generator": "noise"}}}, {}),
        (["multiple_models"], ["identity"], {"agent": {"task_identity": "none"}}, {"multiple_models": 1}),
        ([], ["boundaries"], {"sequence": {"hide_identity": True}}, {"task_agnostic": 1}),
        (["online"], [], {"agent": {"task_identity": "none"}}, {"task_agnostic": 2, "online": 2}),
        ([], [], {"agent": {"boundary": {"replay_buffer": "keep"}}}, {"episodic_memory": 2}),
    ],
)
def test_the_star_follows_from_what_is_declared(traits, needs, changes, expected):
    method = type("Own", (clrl.Method,), {"traits": frozenset(traits), "needs": frozenset(needs)})
    levels = compass.inner_level(config_of(["a"], methods=["own"]) | changes, {"own": method})
    assert {key: level for key, level in levels.items() if level} == expected


def test_a_report_says_what_it_lacks(tmp_path):
    config = config_of(["a"], methods=["mystery", "pseudo_rehearsal"])
    text = Page(clrl.report([write_run(tmp_path / "run", config, [[0], [50]])], tmp_path / "out").path).text
    assert "mystery is not one of clrl's methods" in text
    assert "they need the run's checkpoints" in text
    assert "Too few seeds" in text


@pytest.mark.slow
def test_sequences_get_their_own_sections_and_a_new_report_leaves_no_stale_file(tmp_path):
    write_run(tmp_path / "runs" / "one", config_of(["a", "b"], high=None), RETURNS[:2], order=[[0, 1]], costs=[])
    (tmp_path / "runs" / "one" / "scalars.csv").unlink()
    write_run(tmp_path / "runs" / "two", config_of(["c"]), [[0], [5]], status="running")
    report = clrl.report([tmp_path / "runs"], tmp_path / "out")
    assert [section.title for section in report.sections] == ["a, b", "c"]
    assert [line.partition(":")[0] for line in report.findings] == ["On a, b, fine-tuning"]
    assert all(words in Page(report.path).text for words in ("not comparable", "raw returns", "(1 running)"))
    (tmp_path / "out" / "sequence-1" / "mine.txt").touch()
    shutil.rmtree(tmp_path / "runs")
    (tmp_path / "runs").mkdir()
    write_manifest(tmp_path / "runs", {"waiting": (config_of(["a"]), [{"seed": 0}])})
    assert "waiting (1 pending)" in Page(clrl.report([tmp_path / "runs"], tmp_path / "out").path).text
    assert [path.name for path in tmp_path.glob("out/sequence-*/**/*.*")] == ["mine.txt"]


def drawn(monkeypatch, module, draw, path):
    """The figures themselves, in place of their files."""
    monkeypatch.setattr(module, "picture", lambda name, caption, figure: figure)
    (comparison,) = compare(gather([path]))
    with house_style():
        return list(draw(comparison, styles_of(comparison)))


def seed_lines(axes):
    lines = [each for each in axes.collections if isinstance(each, LineCollection) and each.get_zorder() > 0]
    return [segment[:, 1] for each in lines for segment in each.get_segments()]


@pytest.mark.parametrize(("seeds", "thin", "bands"), [(1, 0, 0), (5, 5, 0), (6, 0, 1)])
def test_curves_are_the_mean_score_with_each_of_a_few_seeds_or_a_band(tmp_path, monkeypatch, seeds, thin, bands):
    for seed in range(seeds):
        write_run(tmp_path / str(seed), config_of(["a", "b"], seed), RETURNS + 2 * seed)
    second = drawn(monkeypatch, scores, scores.task_curves, tmp_path)[0].axes[1]
    np.testing.assert_allclose(second.lines[0].get_ydata(), (RETURNS[:, 1] + seeds - 1) / 100)
    assert [(patch.get_x(), patch.get_width()) for patch in second.patches] == [(1000, 1000)]
    np.testing.assert_allclose(seed_lines(second), [(RETURNS[:, 1] + 2 * seed) / 100 for seed in range(thin)])
    assert sum(isinstance(each, PolyCollection) for each in second.collections) == bands
    low, high = second.get_ylim()
    assert -0.05 < low < (0 if seeds < 6 else 0.02) and (0.58 + 0.02 * seeds if seeds < 6 else 0.66) < high < 0.75


def test_no_line_shows_a_task_as_learned_before_its_turn(tmp_path, monkeypatch):
    write_run(
        tmp_path / "run", config_of(["a", "b", "c"]), [[0, 5, 0], [80, None, None], [None, 60, None], [20, 40, 9]]
    )
    first, second, _ = drawn(monkeypatch, scores, scores.task_curves, tmp_path)[0].axes
    assert [list(line.get_xdata()) for line in first.lines] == [[0, 1000, 3000]]
    assert [list(line.get_xdata()) for line in second.lines] == [[0], [2000, 3000]]


def test_each_runs_line_breaks_before_its_own_turn_where_the_visits_differ(tmp_path, monkeypatch):
    returns = np.array([[0, 5], [80, None], [20, 60]])
    write_run(tmp_path / "ab", config_of(["a", "b"]), returns)
    write_run(tmp_path / "ba", config_of(["a", "b"], methods=["ewc"]), returns[:, ::-1], order=[[1], [0]])
    for axes in drawn(monkeypatch, scores, scores.task_curves, tmp_path)[0].axes:
        assert sorted(list(line.get_xdata()) for line in axes.lines) == [[0], [0, 1000, 2000], [2000]]


def test_every_panel_shows_a_score_of_one_once_a_task_passes_it(tmp_path, monkeypatch):
    write_run(tmp_path / "run", config_of(["a", "b"]), RETURNS * [4, 1])
    for axes in drawn(monkeypatch, scores, scores.task_curves, tmp_path)[0].axes:
        assert list(axes.lines[-1].get_ydata()) == [1, 1] and axes.get_ylim()[1] > 1


def test_the_average_is_over_the_trained_tasks_where_all_were_played(tmp_path, monkeypatch):
    returns = [[0, 10, 99], [80, None, None], [20, 60, 99]]
    write_run(tmp_path / "run", config_of(["a", "b", "unseen"]), returns, order=[[0], [1]])
    (figure,) = drawn(monkeypatch, scores, scores.average_curves, tmp_path)
    np.testing.assert_allclose(figure.axes[0].lines[0].get_xydata(), [[0, 0.05], [2000, 0.4]])


def test_a_long_sequence_is_shown_in_blocks_that_are_whole_or_left_out(tmp_path, monkeypatch):
    full = np.add.outer(np.arange(31.0), 2 * np.arange(30))
    played = (np.arange(31) % 15 == 0)[:, None] | np.eye(31, 30, -1, dtype=bool)
    write_run(tmp_path / "run", config_of([f"t{n}" for n in range(30)]), np.where(played, full, np.nan))
    by_block = full[::15].reshape(3, 10, 3).mean(-1) / 100
    (figure,) = drawn(monkeypatch, scores, scores.task_curves, tmp_path)
    assert [axes.get_title() for axes in figure.axes][::9] == ["tasks 1–3", "tasks 28–30"]
    heights = [np.concatenate([line.get_ydata() for line in axes.lines]) for axes in figure.axes]
    np.testing.assert_allclose(heights, by_block.T)
    assert [(patch.get_x(), patch.get_width()) for patch in figure.axes[1].patches] == [(3000, 3000)]
    _, so_far, just_trained = (
        axes.lines[0] for axes in drawn(monkeypatch, scores, scores.average_curves, tmp_path)[0].axes
    )
    np.testing.assert_allclose(so_far.get_xydata(), [[1000, 0.01], [15_000, 0.29], [30_000, 0.59]])
    np.testing.assert_allclose(just_trained.get_ydata(), full.diagonal(-1) / 100)
    axes = drawn(monkeypatch, matrices, lambda comparison, _: matrices.matrices(comparison), tmp_path)[0].axes[0]
    np.testing.assert_allclose(axes.images[0].get_array(), by_block)
    assert [label.get_text() for label in axes.get_yticklabels()] == ["0", "15", "30"]
    tables = {table.name: table for table in detail_tables(compare(gather([tmp_path]))[0])}
    assert [line.estimates[1].value for line in tables["blocks"].lines] == pytest.approx(by_block[-1])
    assert len(tables["tasks"].lines) == 30


def test_users_probes_have_a_figure_and_a_band_stays_inside_a_shares_range(tmp_path, monkeypatch):
    for seed in range(6):
        run = write_run(tmp_path / str(seed), config_of(["a", "b"], seed), RETURNS)
        rows = [f"{s},{tag},{int(seed == 0)}" for s in (0, 9) for tag in ("plasticity/dormant/trunk.a", "probe/own")]
        (run / "scalars.csv").write_text("\n".join(["step,tag,value", *rows, ""]))
    share, own = (figure.axes[0] for figure in drawn(monkeypatch, timelines, timelines.probe_curves, tmp_path))
    assert (share.get_ylabel(), own.get_ylabel()) == ("dormant share,\npolicy", "own")
    assert share.dataLim.ymin == 0 > own.dataLim.ymin


@pytest.mark.slow
def test_variants_columns_and_width_can_be_chosen_and_change_no_number(study, tmp_path, cli):
    options = ("--variant", NAMES[1], "--column", "gain_over_baseline", "--column", "final_score", "--width", 3.25)
    assert cli("report", study, "--out", tmp_path, *options)[0] == 0
    table = pd.read_csv(tmp_path / "tables" / "summary.csv")
    assert table["variant"].tolist() == [f"'{NAMES[1]}", "reference: from scratch"]
    assert list(table)[2::4] == ["gain_over_baseline", "final_score"]
    whole = load_study(study).summary.set_index(["variant", "metric"]).loc[NAMES[1], "gain_over_baseline"]
    assert table.iloc[0, 2:5].tolist() == pytest.approx(whole[["value", "low", "high"]].tolist())
    figures = [path for path in tmp_path.glob("figures/*.pdf") if not path.name.startswith("compass")]
    assert len(figures) == 9
    assert all(b"/MediaBox [ 0 0 234 " in path.read_bytes() for path in figures)


def test_seeds_in_different_orders_are_not_averaged_over_time(tmp_path, monkeypatch):
    for seed, order in enumerate(([[1], [0]], [[0], [1]])):
        write_run(tmp_path / str(seed), config_of(["a", "b"], seed), RETURNS * (seed + 1), order=order)
    (figure,) = drawn(monkeypatch, scores, scores.task_curves, tmp_path)
    np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), RETURNS[:, 0] / 100)
    assert figure.legends[0].get_texts()[0].get_text() == "fine-tuning (seed 0 only)"


def test_friction_is_marked(study, monkeypatch):
    figure, _ = drawn(monkeypatch, timelines, timelines.probe_curves, study)
    physics = json.loads((study / "runs" / "run-0-0" / "results.json").read_text())["physics"]
    assert figure.axes[0].get_ylabel() == "friction"
    assert [float(text.get_text()) for text in figure.axes[0].texts] == pytest.approx(
        [each["friction"] for each in physics], rel=0.05
    )


def test_many_variants_stay_apart(tmp_path, monkeypatch):
    write_study(tmp_path, [f"v{number}" for number in range(23)], ["a", "b"], [0])
    (comparison,) = compare(gather([tmp_path]))
    styles = styles_of(comparison)
    assert len({(style.colour, style.marker) for style in styles.values()}) == 23
    assert all(len({styles[variant].colour for variant in page}) == len(page) for page in pages(comparison))
    assert {variant for page in pages(comparison) for variant in page} == set(comparison.variants)
    axes = drawn(monkeypatch, points, points.trade_offs, tmp_path)[0].axes[0]
    expected = [(row.metrics[0]["forgetting"], row.metrics[0]["learned_score"]) for row in comparison.rows]
    assert [(text.get_text(), text.xy) for text in axes.texts] == [(str(n), xy) for n, xy in enumerate(expected, 1)]


def test_notes_name_failures_and_unlearned_tasks(tmp_path):
    write_run(tmp_path / "0", config_of(["a"]), [[0], [1]], warnings=["Task 'a' was never learned."])
    write_run(tmp_path / "1", config_of(["a"], 1), [[0], [1]], status="failed", error="loss is NaN")
    notes = " ".join(notes_on(compare(gather([tmp_path]))[0]))
    assert "Seed 1 of fine-tuning failed: loss is NaN" in notes
    assert "never learned. In: fine-tuning (seed 0)" in notes


def test_notes_say_which_metrics_a_sparse_evaluation_costs(tmp_path):
    write_run(tmp_path / "0", config_of(["a", "b"]), [[0, 0], [80, None], [20, 60]])
    notes = " ".join(notes_on(compare(gather([tmp_path]))[0]))
    assert "Forward transfer needs each task before training and just before its first visit" in notes
    assert "Forgetting needs" not in notes


def test_the_baseline_and_the_statistic_can_be_chosen(tmp_path):
    for seed, shift in enumerate((0, 10, 20, 1000)):
        write_run(tmp_path / f"e{seed}", config_of(["a"], seed, ["ewc"]), [[0], [shift]])
        write_run(tmp_path / f"f{seed}", config_of(["a"], seed), [[0], [5]])
    (comparison,) = compare(gather([tmp_path]), "iqm", "ewc")
    plain, ewc = comparison.rows
    assert comparison.estimate(ewc, "final_score").value == pytest.approx(0.15)
    assert comparison.estimate(plain, "probability_of_improvement").value == 0.25


@pytest.mark.parametrize("cycles", [1, 35])
def test_no_point_of_the_training_return_mixes_two_tasks(cycles, tmp_path, monkeypatch):
    order = [[0], [1]] * cycles
    write_run(tmp_path / "run", config_of(["a", "b"]), [[1, 100]] * (len(order) + 1), order, points=1237)
    figure, _ = drawn(monkeypatch, timelines, timelines.probe_curves, tmp_path)
    paid = [set(line.get_ydata()) for line in figure.axes[0].lines]
    assert paid == [{1.0}, {100.0}] * cycles


def test_a_visit_with_a_single_episode_keeps_its_point():
    curve = Curve(np.array([*range(1, 1001), 1800]), np.array([1.0] * 1000 + [100.0]))
    axes = new_figure(2).subplots()
    timelines._draw_by_visit(axes, [curve], Style("#000000", "o", "-"), [[1000, 2000]])
    dense, sparse = axes.lines
    assert set(dense.get_ydata()) == {1.0}
    assert sparse.get_xydata().tolist() == [[1800, 100]]


def test_each_seed_keeps_all_its_points_and_the_mean_needs_every_seed():
    curves = [Curve(np.arange(1, 7), np.arange(6.0)), Curve(np.array([4]), np.array([9.0]))]
    draw_seeds(axes := new_figure(2).subplots(), curves, Style("#000000", "o", "-"))
    assert [line.tolist() for line in seed_lines(axes)] == [[0, 1, 2, 3, 4, 5], [9]]
    assert axes.lines[0].get_xydata().tolist() == [[4, 6]]
    assert axes.collections[-1].get_offsets().tolist() == [[4, 9]]


def test_seeds_whose_visits_end_at_different_steps_are_each_drawn_by_their_own(tmp_path, monkeypatch):
    for seed, ends in enumerate(([400, 1400], [1000, 2000])):
        run = write_run(tmp_path / str(seed), config_of(["a", "b"], seed), RETURNS, boundaries=ends, steps=ends[1])
        rows = [f"{step},train/return,{1 if step <= ends[0] else 100}" for step in range(200, ends[1] + 1, 200)]
        (run / "scalars.csv").write_text("\n".join(["step,tag,value", *rows, ""]))
    axes = drawn(monkeypatch, timelines, timelines.probe_curves, tmp_path)[0].axes[0]
    assert [set(line) for line in seed_lines(axes)] == [{1}, {1}, {100}, {100}]
    assert axes.get_xlim() == (0, 2000)
    assert not drawn(monkeypatch, scores, scores.task_curves, tmp_path)[0].axes[0].patches
    assert "Mean steps: fine-tuning 1,700" in " ".join(notes_on(compare(gather([tmp_path]))[0]))


def test_iqm_and_improvement_are_taken_over_tasks_as_rliable_takes_them(tmp_path):
    finals = dict(zip(("", "ewc"), np.random.default_rng(0).uniform(0, 100, (2, 5, 3)) * [1, 0.1, 3], strict=True))
    for method, runs in finals.items():
        for seed, final in enumerate(runs):
            write_run(tmp_path / f"{method}{seed}", config_of([*"abc"], seed, method.split()), [final] * 4)
    (comparison,) = compare(gather([tmp_path]), "iqm")
    found = {
        key: comparison.estimate(comparison.rows[1], key).value for key in ("final_score", "probability_of_improvement")
    }
    wins = [
        stats.mannwhitneyu(ours, theirs).statistic / 25
        for ours, theirs in zip(finals["ewc"].T, finals[""].T, strict=True)
    ]
    assert found["final_score"] == pytest.approx(stats.trim_mean(finals["ewc"] / 100, 0.25, axis=None))
    assert found["probability_of_improvement"] == pytest.approx(np.mean(wins))


def test_in_a_grid_over_agents_each_variant_is_compared_with_its_own_agents_baseline(tmp_path):
    for agent, plain, ewc in (("ppo", 50, 70), ("dqn", 40, 32)):
        for methods, final in (([], plain), (["ewc"], ewc)):
            write_run(
                tmp_path / f"{agent}{final}", config_of(["a"], 0, methods, agent={"algorithm": agent}), [[0], [final]]
            )
    gains = load_study(tmp_path).metrics.set_index("final_score")["gain_over_baseline"]
    assert gains.dropna().to_dict() == pytest.approx({0.7: 0.2, 0.32: -0.08})


@pytest.mark.filterwarnings("ignore:Glyph")
def test_python_gets_the_figures_and_tables_by_name(report, study):
    assert report.figures.keys() == {path.stem for path in study.glob("report/figures/*")}
    assert report.figures["curves"].axes[0].get_title() == "$a^"
    assert report.figures["curves"]._repr_png_().startswith(b"\x89PNG")
    written = pd.read_csv(study / "report/tables/summary.csv")
    pd.testing.assert_frame_equal(report.tables["summary"].iloc[:, 1:], written.iloc[:, 1:])
    assert report.tables["summary"]["variant"][1] == NAMES[1]


def test_lost_plasticity_is_drawn_from_its_own_curves_and_raw_probes_apart(tmp_path, monkeypatch):
    run = write_run(tmp_path / "run", config_of(["a", "b"]), RETURNS)
    tags = {"plasticity/dormant/trunk.a": 0.9, "plasticity_loss/dormant/a": 0.1, "plasticity_loss/dormant/b": 0.3}
    (run / "scalars.csv").write_text("step,tag,value\n" + "".join(f"9,{tag},{value}\n" for tag, value in tags.items()))
    lost, raw = (figure.axes for figure in drawn(monkeypatch, timelines, timelines.probe_curves, tmp_path))
    assert [[axes.lines[0].get_ydata()[0] for axes in each] for each in (lost, raw)] == [[pytest.approx(0.2)], [0.9]]
    tables = {table.name: table.frame() for table in detail_tables(compare(gather([tmp_path]))[0])}
    assert tables["learning"]["plasticity_loss_dormant"][0] == pytest.approx(0.2)
    assert "dormant_units" not in tables["learning"]


def test_a_finding_speaks_of_retention_only_where_a_run_judged_the_task_learned(tmp_path):
    verdicts = {"format_version": 2, "baseline": [20, 0, 0]}
    returns = [[0, 0, 0], [100, 0, 0], [50, 90, 0], [40, 90, 70]]
    write_run(tmp_path / "0", config_of([*"abc"]), returns, learned_at=[1, None, 3], **verdicts)
    write_run(tmp_path / "1", config_of([*"abc"], 1), returns, learned_at=[None, None, 3], **verdicts)
    assert findings_of(compare(gather([tmp_path]))[0]) == [
        "fine-tuning: learned a in 1 of 2 seeds (return 100) and kept 25% of the gain; b was not learned; "
        "learned c (return 70.00)."
    ]


@pytest.mark.parametrize(("has_old_run", "kept"), [(False, 25), (True, 40)])
def test_a_report_counts_the_retention_of_all_runs_from_one_zero(has_old_run, kept, tmp_path):
    returns = [[0, 0], [100, 0], [40, 90]]
    verdicts = {"format_version": 2, "untrained": [20, 0], "baseline": [20, 0], "learned_at": [1, 2]}
    write_run(tmp_path / "new", config_of(["a", "b"]), returns, **verdicts)
    if has_old_run:
        write_run(tmp_path / "old", config_of(["a", "b"], 1), returns, format_version=1, retention=[0.4, 1])
    [comparison] = compare(gather([tmp_path]))
    tasks = next(table.frame() for table in detail_tables(comparison) if table.name == "tasks")
    assert (tasks["seeds"][0], tasks["retention"][0]) == (1 + has_old_run, pytest.approx(kept / 100))
    assert f"kept {kept}% of the gain" in findings_of(comparison)[0]
    assert any("`low`" in note for note in notes_on(comparison)) == has_old_run


@pytest.mark.parametrize(
    ("baseline", "learned_at", "finding"),
    [
        ([None] * 4, [None] * 4, "none of the 4 tasks was judged"),
        ([50, 50, None, None], [1, None, None, None], "learned 1 of 2 judged tasks and kept none of the gain"),
        ([0] * 4, [1, 2, None, 4], "learned 3 of 4 tasks and kept 40% of the gain"),
    ],
)
def test_a_finding_on_many_tasks_counts_only_those_that_were_judged(baseline, learned_at, finding, tmp_path):
    returns = [[0] * 4, *[[100] * 4] * 3, [40] * 4]
    write_run(tmp_path / "0", config_of([*"abcd"]), returns, learned_at=learned_at, baseline=baseline, format_version=2)
    assert findings_of(compare(gather([tmp_path]))[0]) == [f"fine-tuning: {finding}."]
