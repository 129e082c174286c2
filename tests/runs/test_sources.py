"""Which edits to the user's code and files change what a config depends on."""

import importlib
import sys
from pathlib import Path

import gymnasium as gym
import pytest

from clrl.config.resolve import resolve_config
from clrl.runs.sources.record import sources_of
from tests.helpers import toy

FILES = {
    "methods_of_mine.py": '''
import clrl
from helpers_of_mine import shrink

DECAY = 0.5

class First(clrl.Method):
    """Pulls."""
    def loss(self, objective):
        return shrink(DECAY)

class Second(clrl.Method):
    def loss(self, objective):
        from package_of_mine import late
        return late.ONE

clrl.register_method("first", First)
clrl.register_method("second", Second)

if __name__ == "__main__":
    print("main")
''',
    "helpers_of_mine.py": "def shrink(x):\n    return 2 * x\n\ndef unused():\n    return 3\n",
    "package_of_mine/__init__.py": "",
    "package_of_mine/late.py": "from .later import ONE\n",
    "package_of_mine/later.py": "ONE = 1\n",
    "env_of_mine.py": """
from pathlib import Path
import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

class Pole(CartPoleEnv):
    def __init__(self, levels=None, log=None):
        super().__init__()
        self.length = float(open("length.txt").read())
        self.mass = (Path(__file__).parent / "tables" / "mass.txt").read_text()
        self._file = log
        self.first = (Path(levels or "levels") / "1.txt").read_text()
        self.wind = open("air.txt").read()
        self.saved = np.loadtxt("prices.txt")

    def export(self, levels):
        np.save(levels, self.saved)

    def close(self):
        print("closed", file=open(self._file, "a"))

gym.register("Pole-v0", Pole, max_episode_steps=20)
""",
    "patch_of_mine.py": "import os\nos.sep.strip('x')\n",
    "length.txt": "0.5",
    "air.txt": "thin",
    "prices.txt": "1 2",
    "levels/1.txt": "easy",
    "tables/mass.txt": "1",
    "levels/model.xml": '<mujoco><include file="../wind.xml"/></mujoco>',
    "wind.xml": "calm",
    "steps.log": "old",
    "w.pt": "weights",
}
POLE = {"env": "env_of_mine:Pole-v0", "kwargs": {"levels": "levels/", "log": "steps.log"}}
CONFIGS = {
    "plain": toy(imports=["methods_of_mine.py"]),
    "first": toy(imports=["methods_of_mine.py"]) | {"methods": ["first"]},
    "second": toy() | {"methods": ["methods_of_mine:Second"]},
    "pole": toy(sequence={"tasks": [POLE]}),
    "patched": toy(imports=["patch_of_mine.py"]),
    "encoder": toy()
    | {"agent": {"algorithm": "ppo", "encoder": "torch.nn:Linear", "encoder_kwargs": {"path": "w.pt"}}},
}


@pytest.fixture
def fresh(tmp_path, monkeypatch, own_registries):
    """Gives a config's sources as a new process would find them."""
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        gym.registry.pop("Pole-v0", None)
        for name in [name for name in sys.modules if "_of_mine" in name]:
            del sys.modules[name]

    yield lambda config: forget() or sources_of(resolve_config(config).to_dict())
    forget()


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


@pytest.mark.parametrize(
    ("file", "old", "new", "changed"),
    [
        ("methods_of_mine.py", "shrink(DECAY)", "-shrink(DECAY)", {"first": "methods_of_mine.First"}),
        ("methods_of_mine.py", "0.5", "0.6", {"first": "methods_of_mine.DECAY"}),
        ("methods_of_mine.py", '"first", First', '"first", Second', {"first": "methods_of_mine.first"}),
        ("methods_of_mine.py", '"""Pulls."""', '"""Pushes."""  # A comment.\n', {}),
        ("methods_of_mine.py", '"""Pulls."""', '"""Pulls."""\n    """Said of an attribute."""', {}),
        ("methods_of_mine.py", '"main"', '"other"', {}),
        ("methods_of_mine.py", "import clrl", "import clrl\nimport math", {}),
        ("helpers_of_mine.py", "2 * x", "4 * x", {"first": "helpers_of_mine.shrink"}),
        ("helpers_of_mine.py", "return 3", "return 4", {}),
        ("package_of_mine/later.py", "1", "2", {"second": "package_of_mine.later.ONE"}),
        ("env_of_mine.py", "steps=20", "steps=30", {"pole": "Pole-v0"}),
        ("length.txt", "0.5", "0.7", {"pole": "length.txt"}),
        ("air.txt", "thin", "thick", {"pole": "air.txt"}),
        ("prices.txt", "2", "3", {"pole": "prices.txt"}),
        ("levels/1.txt", "easy", "hard", {"pole": "1.txt"}),
        ("tables/mass.txt", "1", "2", {"pole": "mass.txt"}),
        ("wind.xml", "calm", "gale", {"pole": "wind.xml"}),
        ("steps.log", "old", "longer", {}),
        ("patch_of_mine.py", "'x'", "'y'", {"patched": "patch_of_mine"}),
        ("w.pt", "weights", "others", {"encoder": "w.pt"}),
    ],
)
def test_an_edit_changes_the_configs_that_lead_to_it_and_no_others(fresh, file, old, new, changed):
    before = {name: fresh(config) for name, config in CONFIGS.items()}
    edit(file, old, new)
    after = {name: before[name].changes(fresh(config)) for name, config in CONFIGS.items()}
    assert {name: changes[0] for name, changes in after.items() if changes} == changed


def test_only_envs_and_data_count_as_the_tasks(fresh):
    config = CONFIGS["first"] | {"sequence": CONFIGS["pole"]["sequence"]}
    before = fresh(config)
    edit("methods_of_mine.py", "0.5", "0.6")
    assert before.changes(fresh(config), tasks_only=True) == []
    edit("length.txt", "0.5", "0.7")
    assert before.changes(fresh(config), tasks_only=True) == ["length.txt"]
    assert (
        {"env_of_mine.py", "helpers_of_mine.py", "length.txt"} < set(before.files) - {"steps.log"} == set(before.files)
    )


def test_a_loaded_module_counts_as_it_was_loaded_until_it_is_reloaded(fresh):
    before, config = fresh(CONFIGS["first"]), resolve_config(CONFIGS["first"]).to_dict()
    edit("methods_of_mine.py", "0.5", "0.6")
    assert before.changes(sources_of(config)) == []
    importlib.reload(sys.modules["methods_of_mine"])
    assert before.changes(sources_of(config)) == ["methods_of_mine.DECAY"]


SCRIPT = """
import argparse, clrl, pandas, torch
prior, table, LOG = torch.nn.Linear(1, 1, False), pandas.DataFrame({"cost": [7]}), "steps.log"
prior.weight.data.fill_(4)
arguments, seen, seeds = argparse.Namespace(scale=1), [], 3

def scaled(x):
    return arguments.scale * x

class Mine(clrl.Method):
    calls, rate = 0, 0.25

    def loss(self, objective):
        seen.append(objective)
        Mine.calls += 1
        return scaled(self.rate)

    def report(self, path="length.txt"):
        print(prior, table, file=open(LOG, "a"))
        return open(path).read()

clrl.register_method("mine", Mine)
"""


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("scaled(self.rate)", "-scaled(self.rate)", ["Mine.loss"]),
        ("scale * x", "scale + x", ["scaled"]),
        ("scale=1", "scale=2", ["arguments"]),
        ("0.25", "0.5", ["Mine.rate"]),
        ("fill_(4)", "fill_(5)", ["prior"]),
        ("[7]", "[8]", ["table"]),
        ("[], 3", "[], 5\n\n", []),
        ("Mine)", "Mine)\nMine.loss(Mine, 1)", []),
    ],
)
def test_a_part_of_a_script_counts_with_the_values_that_it_reads(own_registries, old, new, changed):
    found = []
    for script in (SCRIPT, SCRIPT.replace(old, new)):
        exec(script, {"__name__": "__main__"})
        found.append(sources_of(resolve_config(toy() | {"methods": ["mine"]}).to_dict()))
    assert old in SCRIPT and found[0].changes(found[1]) == changed


def test_a_part_of_a_script_depends_on_the_files_that_it_reads_and_not_on_its_log(fresh):
    exec(SCRIPT, {"__name__": "__main__"})
    assert {*fresh(toy() | {"methods": ["mine"]}).files} & FILES.keys() == {"length.txt"}
