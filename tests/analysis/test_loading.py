import json
import shutil

import numpy as np
import pytest

from clrl.analysis.study import load_study
from clrl.common.errors import ConfigError
from clrl.evaluation.catalog import AGAINST_OTHER_RUNS, OF_ONE_RUN
from clrl.methods.regularization.ewc import EWC
from clrl.runs.records.measures import own_metrics
from clrl.runs.stored_run import load_run
from tests.studies.synthetic import config_of, write_manifest, write_run

TASKS = ["a", "b"]
# Two evaluations in each segment. The retention matrix is rows 0, 2 and 4.
RETURNS = np.array([[0, 0], [40, 0], [80, 10], [50, 30], [20, 60]])
SCRATCH = {"a": [[0], [40], [80]], "b": [[0], [60], [100]]}


def make_study(path, seeds=(0,), high=100.0, scratch=None, physics=None, references=("scratch",), **more):
    """`scratch` and `physics` are functions of the seed."""
    trials, config = [], config_of(TASKS, high=high)
    for seed in seeds:
        own = [physics(seed) if physics else {}]
        write_run(path / "runs" / f"run{seed}", config | {"seed": seed}, RETURNS, physics=own * 2, stored=800)
        for task, returns in (scratch(seed) if scratch else SCRATCH).items():
            write_run(path / "runs" / f"{task}{seed}", config_of([task], seed, high=high), returns, physics=own, **more)
        trials.append(
            {"seed": seed, "run": f"run{seed}", "scratch": {t: f"{t}{seed}" for t in TASKS}, "joint": "joint"}
        )
    return write_manifest(path, {"own": (config, trials)}, references)


def metrics_of(path, variant="own"):
    return load_study(path).metrics.query("variant == @variant").set_index("seed")


def test_every_metric_of_a_run_worked_by_hand(tmp_path):
    row = metrics_of(make_study(tmp_path)).loc[0]
    # Areas: the agent has 0.4 on a and 0.325 on b, and a fresh one 0.4 and 0.55.
    expected = {
        "final_score": 0.4,
        "learned_score": 0.7,
        "forgetting": 0.6,
        "backward_transfer": -0.6,
        "forward_transfer": 0.1,
        "learning_curve_area": (0.4 + 1 / 3) / 2,
        "plasticity_gap": 0.225,
        "scratch_difference": -0.1125,
        "scratch_transfer": (0 - 0.225 / 0.45) / 2,
        "omega_base": 0.2 / 0.8,
        "omega_new": 0.6,
        "omega_all": 0.4 / 0.9,
        "stored_bytes": 800,
        "memory_bytes": 4800,
        "storage_efficiency": 1 - 800 / 32_000,
        "compute_efficiency": 0.25,
        "model_size_efficiency": 1,
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    scratch = metrics_of(tmp_path, "reference: from scratch").loc[0]
    assert (scratch["final_score"], scratch["train_seconds"]) == pytest.approx((0.9, 4))


def test_probes_are_the_mean_over_layers_and_the_rank_of_the_policys_last(tmp_path):
    row = metrics_of(make_study(tmp_path)).loc[0]
    last = load_study(tmp_path).scalars.query("step == 2000").set_index("tag")["value"]
    assert row["stable_rank"] == last["plasticity/stable_rank/actor.dense2"]
    assert row["dormant_units"] == pytest.approx(last.filter(like="dormant").mean())


def test_omegas_use_the_joint_reference_and_wait_for_it(tmp_path):
    make_study(tmp_path, references=("scratch", "joint"))
    assert np.isnan(metrics_of(tmp_path).loc[0, "omega_base"])
    write_run(tmp_path / "runs" / "joint", config_of(TASKS), [[0, 0], [50, 30]], order=[[0, 1]])
    assert metrics_of(tmp_path).loc[0, ["omega_base", "omega_all"]].tolist() == pytest.approx([0.4, 1])


def test_every_visit_is_compared_with_a_fresh_agents_first(tmp_path):
    config = config_of(["a"])
    write_run(tmp_path / "runs" / "run", config, [[0], [60], [100]], order=[[0], [0]])
    write_run(tmp_path / "runs" / "alone", config, [[0], [40], [90]], order=[[0], [0]])
    write_manifest(tmp_path, {"own": (config, [{"seed": 0, "run": "run", "scratch": {"a": "alone"}}])}, ["scratch"])
    assert load_study(tmp_path).visits["plasticity_gap"].tolist() == pytest.approx([0.2 - 0.3, 0.2 - 0.8])
    assert metrics_of(tmp_path).loc[0, ["plasticity_gap", "scratch_difference"]].tolist() == pytest.approx([-0.6, 0.1])


def test_a_denser_reference_curve_does_not_pass_for_a_gap(tmp_path):
    make_study(tmp_path, scratch=lambda _: SCRATCH | {"b": [[10], [29], [30], [59], [60]]})
    assert metrics_of(tmp_path).loc[0, "plasticity_gap"] == pytest.approx(0)


def by_seed(seed):
    return {task: [[0], [10], [100 + 200 * seed]] for task in TASKS}


def test_scratch_supplies_a_missing_high_averaged_over_the_seeds_of_the_same_task(tmp_path):
    make_study(tmp_path, (0, 1), high=None, scratch=by_seed)
    assert metrics_of(tmp_path)["final_score"].tolist() == pytest.approx([40 / 200] * 2)
    episodes = load_study(tmp_path).evaluations
    assert episodes["score"].tolist() == pytest.approx((episodes["return"] / 200).tolist())


def test_seeds_with_other_physics_have_their_own_high(tmp_path):
    make_study(tmp_path, (0, 1), high=None, scratch=by_seed, physics=lambda seed: {"friction": 1 + seed})
    assert metrics_of(tmp_path)["final_score"].tolist() == pytest.approx([40 / 100, 40 / 300])
    shutil.rmtree(tmp_path / "runs" / "b1")
    table = metrics_of(tmp_path)
    assert (table["final_score"].tolist(), set(table["scale"])) == ([40, 40], {"raw"})
    assert np.isnan(table.loc[1, "plasticity_gap"])


def test_a_reference_that_never_learned_supplies_no_high(tmp_path):
    row = metrics_of(make_study(tmp_path, high=None, retention=[None])).loc[0]
    assert (row["scale"], row["final_score"]) == ("raw", 40)
    assert row[["omega_base", "scratch_transfer", "clipped_final_score"]].isna().all()


def test_variants_with_different_agents_share_the_baselines_scale(tmp_path):
    variants = {}
    for name, top in (("first", 100), ("second", 400)):
        config = config_of(["a"], high=None, agent={"algorithm": name})
        write_run(tmp_path / "runs" / name, config, [[0], [50]])
        write_run(tmp_path / "runs" / f"{name}-alone", config, [[0], [top]])
        variants[name] = config, [{"seed": 0, "run": name, "scratch": {"a": f"{name}-alone"}}]
    table = load_study(write_manifest(tmp_path, variants, ["scratch"])).metrics
    assert table["final_score"].tolist() == [0.5, 0.5, 1, 4]


def test_one_run_without_a_range_makes_all_of_them_raw(tmp_path):
    for seed, low in enumerate((10, 150)):
        write_run(tmp_path / str(seed), config_of(TASKS, seed, low=None), RETURNS, low=[low, low])
    assert load_study(tmp_path).metrics["final_score"].tolist() == [40, 40]


def test_unfinished_runs_are_listed_and_not_averaged(tmp_path):
    make_study(tmp_path, (0, 1, 2, 3))
    shutil.rmtree(tmp_path / "runs" / "run3")
    (tmp_path / "runs" / "run2" / "results.json").write_text('{"format_version": 1, "status": "running", "steps": 0}')
    results = json.loads((path := tmp_path / "runs" / "run1" / "results.json").read_text())
    path.write_text(json.dumps(results | {"status": "interrupted", "returns": results["returns"][:2]}))
    study = load_study(tmp_path)
    assert study.runs["status"].tolist() == ["complete", "interrupted", "running", "pending"]
    summary = study.summary.query("variant == 'own'")
    assert set(summary["seeds"]) == {1}
    assert summary[["low", "high"]].isna().all(axis=None)


def test_loose_runs_are_grouped_by_config_and_a_seed_counts_once(tmp_path):
    for seed in range(3):
        write_run(tmp_path / f"e{seed}", config_of(TASKS, seed, ["ewc"], threads=seed + 1), RETURNS + 10 * seed - 5)
        write_run(tmp_path / f"f{seed}", config_of(TASKS, seed), RETURNS + 10 * seed)
    shutil.copytree(tmp_path / "f0", tmp_path / "copy")
    write_run(tmp_path / "g", config_of(TASKS, 0, ["ewc"]) | {"methods": {"ewc": {"strength": 1}}}, RETURNS)
    summary = load_study(tmp_path, tmp_path / "f1").summary.set_index(["metric", "variant"])
    ewc = f"ewc (strength={EWC.settings_type().strength:g})"
    assert summary.loc["final_score", "seeds"].to_dict() == {"fine-tuning": 3, ewc: 3, "ewc (strength=1)": 1}
    assert summary.loc[("probability_of_improvement", ewc), "value"] == pytest.approx(3 / 9)
    assert summary.loc[("gain_over_baseline", ewc), ["value", "low", "high"]].tolist() == pytest.approx([-0.05] * 3)


@pytest.mark.parametrize("other", [{"high": 50.0}, {"evaluation": {"max_episode_steps": 9}}])
def test_other_sequences_and_scales_are_never_pooled(tmp_path, other):
    write_run(tmp_path / "one", config_of(TASKS, 0), RETURNS)
    write_run(tmp_path / "two", config_of(TASKS, 1, **other), RETURNS)
    summary = load_study(tmp_path).summary.query("metric == 'final_score'")
    assert (summary["sequence"].nunique(), summary["seeds"].tolist()) == (2, [1, 1])


def test_a_run_by_another_trainer_needs_no_costs_probes_or_agent_settings(tmp_path):
    run = write_run(tmp_path / "sb3", config_of(TASKS, agent={"algorithm": "SAC"}), RETURNS, costs=[])
    (run / "scalars.csv").unlink()
    row = load_study(run).metrics.iloc[0]
    assert row["final_score"] == pytest.approx(0.4)
    assert row[["stored_bytes", "compute_efficiency", "stable_rank"]].isna().all()


def test_folders_without_runs_and_newer_formats_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="holds no study and no run"):
        load_study(tmp_path)
    with pytest.raises(ConfigError, match="does not exist"):
        load_study(tmp_path / "absent")
    (tmp_path / "study.json").write_text('{"format_version": 99}')
    with pytest.raises(ConfigError, match="Upgrade clrl"):
        load_study(tmp_path)


def test_pooled_transfer_against_scratch_averages_the_seeds_first_and_drops_none(tmp_path):
    # A fresh agent's areas on a and b: 0.4 and 0.55 with seed 0, and 0.2 and 1.25 with seed 1.
    other = {"a": [[0], [20], [40]], "b": [[0], [150], [200]]}
    make_study(tmp_path, (0, 1), scratch=lambda seed: other if seed else SCRATCH)
    np.testing.assert_allclose(metrics_of(tmp_path)["scratch_transfer"], [-0.25, np.nan])
    found = load_study(tmp_path).summary.set_index(["variant", "metric"]).loc["own", "pooled_scratch_transfer"]
    continual_world = ((0.4 - 0.3) / (1 - 0.3) + (0.325 - 0.9) / (1 - 0.9)) / 2
    assert (found["value"], found["seeds"]) == (pytest.approx(continual_world), 2)


def test_a_metric_whose_entries_were_not_played_is_missing(tmp_path):
    # Only the task in training is played, but for the last evaluation.
    sparse = [[0, None, None], [80, None, None], [None, 70, None], [20, 30, 60]]
    study = load_study(write_run(tmp_path / "run", config_of(["a", "b", "c"]), sparse))
    row = study.metrics.iloc[0]
    assert row[["final_score", "learned_score", "backward_transfer"]].tolist() == pytest.approx([1.1 / 3, 0.7, -0.5])
    assert row[["forgetting", "forward_transfer", "learning_curve_area"]].isna().all()
    assert not {"forgetting", "forward_transfer"} & set(study.summary["metric"])
    np.testing.assert_allclose(study.visits["area"], [0.4, np.nan, np.nan])


def log(run, rows):
    with (run / "scalars.csv").open("a") as file:
        file.writelines(f"{step},{tag},{value}\n" for step, tag, value in rows)


@pytest.mark.parametrize("column", ["", "task1."])
def test_the_dormant_share_is_given_for_the_whole_network_the_policy_and_the_critic(tmp_path, column):
    run = write_run(tmp_path / "run", config_of(TASKS), RETURNS)
    shares = {"trunk.conv1": 0.1, "actor.dense1": 0.3, "critic.dense1": 0.8, "critic2.dense1": 1}
    for kind, times in (("dormant", 1), ("stable_rank", 100)):
        log(run, [(2001, f"plasticity/{kind}/{column}{layer}", times * share) for layer, share in shares.items()])
    row = load_study(run).metrics.iloc[0]
    names = ["dormant_units", "policy_dormant_units", "critic_dormant_units", "stable_rank"]
    assert row[names].tolist() == pytest.approx([0.55, 0.2, 0.9, 30])


def test_a_runs_own_metrics_are_its_reports_and_the_catalog_names_them_all(tmp_path):
    run = write_run(tmp_path / "run", config_of(TASKS), RETURNS, metrics={"inference_accuracy": 0.9})
    own, row = own_metrics(load_run(run)), load_study(run).metrics.iloc[0]
    assert own.keys() == OF_ONE_RUN.keys()
    assert np.array([*own.values()], float) == pytest.approx(row[list(own)].to_numpy(float), nan_ok=True)
    others = set(row.keys()) - {"sequence", "scale", "variant", "seed", *own}
    assert others == AGAINST_OTHER_RUNS.keys() - {"probability_of_improvement"}


def test_an_interval_stays_inside_its_quantitys_range(tmp_path):
    for seed, share in enumerate((0, 0.01, 0.9)):
        run = write_run(tmp_path / str(seed), config_of(TASKS, seed), RETURNS)
        log(run, [(2001, "plasticity/dormant/actor.dense1", share), (2001, "probe/same", share)])
    summary = load_study(tmp_path).summary.set_index("metric")
    assert summary.loc["dormant_units", ["low", "high"]].tolist() == [0, 1]
    assert summary.loc["probe/same", "low"] < 0 < 1 < summary.loc["probe/same", "high"]


@pytest.mark.parametrize(("measure", "is_cut"), [("success", True), ("return", False)])
def test_an_interval_of_success_rates_stays_between_the_scores_of_never_and_always(tmp_path, measure, is_cut):
    for seed, rate in enumerate((0, 0.1, 1)):
        config = config_of(["a"], seed, low=0.2, high=0.7)
        write_run(tmp_path / str(seed), config, [[0], [rate]], measures=[measure])
        (tmp_path / str(seed) / "evaluations.csv").unlink()
    found = load_study(tmp_path).summary.set_index("metric").loc["final_score"]
    assert ([found["low"], found["high"]] == pytest.approx([-0.4, 1.6])) == is_cut
    assert found["low"] < -0.39 and found["high"] > 1.59


def test_a_users_probe_is_a_column_that_holds_its_last_value(tmp_path):
    runs = [write_run(tmp_path / str(seed), config_of(TASKS, seed), RETURNS) for seed in range(3)]
    for seed in (1, 2):
        log(runs[seed], [(0, "probe/forgetting", 9), (2000, "probe/forgetting", seed), (1000, "probe/norm/last", 7)])
    study = load_study(tmp_path)
    np.testing.assert_array_equal(study.metrics["probe/forgetting"], [np.nan, 1, 2])
    summary = study.summary.set_index("metric")[["value", "seeds"]]
    assert summary.loc[["probe/forgetting", "probe/norm/last"]].to_numpy().tolist() == [[1.5, 2], [7, 2]]
    assert summary.loc["forgetting", "value"] == pytest.approx(0.6)
