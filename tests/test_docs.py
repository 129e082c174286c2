"""The manual against the product."""

import importlib
import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest

import clrl
from clrl.common.presets import SHIPPED
from clrl.common.yaml_files import parse_yaml
from clrl.tasks.config import SequenceConfig
from tests.helpers import METHODS, NEED_LABELS, ROOT, build, digest, outcome, small, toy, train_until


def page(name):
    """Or several, joined by a plus."""
    return "".join((ROOT / "docs" / f"{each}.md").read_text() for each in name.split("+"))


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


EXAMPLES = [*blocks("extending", "python"), *blocks("sequences", "python"), *blocks("supervised", "python")]


@pytest.mark.usefixtures("no_pictures", "own_registries")
@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_python_examples_run(number, tmp_path, monkeypatch):
    assert "assert " in EXAMPLES[number]
    (tmp_path / f"example_{number}.py").write_text(EXAMPLES[number])
    monkeypatch.setattr("clrl.common.presets._registered_sequences", {})
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module(f"example_{number}")
    del sys.modules[f"example_{number}"]


@pytest.mark.usefixtures("no_pictures", "own_registries")
def test_the_example_agent_is_short_carries_methods_and_resumes_exactly(tmp_path, monkeypatch):
    (source,) = (example for example in EXAMPLES if "actor_critic" in example)
    assert len(source.splitlines()) < 60
    exec(source.partition("config = ")[0], {})
    config = toy(methods=["ewc", "continual_backprop"]) | {"agent": {"algorithm": "actor_critic", "n_envs": 2}}
    digests = {
        digest(config | {"methods": small(*names)}, tmp_path / "-".join(["with", *names]))
        for names in ([], ["ewc"], ["continual_backprop"], ["ewc", "continual_backprop"])
    }
    assert len(digests) == 4
    train_until(config, tmp_path / "broken", 100)
    clrl.resume(tmp_path / "broken")
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "with-ewc-continual_backprop")


@pytest.mark.usefixtures("no_pictures", "own_registries")
def test_the_example_subclass_changes_training_and_resumes_exactly(tmp_path):
    (source,) = (example for example in EXAMPLES if "PenalizedPPO" in example)
    exec(source.partition("agent = ")[0], {})
    weightless, config = (toy(settings={"algorithm": "penalized_ppo", "kl_coef": weight}) for weight in (0, 3))
    assert digest(weightless, tmp_path / "weightless") != digest(config, tmp_path / "whole")
    train_until(config, tmp_path / "broken", 100)
    clrl.resume(tmp_path / "broken")
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


@pytest.fixture
def tutorial_files(no_pictures, own_registries, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for source in (*blocks("tutorial", "yaml"), *blocks("tutorial", "python")):
        (tmp_path / source.split()[1]).write_text(source)
    yield
    # The method registers itself only when its module is first imported.
    sys.modules.pop("keep_answers", None)


@pytest.mark.slow
@pytest.mark.usefixtures("tutorial_files")
def test_the_tutorials_own_method_keeps_what_the_others_lose(cli):
    status, _, errors = cli("study", "comparison.yaml", "seeds=1")
    assert status == 0, errors
    final = clrl.load_study("studies/comparison").metrics.set_index("variant")["final_score"]
    assert final["mine"] > 0.9 and max(final["fine-tuning"], final["ewc"]) < 0.6


@pytest.mark.usefixtures("tutorial_files")
def test_the_tutorial_can_be_followed(cli, tmp_path):
    short = ["sequence.steps_per_task=1k", "evaluation={episodes: 1, every: 0, probe_states: 0}"]
    for program, command, *arguments in map(shlex.split, "".join(blocks("tutorial", "sh")).splitlines()):
        if program == "python":
            runpy.run_path(command)
        else:
            status, _, errors = cli(
                command, *arguments, *{"train": short, "study": [*short, "seeds=1"]}.get(command, ())
            )
            assert status == 0, errors
    assert set(clrl.load_study("results.tar.xz").metrics["variant"]) == {"fine-tuning", "ewc", "mine"}
    assert (tmp_path / "studies/comparison/report/report.html").exists() and (
        tmp_path / "paper/final-scores.pdf"
    ).exists()


def test_yaml_examples_load():
    (config,), (sequence, *others) = blocks("configuration", "yaml"), blocks("sequences", "yaml")
    assert list(build(parse_yaml(config)).learner.methods) == ["continual_backprop", "ewc"]
    assert len(build({"sequence": parse_yaml(sequence), "agent": "ppo-ant"}).sequence.segments) == 4
    assert len(build(parse_yaml(*blocks("long-sequences", "yaml"))).sequence.segments) == 200
    assert all(build(parse_yaml(block)).learner.blueprint.memory for block in blocks("agents", "yaml")[1:])
    for other in others:
        SequenceConfig.parse(parse_yaml(other))
    assert list(build(parse_yaml(*blocks("core-methods", "yaml"))).learner.methods) == ["continual_backprop", "ewc"]


def test_the_tables_of_settings_are_fresh_and_complete(tmp_path):
    """In a copy of the manual, the script finds a stale table and a dropped one, and nothing else."""
    docs = shutil.copytree(ROOT / "docs", tmp_path / "docs", ignore=shutil.ignore_patterns("images"))
    table = "<!-- settings: LwFSettings -->\n\n| old |\n"
    (docs / "stale.md").write_text(table)
    (docs / "supervised.md").write_text(page("supervised").replace("<!-- settings: SupervisedSettings -->", ""))
    done = subprocess.run([sys.executable, docs / "setting_tables.py", "--check"], capture_output=True, text=True)
    problems = [line.split()[0] for line in done.stderr.splitlines()]
    assert problems == ["stale.md", "SupervisedSettings.n_steps"], done.stderr
    assert done.returncode == 1 and (docs / "stale.md").read_text() == table


def test_every_preset_and_method_is_described():
    assert [name for name in METHODS + NEED_LABELS if f"`{name}`" not in page("core-methods+methods")] == []
    for folder, name in (("envs", "sequences"), ("agents", "agents")):
        assert [path.stem for path in (SHIPPED / folder).iterdir() if f"`{path.stem}`" not in page(name)] == []


def test_the_api_page_lists_exactly_the_public_names():
    assert set(re.findall(r"`clrl\.(\w+)", page("api"))) - {"sb3"} == set(clrl.__all__)
    assert all(getattr(clrl, name).__name__ == name for name in clrl.__all__)


@pytest.mark.parametrize(
    "path", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda path: path.name
)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)[^)]*\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
