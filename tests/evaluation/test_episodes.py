"""How a task's episodes are played."""

from clrl.envs.vector.vector_env import EnvPool
from clrl.evaluation.episodes import play_episodes, random_policy
from tests.helpers import build


def test_games_of_pong_are_played_side_by_side_and_once():
    """All but about one in thirty open on the same screen."""
    pong = {"env": "pong", "kwargs": {"screen_size": 42, "max_num_frames_per_episode": 40}}
    (task,) = build({"sequence": {"tasks": [pong], "steps_per_task": 512}, "agent": "ppo-atari-fast"}).sequence.tasks
    rows = []

    def policy(observations, rngs):
        rows.append(len(observations))
        return random_policy(task)(observations, rngs)

    with EnvPool() as pool:
        episodes = [each for seed in range(20) for each in play_episodes(task, policy, 5, seed, 1000, pool)]
    assert sum(rows) == sum(episode.length for episode in episodes) and rows[0] == 5
