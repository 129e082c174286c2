import json
import logging

import pytest

from clrl.common.errors import ConfigError
from clrl.common.yaml_files import dump_yaml
from clrl.config.experiment import parse_config
from clrl.studies.runner import check_plan, plan_study
from clrl.tasks.sequence import Sequence

BASE = {
    "sequence": {"steps_per_task": 100, "tasks": ["CartPole-v1", "Acrobot-v1"]},
    "agent": "ppo-classic",
    "variants": {"plain": {}, "ewc": {"methods": {"ewc": {"strength": 5}}}},
    "seeds": 2,
}


@pytest.fixture
def plan(tmp_path):
    def make(*overrides, **keys):
        (tmp_path / "study.yaml").write_text(dump_yaml(BASE | keys))
        return plan_study(tmp_path / "study.yaml", tmp_path / "out", overrides)

    return make


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("clrl"), "propagate", True)
    return caplog


def configs(plan):
    return {cell.name: cell.candidates[0].config for cell in plan.cells}


def folders(plan):
    return {job.name for job in plan.reporting_jobs()}


def test_variants_grids_and_seeds_multiply(plan):
    variants = {"plain": None, "ewc": {"grid": {"methods.ewc.strength": [1, 2]}}}
    made = plan(variants=variants, grid={"agent": {"n_envs": [2, 4]}}, seeds=[7, 9])
    found = [
        (job.config["agent"]["n_envs"], job.config["methods"].get("ewc", {}).get("strength"), job.config["seed"])
        for job in made.reporting_jobs()
    ]
    assert len(found) == 12
    assert set(found) == {(n, strength, seed) for n in (2, 4) for strength in (None, 1, 2) for seed in (7, 9)}
    assert "ewc (n_envs=4, strength=2)" in configs(made)
    assert not made.folder.path.exists()


def test_a_variant_changes_only_what_it_names(plan):
    variants = {"a": {"agent": {"gamma": 0.5}, "methods": ["ewc"]}, "b": {"methods": {}}, "c": {"agent": "dqn-classic"}}
    made = configs(
        plan(agent={"preset": "ppo-classic", "n_envs": 3}, methods=["continual_backprop"], variants=variants)
    )
    assert (made["a"]["agent"]["gamma"], made["a"]["agent"]["n_envs"]) == (0.5, 3)
    assert list(made["a"]["methods"]) == ["continual_backprop", "ewc"]
    assert made["b"]["methods"] == {}
    assert made["c"]["agent"]["algorithm"] == "dqn"


def test_overrides_reach_every_run_or_one_variant(plan):
    made = plan(
        "sequence.steps_per_task=5k", "variants.ewc.methods.ewc.strength=7", "seeds=[3]", "variants.plain=false"
    )
    (job,) = made.reporting_jobs()
    assert (job.config["sequence"]["steps_per_task"], job.config["methods"]["ewc"]["strength"]) == (5000, 7)
    assert (job.config["seed"], job.threads) == (3, 1)


def test_a_variants_paths_start_from_the_studys_file(plan, tmp_path):
    (tmp_path / "own.yaml").write_text("preset: ppo-classic\ngamma: 0.25\n")
    assert configs(plan(variants={"own": {"agent": "own.yaml"}}))["own"]["agent"]["gamma"] == 0.25


def strengths(plan):
    return {name: config["methods"].get("ewc", {}).get("strength") for name, config in configs(plan).items()}


def test_a_methods_setting_for_the_whole_study_reaches_only_the_variants_that_have_the_method(plan):
    assert strengths(plan("methods.ewc.strength=3")) == {"plain": None, "ewc": 3}
    assert strengths(plan("methods.ewc={strength: 3}")) == {"plain": None, "ewc": 3}
    assert strengths(plan("methods.ewc=true", "methods.ewc.strength=3")) == {"plain": 3, "ewc": 3}
    gridded = plan(variants={"plain": {}, "ewc": {"methods": ["ewc"]}}, grid={"methods.ewc.strength": [1, 2]})
    assert strengths(gridded) == {"plain": None, "ewc (strength=1)": 1, "ewc (strength=2)": 2}
    assert strengths(plan("methods.ewc.strength=3", variants={})) == {"study": 3}
    with pytest.raises(ConfigError, match="no variant has si"):
        plan("methods.si.strength=3")


def test_variants_that_are_alike_are_pointed_out(plan, warnings):
    assert len(plan(variants={"a": {}, "b": {}}).reporting_jobs()) == 2
    assert "are the same experiment" in warnings.text


@pytest.mark.parametrize(
    ("metric", "overrides", "need"),
    [
        ("forgetting", ["evaluation.tasks=current", "sequence.cycles=2"], "each earlier task at every boundary"),
        ("forgetting", ["sequence.tasks=[CartPole-v1]"], "several tasks"),
        ("learning_curve_area", ["evaluation.tasks=current"], "each task to be played just before"),
        ("stable_rank", ["evaluation.probe_states=0"], "evaluation.probe_states"),
        ("probe/mine", [], "that probe"),
        ("clipped_final_score", [], "a high"),
    ],
)
def test_tuning_on_a_metric_that_the_runs_would_lack_is_refused_before_training(plan, metric, overrides, need):
    keys = {"variants": {}, "tune": {"agent.gamma": [0.5, 0.6]}, "tuning": {"metric": metric, "goal": "lowest"}}
    with pytest.raises(ConfigError, match=f"would have no {metric}. It needs {need}"):
        check_plan(plan(*overrides, **keys), runs_here=True)


def test_references_follow_an_order_and_play_its_whole_budgets(plan):
    tasks = [{"env": "CartPole-v1", "name": name, "low": 0, "high": 500} for name in "ab"]
    order = ["a", {"task": "b", "until": 0.9, "steps": 300}, {"task": "a", "steps": 50}]
    made = plan(sequence={"steps_per_task": 100, "tasks": tasks, "order": order}, references=["scratch", "joint"])
    _, scratch, others = made.trial("ewc", made.choices["ewc"], 0)
    built = {name: Sequence(parse_config(job.config).sequence, 0) for name, job in (scratch | others).items()}
    visits = {name: [(each.steps, each.until) for each in sequence.segments] for name, sequence in built.items()}
    assert visits == {"a": [(100, None), (50, None)], "b": [(300, None)], "joint": [(450, None)]}


@pytest.mark.parametrize(
    ("keys", "overrides", "message"),
    [
        ({"varients": {}}, [], "Did you mean 'variants'"),
        ({}, ["seed=1"], "takes `seeds`"),
        ({"variants": {"a": {"seed": 3}}}, [], "`seeds` alone"),
        ({"seeds": [1, 1]}, [], "listed twice"),
        ({"seeds": 0}, [], "seeds"),
        ({"references": ["scrach"]}, [], "Did you mean 'scratch'"),
        ({"baseline": "plian"}, [], "Did you mean 'plain'"),
        ({}, ["variants.ewk.agent.gamma=0.5"], "Did you mean 'ewc'"),
        ({"variants": {"a": "ewc"}}, [], "variants.a: must hold"),
        ({"variants": {"a\nb": {}}}, [], "printable"),
        ({"variants": {"a": {"agent.gama": 1}}}, [], "variant 'a'.*Did you mean 'gamma'"),
        ({"grid": {"agent.gamma": 0.5}}, [], "must be a list"),
        ({"grid": {"agent.gamma": [0.5, 0.5]}}, [], "twice"),
        ({"grid": {"agent.gamma": [0.5, 2]}}, [], "gamma=2"),
        ({"grid": {"agent.gamma": [0.5, 0.6]}}, ["agent.gamma=0.9"], "no effect"),
        ({"grid": {"agent.gamma": [0.5], "agent": ["dqn-classic"]}}, [], "no effect"),
        ({"grid": {f"agent.{key}": list(range(1, 40)) for key in "abc"}}, [], "at most 10,000"),
        ({"tune": {"agent.gamma": [0.5, 0.6]}, "tuning": {"seeds": [1, 5]}}, [], "must differ from seeds"),
        ({"tune": {"sequence.steps_per_task": [5, 6]}}, [], "different sequences"),
    ],
)
def test_bad_studies_are_refused(plan, keys, overrides, message):
    with pytest.raises(ConfigError, match=message):
        plan(*overrides, **keys)


def test_a_variant_that_cannot_be_built_is_found_before_any_training(plan):
    made = plan("sequence.hide_boundaries=true")
    with pytest.raises(ConfigError, match=r"ewc, seed 0: methods\.ewc: needs task boundaries"):
        check_plan(made, runs_here=True)


def test_a_folder_follows_from_what_decides_the_results(plan):
    before = folders(plan())
    assert folders(plan("threads=2", "checkpoint.every=7", "sequence.description=other")) == before
    assert folders(plan("seeds=3")) > before
    assert folders(plan("evaluation.episodes=3")).isdisjoint(before)
    assert len(folders(plan("variants.ewc.methods.ewc.strength=6")) & before) == 2


def test_other_initial_weights_under_the_same_name_make_other_runs(plan, tmp_path):
    (weights := tmp_path / "start.safetensors").write_bytes(b"one")
    before = folders(plan(init_from=str(weights)))
    weights.write_bytes(b"two")
    assert folders(plan(init_from=str(weights))).isdisjoint(before)


def test_references_are_shared_by_the_variants_with_the_same_agent(plan):
    variants = BASE["variants"] | {"other": {"agent.gamma": 0.5}}
    jobs = plan(variants=variants, references=["random", "scratch", "joint"], seeds=1).reporting_jobs()
    kinds = [job.label.replace(",", "").split()[0] for job in jobs]
    assert [kinds.count(kind) for kind in ("random", "scratch", "joint")] == [1, 4, 2]
    assert all(not job.config["methods"] for job in jobs if job.label.startswith(("scratch", "joint")))


def test_a_scratch_run_plays_its_seeds_own_task_on_the_same_schedule(plan):
    task = {"env": "InvertedPendulum-v5", "physics": {"mass": {"low": 0.5, "high": 2}}}
    tasks = [task | {"repeat": 2}, task | {"name": "long", "steps": 400}, task | {"name": "held", "eval_only": True}]
    made = plan(sequence={"steps_per_task": 100, "cycles": 2, "shuffle": True, "tasks": tasks}, references="scratch")
    masses = set()
    for seed in (0, 1):
        run, scratch, _ = made.trial("ewc", made.choices["ewc"], seed)
        whole = Sequence(parse_config(run.config).sequence, seed)
        assert list(scratch) == [each.name for each in whole.tasks[:3]]
        for original, steps in zip(whole.tasks, (100, 100, 400), strict=False):
            config = parse_config(scratch[original.name].config)
            alone = Sequence(config.sequence, config.seed)
            assert [(t.name, t.recipe.physics) for t in alone.tasks] == [(original.name, original.recipe.physics)]
            assert ([segment.steps for segment in alone.segments], config.seed) == ([steps, steps], seed)
            assert config.evaluation.every == 100
            masses.add(original.recipe.physics["mass"])
    assert len(masses) == 6


def finish(job, score, status="complete"):
    job.path.mkdir(parents=True)
    (job.path / "config.yaml").write_text(dump_yaml(job.config))
    matrix = {"tasks": ["a", "b"], "order": [[0], [1]], "low": [0, 0], "high": [1, 1]}
    results = {"format_version": 1, "status": status, "returns": [[0, 0], [1, 0], [score, score]], **matrix}
    (job.path / "results.json").write_text(json.dumps(results))


def test_tuning_chooses_the_best_mean_among_whole_candidates(plan):
    made = plan(variants={"tuned": {"tune": {"agent.gamma": [0.1, 0.2, 0.3]}}}, tuning={"seeds": [100, 101]})
    assert made.reporting_jobs() == []
    scores = {0.1: (0.9, 0.1), 0.2: (0.6, 0.6), 0.3: (1.0, None)}
    for job in made.tuning_jobs():
        score = scores[job.config["agent"]["gamma"]][job.config["seed"] - 100]
        finish(job, score, "failed" if score is None else "complete")
    made.choose()
    assert [(job.config["agent"]["gamma"], job.config["seed"]) for job in made.reporting_jobs()] == [(0.2, 0), (0.2, 1)]


@pytest.mark.parametrize(
    ("tuning", "chosen"),
    [
        ({"metric": "forgetting"}, 0.2),
        ({"metric": "forgetting", "goal": "highest"}, 0.1),
        ({"metric": "policy_dormant_units"}, 0.1),
        ({"metric": "probe/own", "goal": "highest"}, 0.3),
        ({"metric": "probe/never_logged", "goal": "highest"}, None),
    ],
)
def test_tuning_takes_any_metric_of_one_run_and_knows_which_way_is_better(plan, tuning, chosen):
    made = plan(variants={"tuned": {"tune": {"agent.gamma": [0.1, 0.2, 0.3]}}}, tuning={"seeds": [100], **tuning})
    for job, score in zip(made.tuning_jobs(), (0.1, 0.9, 0.5), strict=True):
        finish(job, score)
        rows = [f"9,{tag},{job.config['agent']['gamma']}\n" for tag in ("probe/own", "plasticity/dormant/actor.dense1")]
        (job.path / "scalars.csv").write_text("".join(["step,tag,value\n", *rows]))
    made.choose()
    assert {job.config["agent"]["gamma"] for job in made.reporting_jobs()} == ({chosen} - {None})


@pytest.mark.parametrize(
    ("metric", "message"),
    [("forgeting", "Did you mean 'forgetting'"), ("plasticity_gap", "no references"), ("probe/own", "Set goal")],
)
def test_a_metric_that_cannot_decide_is_refused_before_tuning(plan, metric, message):
    with pytest.raises(ConfigError, match=message):
        plan(tune={"agent.gamma": [0.1, 0.2]}, tuning={"metric": metric})


def test_a_renamed_variant_keeps_its_runs_and_an_edited_run_is_refused(plan):
    job = plan().reporting_jobs()[0]
    finish(job, 1)
    (job.study / "study.json").write_text('{"format_version": 1}')
    assert plan(variants={"renamed": {}}).reporting_jobs()[0].status() == "complete"
    (job.path / "config.yaml").write_text(dump_yaml(job.config | {"log_every": 5}))
    with pytest.raises(ConfigError, match="was edited"):
        plan().reporting_jobs()


def test_someone_elses_folder_is_left_alone(plan, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "thesis.tex").touch()
    with pytest.raises(ConfigError, match="holds no study"):
        plan()


def test_the_shipped_comparison_expands(tmp_path):
    made = plan_study("compare", tmp_path)
    assert [list(config["methods"]) for config in configs(made).values()] == [[], ["ewc"], ["pseudo_rehearsal"]]
    assert {job.config["seed"] for job in made.reporting_jobs()} == {0, 1, 2}


def test_listing_a_method_keeps_the_experiments_settings_for_it(plan):
    planned = plan(methods={"ewc": {"strength": 77}}, variants={"a": {}, "b": {"methods": ["ewc", "si"]}})
    assert [config["methods"]["ewc"]["strength"] for config in configs(planned).values()] == [77, 77]
    assert "si" in configs(planned)["b"]["methods"]


def test_a_setting_that_a_grid_would_overwrite_is_refused(plan):
    with pytest.raises(ConfigError, match="would have no effect"):
        plan(grid={"methods.ewc.strength": [1, 2]})


@pytest.mark.parametrize(("width", "prefers_gpu"), [(64, False), (256, True)])
def test_a_study_asks_for_a_gpu_only_if_one_of_its_networks_would_take_it(plan, width, prefers_gpu):
    made = plan(variants={"wide": {"agent.net_arch": [width, width]}, "plain": {}})
    assert check_plan(made, runs_here=False).prefers_gpu == prefers_gpu
