"""Which tasks, seed and history a continued or re-evaluated run has."""

import pytest

import clrl
from clrl.config.resolve import resolve_config
from clrl.runs.player import Player
from tests.helpers import build, toy

pytestmark = pytest.mark.usefixtures("no_pictures")
POLE = {"env": "CartPole-v1", "low": 0, "high": 500}
DRAWN = POLE | {"name": "a", "repeat": 2, "parameters": {"gravity": {"low": 5, "high": 40}}}
RAMPED = POLE | {"name": "ramped", "parameters": {"gravity": {"from": 5, "to": 40}}}


def gravities(tasks):
    return [task.recipe.parameters["gravity"] for task in tasks]


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    config = toy(methods=["l2"], seed=3, sequence={"tasks": [DRAWN, RAMPED]})
    return clrl.train(config, tmp_path_factory.mktemp("parent"))


def child(parent, *tasks, **more):
    return build({"continue_from": str(parent.path), "sequence": {"tasks": list(tasks)}, "threads": 1} | more)


def test_new_names_draw_new_values_and_known_ones_keep_theirs_wherever_they_stand(parent):
    trained, new = [each["gravity"] for each in parent.results["parameters"][:2]], DRAWN | {"name": "b"}
    *known, _, third, fourth = child(parent, new, DRAWN).sequence.tasks
    assert gravities(known) == trained and len({*trained, *gravities([third, fourth])}) == 4
    adopted = Player(parent.path, None).adopt({"tasks": [new | {"eval_only": True, "evaluate_as": "a-1"}, DRAWN]})
    assert gravities(adopted.tasks) == gravities([third, fourth, *known])


def test_another_sequence_plays_a_ramp_where_training_left_it(parent):
    played = clrl.evaluate(parent.path, sequence={"tasks": [RAMPED]})["tasks"]["ramped"]
    assert played["returns"] == clrl.evaluate(parent.path, tasks="ramped")["tasks"]["ramped"]["returns"]
    assert Player(parent.path, None).adopt({"tasks": [RAMPED]}).tasks[0].recipe.progress == 1
    with pytest.raises(clrl.ConfigError, match="a ramp that the run did not train on"):
        clrl.evaluate(parent.path, sequence={"tasks": [RAMPED | {"name": "a-1"}]})


def test_an_override_names_the_parent_that_is_inherited_from(parent, out):
    config = resolve_config({"continue_from": str(out())}, [f"continue_from={parent.path}"])
    assert (config.seed, list(config.methods)) == (3, ["l2"])


@pytest.mark.slow
def test_children_pool_only_if_their_parents_do_and_another_seed_is_warned_of(out):
    plain = clrl.train(toy(), out())
    primed = clrl.train(toy(seed=1, init_from=str(plain.path)), out())
    children = [clrl.train({"continue_from": each.path, "seed": 1, "threads": 1}, out()) for each in (plain, primed)]
    assert clrl.load_study(*(each.path for each in children)).runs["variant"].nunique() == 2
    assert [any("seed differs" in warning for warning in each.results["warnings"]) for each in children] == [
        True,
        False,
    ]


def test_a_boundary_counted_from_the_end_never_falls_back_on_an_earlier_one(out):
    run = clrl.train(toy(), out())
    Player(run.path, None).folder.weights_after(2).unlink()
    with pytest.raises(clrl.ConfigError, match="no weights of boundary 2"):
        clrl.evaluate(run.path, -1)
