"""A config that a release stored comes out of the migration with the values that it ran with, and no newer default."""

import json

import pytest

from clrl.config.defaults import with_defaults
from clrl.config.resolve import resolve_config
from clrl.migrations import upgraded_config
from tests.release.stored import FIXTURES, RELEASES

SETTINGS = {version: json.loads((FIXTURES / f"settings-{version}.json").read_text()) for version in RELEASES}
every_part = pytest.mark.parametrize(
    ("version", "section", "name"),
    [
        (v, section, name)
        for v in RELEASES
        for section in SETTINGS[v]
        if section != "config"
        for name in SETTINGS[v][section]
    ],
)


def stored(version, section, name):
    return SETTINGS[version]["config"] | {section: SETTINGS[version][section][name]}


def flat(value, path=""):
    """Each setting by its dotted key."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if not (isinstance(value, dict) and value):
        return {path: value}
    return {key: leaf for name, each in value.items() for key, leaf in flat(each, f"{path}.{name}".lstrip(".")).items()}


@every_part
def test_a_stored_setting_keeps_its_value(version, section, name):
    then = stored(version, section, name)
    # The defaults that 0.2 added are what 0.1 ran with. Its sample task has a view, which 0.1 lacked.
    ran_with = {key: value for key, value in flat(stored("0.2", section, name)).items() if ".view." not in key}
    ran_with |= flat(then)
    now = flat(with_defaults(then))
    assert {key: (value, now[key]) for key, value in ran_with.items() if now.get(key, value) != value} == {}


@every_part
def test_every_newer_setting_is_filled_by_the_migration(version, section, name):
    migrated = upgraded_config(stored(version, section, name))
    released = flat(stored("0.2", section, name)).keys() | {"sequence.tasks.0.view"}
    assert flat(resolve_config(migrated).to_dict()).keys() - flat(migrated).keys() - released == set()


@every_part
def test_a_config_of_today_needs_no_migration(version, section, name):
    part = {"agent": {"algorithm": name}, "methods": [name], "task_inference": name}[section]
    today = resolve_config({"sequence": {"tasks": ["CartPole-v1"]}, "agent": "ppo-classic", section: part}).to_dict()
    assert upgraded_config(today) == today
