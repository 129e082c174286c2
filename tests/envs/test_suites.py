"""MiniGrid and Meta-World, where they are installed."""

import pytest

from clrl import ConfigError
from clrl.common.state import join_state, split_state
from clrl.envs.vector.vector_env import EnvPool
from tests.envs.odd_envs import sequence_of
from tests.envs.test_batch import opened, play

EMPTY = "MiniGrid-Empty-Random-6x6-v0"


@pytest.mark.parametrize(
    ("package", "env"),
    [
        ("minigrid", EMPTY),
        ("minigrid", "MiniGrid-Dynamic-Obstacles-5x5-v0"),
        ("minigrid", "MiniGrid-DoorKey-5x5-v0"),
        ("metaworld", "Meta-World/push-v3"),
    ],
)
@pytest.mark.parametrize("steps", [7, 27])
def test_an_episode_continues_exactly_from_its_saved_state(package, env, steps):
    pytest.importorskip(package)
    task, arrays = sequence_of({"env": env, "max_episode_steps": 20}).tasks[0], []
    with EnvPool() as pool:
        original, restored = opened(task, pool, 2), opened(task, pool, 2, first_seed=50)
        play(original, steps)
        restored.load_state_dict(join_state(split_state(original.state_dict(), arrays), arrays))
        assert play(restored, 30) == play(original, 30)


def test_a_mission_that_varies_is_refused_unless_the_task_reads_it_or_drops_it():
    pytest.importorskip("minigrid")
    with pytest.raises(ConfigError, match="cannot read 'mission', which varies"):
        sequence_of("MiniGrid-Fetch-5x5-N2-v0")
    without = {"name": "FilterObservation", "kwargs": {"filter_keys": ["image", "direction"]}}
    for wrapper, size in [(without, 147 + 4), ("minigrid.wrappers:FlatObsWrapper", 147 + 28 * 96)]:
        assert sequence_of({"env": "MiniGrid-Fetch-5x5-N2-v0", "wrappers": [wrapper]}).observations.shape == (size,)


def test_minigrid_needs_no_wrapper_and_its_codes_are_divided_by_the_largest():
    pytest.importorskip("minigrid")
    plan = sequence_of(f"minigrid:{EMPTY}")
    assert plan.observations.packed_image == (3, 7, 7) and "'mission' is dropped" in plan.notes[0]
    env = plan.tasks[0].make_env()
    observation, codes = env.reset(seed=0)[0], env.unwrapped.gen_obs()["image"]
    assert (observation[:147] * 10).round().tolist() == codes.transpose(2, 0, 1).ravel().tolist()
    with pytest.raises(ConfigError, match="Remove it: clrl packs a Dict by itself"):
        sequence_of({"env": EMPTY, "wrappers": ["FlattenObservation"]})


def test_meta_world_shows_a_goal_that_follows_from_the_seed_and_moves_between_episodes():
    pytest.importorskip("metaworld")
    task = sequence_of("Meta-World/push-v3").tasks[0]
    env, other = task.make_env(), task.make_env()
    first, second = env.reset(seed=0)[0], env.reset()[0]
    assert first[-3:].any() and (first[-3:] != second[-3:]).any()
    assert (other.reset(seed=0)[0] == first).all() and (env.reset(seed=0)[0] == first).all()
