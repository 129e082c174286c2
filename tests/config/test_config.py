import sys

import pytest

import clrl
from clrl.common.presets import catalogue
from clrl.common.settings import parse_integer
from clrl.common.yaml_files import dump_yaml, parse_yaml
from clrl.config.resolve import resolve_config
from clrl.studies.config import read_study
from clrl.tasks.sequence import Sequence

CLEAN = """\
sequence:
  steps_per_task: 50000
  tasks:
    - {env: CartPole-v1, name: café, steps: 80000, kwargs: {sutton_barto_reward: false}}
agent:
  preset: ppo-classic
  learning_rate: 0.001
"""


def loaded(tmp_path, content, *overrides):
    (tmp_path / "mine.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve_config(tmp_path / "mine.yaml", overrides)


@pytest.mark.parametrize("text", ["50k", "50K", "0.05M", "5e4", "5E+4", "50_000", "50,000", "50 000", "50000.0", 5e4])
def test_the_usual_ways_to_write_a_count(text):
    assert parse_integer(text) == 50_000


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_encodings_and_line_endings(encoding, ending, tmp_path):
    assert loaded(tmp_path, CLEAN.replace("\n", ending).encode(encoding)) == loaded(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(("0.001", "1e-3"), ("0.001", ".001"), ("0.001", "'1E-3'"), ("80000", "80,000"), ("50000", "050000")),
        *(
            ("false", "no"),
            ("false", "FALSE"),
            ("preset: ", "preset:\u00a0"),
            ("  ", "\u00a0\u00a0"),
            ("\n", " \t\n"),
            ("sequence:", "---\nsequence:"),
        ),
    ],
)
def test_a_file_as_people_type_it(old, new, tmp_path):
    assert loaded(tmp_path, CLEAN.replace(old, new)) == loaded(tmp_path, CLEAN)


@pytest.mark.parametrize("name", ["no", "007", "1e3", "2024-01-01", "=1+1", "a/b: [c]", "x\ty", "NULL"])
def test_a_name_stays_text(name, tmp_path):
    config = loaded(tmp_path, CLEAN, f"sequence.tasks.0.name={name}")
    assert config.sequence.tasks[0].name == name
    assert loaded(tmp_path, dump_yaml(config.to_dict())) == config


def test_overrides_reach_into_presets_from_left_to_right():
    changes = ["sequence.steps_per_task=5k", "agent.n_envs=8", "methods={}", "methods.ewc.strength=100"]
    config = resolve_config(
        "quickstart", [*changes, "sequence.tasks.1.steps=7", "agent.boundary.learning_rate=continue"]
    )
    assert (config.sequence.steps_per_task, config.agent.n_envs, config.agent.n_steps) == (5000, 8, 64)
    assert [task.steps for task in config.sequence.tasks] == [None, 7, None]
    assert config.agent.boundary.optimizer == "reset_unless_trac"
    assert {name: settings.strength for name, settings in config.methods.items()} == {"ewc": 100}
    assert resolve_config("quickstart", [*changes, "agent=dqn-classic"]).agent.n_envs == 16
    assert list(resolve_config("atari-quick", ["methods=[ewc, l2, si]", "methods.ewc=false"]).methods) == ["l2", "si"]


def test_a_config_builds_on_another_and_finds_files_beside_itself(tmp_path):
    (tmp_path / "tasks.yaml").write_text("tasks: [Acrobot-v1]")
    config = loaded(tmp_path, "preset: quickstart\nsequence: tasks.yaml\nagent: {n_envs: 2}\nmethods: [ewc]")
    assert (config.sequence.tasks[0].env, config.agent.n_envs, config.agent.n_steps) == ("Acrobot-v1", 2, 64)
    assert list(config.methods) == ["ewc"]
    assert list(loaded(tmp_path, "preset: quickstart\nmethods: {ewc: }").methods) == ["ewc", "pseudo_rehearsal"]


def test_the_working_directory_is_searched_first(tmp_path, monkeypatch):
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents" / "ppo-classic.yaml").write_text("{algorithm: ppo, n_envs: 3}")
    monkeypatch.chdir(tmp_path)
    assert resolve_config("quickstart").agent.n_envs == 3


def test_every_shipped_preset_is_valid_and_one_override_shortens_any_sequence():
    for sequence in catalogue("envs"):
        config = resolve_config({"sequence": sequence, "agent": "ppo-classic"}, ["sequence.steps_per_task=9"])
        assert {task.steps or config.sequence.steps_per_task for task in config.sequence.tasks} == {9}
    for agent in catalogue("agents"):
        assert agent.startswith(resolve_config({"sequence": "classic-mix", "agent": agent}).agent.algorithm)


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25))
TASKS = "agent: ppo-classic\nsequence: {tasks: [%s], task_defaults: %s}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOMB, "more than 100,000 values"),
        ("a: " + "[" * 100_000, "nested more than 32"),
        ("a: &a [*a]", "nested more than 32"),
        ("#" * 1_000_001, "larger than 1,000,000 bytes"),
        ("a: !!python/object/apply:os.getcwd []", "tag .* is not allowed"),
        ("", "is empty"),
        ("```yaml\nseed: 1\n```", "remove Markdown's"),
        (f"a: &a {'x' * 500_000}\nb: [{'*a,' * 3}]", "more than 1,000,000 characters"),
        (f"a: &a {{? {'x' * 500_000} : 1}}\nb: [{'*a,' * 3}]", "more than 1,000,000 characters"),
        (TASKS % ("&a {env: CartPole-v1, repeat: 10000}" + ", *a" * 8, "{}"), "90,000 tasks.*at most 10,000"),
        (TASKS % ("CartPole-v1," * 20, f"{{kwargs: {{a: {'x' * 100_000}}}}}"), "written out.*1,000,000 characters"),
    ],
    ids=["aliases", "nesting", "cycle", "size", "code", "empty", "fence", "text", "key", "repeats", "task_defaults"],
)
def test_limits(text, message, tmp_path):
    with pytest.raises(clrl.ConfigError, match=message):
        loaded(tmp_path, text)


def test_a_small_config_that_could_not_be_read_once_stored_is_refused_before_anything_is_written(tmp_path):
    (tmp_path / "mine.yaml").write_text(TASKS % ("&a CartPole-v1" + ", *a" * 290, f"{{name: {'x' * 200}}}"))
    big = ["sequence.task_defaults.kwargs.a=" + "界" * 1200]
    with pytest.raises(clrl.ConfigError, match=r"written out.*larger than 1,000,000 bytes"):
        clrl.train(tmp_path / "mine.yaml", tmp_path / "run", overrides=big)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["aλ±", "µ日語λ", "×÷±²³ ¼½¾ §§", "Ã©", "encoding: cp1252 é"])
def test_valid_utf_8_is_never_taken_for_another_encoding(name, tmp_path):
    assert loaded(tmp_path, CLEAN.replace("café", f"'{name}'")).sequence.tasks[0].name == name


def test_a_methods_bare_name_turns_it_on_and_a_null_is_refused(tmp_path):
    assert list(loaded(tmp_path, CLEAN + "methods:\n  ewc:\n", "methods.l2=true").methods) == ["ewc", "l2"]
    assert list(loaded(tmp_path, CLEAN, "methods={ewc, l2: }").methods) == ["ewc", "l2"]
    for config, overrides in (
        ({"methods": {"ewc": None}}, []),
        ({}, ["methods={ewc: None}"]),
        ({}, ["methods=[ewc: ~]"]),
    ):
        with pytest.raises(clrl.ConfigError, match=r"methods\.ewc: is ambiguous"):
            resolve_config({"preset": "quickstart"} | config, overrides)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("methods.pseudo_rehersal=false", "Did you mean 'pseudo_rehearsal'"),
        ("methods={EWC: off}", "Did you mean 'ewc'"),
        *((f"methods.ewc={nothing}", "false to drop") for nothing in ("None", "null", "~", "")),
        *((f"seed={nothing}", "needs a number") for nothing in ("None", "")),
        ("agent.net_arch=[128 128]", r"\[128 128\] is ambiguous"),
        ("agent.net_arch={pi: [64, 256 256], vf: [64]}", r"\[256 256\] is ambiguous"),
        ("agent.net_arch=[1,024]", r"\[1,024\] is ambiguous"),
        ("agent.learning_rate=1,001", "write 1.001 or 1001"),
        ("agent.learning_rate=2,500e-4", "write 2.500e-4 or 2500e-4"),
        ("sequence.steps_per_task=1,250M", "write 1.250M or 1250M"),
    ],
)
def test_an_override_that_would_do_something_else_is_refused(override, message):
    with pytest.raises(clrl.ConfigError, match=message):
        resolve_config("quickstart", [override])


def test_overrides_that_only_resemble_those_keep_their_meaning():
    changes = ["agent.net_arch=[1 024,128,128]", "methods.l2.strength=10,000", "seed=1,001", "methods.si=false"]
    config = resolve_config("quickstart", changes).to_dict()
    assert (config["agent"]["net_arch"], config["seed"]) == ([1024, 128, 128], 1001)
    assert config["methods"]["l2"]["strength"] == 10_000 and "si" not in config["methods"]
    assert not resolve_config({"preset": "quickstart", "methods": ["absent"]}, ["methods.absent=false"]).methods


def test_a_budget_that_no_task_uses_is_refused(tmp_path):
    with pytest.raises(clrl.ConfigError, match="steps_per_task would change nothing"):
        loaded(tmp_path, CLEAN, "sequence.steps_per_task=5k")


def test_a_variant_is_not_emptied_by_an_override_without_a_value():
    with pytest.raises(clrl.ConfigError, match="false to drop the variant"):
        read_study("compare", ["variants.ewc=None"])


def test_changing_what_was_read_does_not_change_the_next_reading():
    parse_yaml("a: {b: [1]}")["a"]["b"].append(2)
    assert parse_yaml("a: {b: [1]}") == {"a": {"b": [1]}}


def test_aliases_and_merge_keys_give_independent_copies():
    data = parse_yaml("a: &base {x: 1, y: [2]}\nb: {<<: *base, x: 3}")
    assert data["b"] == {"x": 3, "y": [2]} and data["b"]["y"] is not data["a"]["y"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("learning_rate", "lerning_rate", ["agent", "'lerning_rate'", "'learning_rate'"]),
        ("sequence:", "sequense:", ["'sequense'", "'sequence'"]),
        ("  preset", "  learning_rate: 1\n  preset", ["line 8", "duplicate key 'learning_rate'"]),
        ("CartPole-v1", "CartPol-v1", ["tasks.0", "'CartPole-v1'"]),
        ("CartPole-v1", "spase_invaders", ["tasks.0", "'space_invaders'"]),
        ("ppo-classic", "ppo-clasic", ["agent", "'ppo-classic'"]),
        ("agent:", "methods: {ewk: {}}\nagent:", ["methods", "'ewc'"]),
        ("agent:", "methods: {ewc: {fisher: exakt}}\nagent:", ["methods.ewc.fisher", "'exact'"]),
        ("agent:", "methods: [hat, xdg]\nagent:", ["hat cannot be combined with xdg"]),
        ("agent:", "imports: [nowhere]\nagent:", ["imports", "nowhere"]),
        ("0.001", "-1", ["agent.learning_rate", "greater than or equal to 0"]),
        ("0.001", ".nan", ["agent.learning_rate", "finite"]),
        ("0.001", "0,001", ["agent.learning_rate", "'0,001'"]),
        ("0.001", "yes", ["agent.learning_rate", "number"]),
        ("50000", "50.000", ["steps_per_task", "ambiguous"]),
        ("50000", "1.5", ["steps_per_task", "whole number"]),
        ("  learning_rate", "\tlearning_rate", ["line 7", "tabs"]),
        ("name: café", "wrappers: ['os:system']", ["wrappers", "not a subclass of Wrapper"]),
        ("name: café", "wrappers: [NormalizeReward]", ["wrappers", "agent.normalize_rewards"]),
        ("name: café", "physics: {friction: 1}", ["physics", "MuJoCo"]),
        ("learning_rate: 0.001", "encoder: nature_cnn", ["agent.encoder", "(4,)"]),
        ("learning_rate: 0.001", "net_arch: [10M, 10M]", ["agent.net_arch", "memory"]),
        ("agent:", "device: cuda:99\nagent:", ["device", "GPUs"]),
    ],
)
def test_bad_input_exits_2_naming_file_key_and_spelling(old, new, words, tmp_path, cli):
    (tmp_path / "mine.yaml").write_text(CLEAN.replace(old, new))
    status, _, errors = cli("train", tmp_path / "mine.yaml", "--out", tmp_path / "run")
    assert status == 2 and all(word in errors for word in ["mine.yaml", *words]), errors
    assert not (tmp_path / "run").exists()


def test_a_buffer_that_cannot_fit_is_refused(cli):
    changes = "sequence={tasks: [pong], steps_per_task: 900M}", "agent=dqn-atari", "agent.buffer_size=900M"
    status, _, errors = cli("train", "quickstart", *changes, "--dry-run")
    assert status == 2 and "agent.buffer_size" in errors and "6.4 TB" in errors


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "minatar.gym", None)
    status, _, errors = cli("train", "quickstart", "sequence=minatar", "--dry-run")
    assert status == 2 and "'minatar' extra" in errors


def test_infinite_and_tuple_kwargs_survive_the_stored_config(tmp_path):
    task = {"env": "Hopper-v5", "kwargs": {"healthy_z_range": (0.7, float("inf"))}}
    config = resolve_config({"sequence": {"tasks": [task]}, "agent": "ppo-ant"})
    (task,) = Sequence(loaded(tmp_path, dump_yaml(config.to_dict())).sequence, 0).tasks
    assert task.make_env().unwrapped._healthy_z_range == (0.7, float("inf"))


def test_a_users_sequence_keeps_a_name_that_clrl_has_since_shipped(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("clrl.common.presets._registered_sequences", {})
    clrl.register_sequence("atari-quick", {"tasks": ["CartPole-v1"], "steps_per_task": 10})
    assert resolve_config({"sequence": "atari-quick", "agent": "ppo-classic"}).sequence.tasks[0].env == "CartPole-v1"
