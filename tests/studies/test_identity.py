"""A setting that is added with a default leaves every stored run what it was."""

import copy

import pytest

from clrl.config.resolve import resolve_config
from clrl.studies.identity import experiment_of, problem_of
from tests.helpers import toy

pytestmark = pytest.mark.usefixtures("no_pictures")


def holder(config, key):
    *path, last = key.split(".")
    for part in path:
        config = config[int(part) if part.isdecimal() else part]
    return config, last


@pytest.mark.parametrize(
    ("key", "other"),
    [
        ("log_every", 5),
        ("agent.gamma", 0.5),
        ("agent.boundary", {"optimizer": "reset"}),
        ("agent.boundary.optimizer", "reset"),
        ("methods.ewc.online", True),
        ("evaluation.max_episode_steps", 7),
        ("sequence.cycles", 2),
        ("sequence.tasks.1.physics.mass", 2),
    ],
)
def test_a_config_from_before_a_setting_is_the_experiment_with_its_default(key, other):
    present = resolve_config(toy("ppo", ["ewc"])).to_dict()
    older, changed = copy.deepcopy(present), copy.deepcopy(present)
    dict.pop(*holder(older, key))
    dict.__setitem__(*holder(changed, key), other)
    assert experiment_of(older) == experiment_of(present) != experiment_of(changed)
    assert problem_of(older) == problem_of(present)


def test_a_section_that_cannot_be_read_is_compared_as_it_is():
    config = resolve_config(toy()).to_dict() | {"methods": {"absent": {"size": 1}}, "agent": {"algorithm": "mine:A"}}
    found = experiment_of(config)
    assert (found["methods"], found["agent"]["algorithm"]) == ({"absent": {"size": 1}}, "mine:A")
