import ale_py
import gymnasium as gym
import numpy as np
import pytest

from clrl import ConfigError
from clrl.envs.snapshots import restore_env, save_env
from clrl.envs.suites import atari
from clrl.envs.suites.atari import LIFE_LOST, AtariGame, AtariOptions, find_game, reference_scores
from tests.envs.odd_envs import sequence_of


def play(env, steps, seed):
    trace = []
    for action in np.random.default_rng(seed).integers(18, size=steps):
        frames, reward, terminated, truncated, _ = env.step(action)
        trace.append((frames.tobytes(), reward, terminated))
        if terminated or truncated:
            env.reset()
    return trace


@pytest.mark.parametrize("name", ["ms_pacman", "MsPacman", "ALE/MsPacman-v5", "ale_py:ALE/MsPacman-v5", "Ms. Pac-Man"])
def test_a_game_is_found_under_its_usual_spellings(name):
    assert find_game(name) == "ms_pacman"


def test_every_reference_score_belongs_to_a_game():
    assert len(reference_scores()) == 57
    assert all(find_game(game) == game for game in reference_scores())


def test_preprocessing_equals_that_of_gymnasium():
    gym.register_envs(ale_py)
    plain = gym.make("ALE/SpaceInvaders-v5", frameskip=1, repeat_action_probability=0, full_action_space=True)
    plain = gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(plain, noop_max=1), 4)
    ours = AtariGame("space_invaders", AtariOptions(repeat_action_probability=0, noop_max=1))
    np.testing.assert_array_equal(ours.reset(seed=0)[0], plain.reset(seed=0)[0])
    # The two emulators have different histories before the reset, which the game's own dice remember.
    plain.unwrapped.ale.restoreState(ours.ale.cloneState(include_rng=True))
    trace = play(ours, 150, seed=1)
    assert trace == play(plain, 150, seed=1)
    assert sum(reward for _, reward, _ in trace) > 1, "rewards are raw, not clipped"


def test_actions_stick_for_a_quarter_of_the_frames():
    class Spy:
        def __init__(self, ale):
            self.ale, self.played = ale, []

        def act(self, action, strength):
            self.played.append(action)
            return self.ale.act(action, strength)

        def __getattr__(self, name):
            return getattr(self.ale, name)

    env = AtariGame("pong", AtariOptions())
    env.reset(seed=0)
    env.ale = Spy(env.ale)
    asked = 1 + np.arange(600) % 17
    for action in asked:
        env.step(action)
    stuck = np.reshape(env.ale.played, (-1, 4)) != asked[:, None]
    assert stuck[:, 0].mean() == pytest.approx(0.25, abs=0.05)
    assert stuck[:, 1].mean() == pytest.approx(0.25**2, abs=0.03)


@pytest.mark.parametrize("game", ["qbert", "tetris", "crazy_climber"])
def test_restores_exactly_into_a_new_emulator_and_reseeds_without_history(game):
    first, second = AtariGame(game, AtariOptions()), AtariGame(game, AtariOptions())
    first.reset(seed=1)
    opening = play(first, 120, seed=2)
    second.reset(seed=9)
    restore_env(second, save_env(first))
    assert play(second, 200, seed=3) == play(first, 200, seed=3)
    second.reset(seed=1)
    assert play(second, 120, seed=2) == opening


def test_a_lost_life_does_not_end_the_episode():
    env = AtariGame("breakout", AtariOptions())
    env.reset(seed=0)
    lives = {env.ale.lives()}
    while not env.step(1)[2]:
        lives.add(env.ale.lives())
    assert lives == {1, 2, 3, 4, 5}


def test_modes_change_the_game_and_are_checked():
    traces = []
    for mode in (0, 3):
        env = AtariGame("freeway", AtariOptions(mode=mode))
        env.reset(seed=0)
        assert env.ale.cloneState().getCurrentMode() == mode
        traces.append(play(env, 10, seed=0))
    assert traces[0] != traces[1]
    with pytest.raises(ConfigError, match=r"kwargs\.mode: freeway offers .* not 99"):
        AtariGame("freeway", AtariOptions(mode=99))


def test_a_lost_life_is_flagged_for_learning_and_changes_nothing_in_the_game():
    plain, flagging = (AtariGame("breakout", AtariOptions(terminal_on_life_loss=on)) for on in (False, True))
    plain.reset(seed=0)
    flagging.reset(seed=0)
    flags, over = 0, False
    while not over:
        (frames, *rest, quiet), (same_frames, *same, info) = plain.step(1), flagging.step(1)
        assert (frames.tobytes(), rest, quiet) == (same_frames.tobytes(), same, {})
        flags, over = flags + (LIFE_LOST in info), rest[1]
    assert flags == 5


def test_minimal_actions_are_those_of_ale():
    minimal, full = (AtariGame("pong", AtariOptions(full_action_space=on)) for on in (False, True))
    minimal.reset(seed=0)
    full.reset(seed=0)
    assert minimal.action_space.n == 6
    for action in np.random.default_rng(0).integers(6, size=60):
        np.testing.assert_array_equal(minimal.step(action)[0], full.step([0, 1, 3, 4, 11, 12][action])[0])


@pytest.mark.parametrize("fire", [False, True])
def test_fire_at_a_reset_serves_the_ball(fire):
    env = AtariGame("breakout", AtariOptions(fire_reset=fire))
    env.reset(seed=0)
    for _ in range(100):
        env.step(0)
    assert env.ale.lives() == 5 - fire


def test_a_smaller_frame_shows_the_same_picture():
    small, large = (AtariGame("pong", AtariOptions(screen_size=size)).reset(seed=0)[0] for size in (42, 84))
    np.testing.assert_allclose(small, large.reshape(4, 42, 2, 42, 2).mean((2, 4)), atol=1)


def test_ram_observations_are_the_memory_of_the_console_and_restore_exactly():
    first, second = (AtariGame("pong", AtariOptions(obs_type="ram")) for _ in range(2))
    first.reset(seed=0)
    np.testing.assert_array_equal(first.step(2)[0], first.ale.getRAM())
    second.reset(seed=5)
    restore_env(second, save_env(first))
    assert play(second, 50, seed=1) == play(first, 50, seed=1)


@pytest.mark.parametrize("name", ["PongNoFrameskip-v4", "PongNoFrameskip-v0", "Pong-v4", "Pong-v0"])
def test_an_older_id_keeps_its_own_settings_and_is_preprocessed_once(name):
    gym.register_envs(ale_py)
    own, env = gym.spec(name).kwargs, sequence_of(name).tasks[0].make_env()
    game = env.unwrapped
    assert (env.action_space.n, env.observation_space.shape) == (6, (4, 84, 84))
    assert game.options.repeat_action_probability == own["repeat_action_probability"]
    env.reset(seed=0)
    frames = [env.step(0) and game.ale.getFrameNumber() for _ in range(30)]
    assert set(np.diff(frames)) == ({4} if own["frameskip"] == 1 else set(range(*own["frameskip"])))


def test_an_id_for_the_consoles_memory_gives_it():
    assert sequence_of("ALE/Pong-ram-v5", "Pong-ramNoFrameskip-v4").observations.shape == (128,)


@pytest.mark.parametrize("game", ["pong", "ms_pacman"])
def test_continuous_actions_play_as_those_of_ale(game):
    gym.register_envs(ale_py)
    options = {"repeat_action_probability": 0, "obs_type": "ram", "continuous": True}
    ours, plain = AtariGame(game, AtariOptions(**options)), ale_py.AtariEnv(game, full_action_space=True, **options)
    assert ours.action_space == plain.action_space
    ours.reset(seed=0), plain.reset(seed=0)
    plain.ale.restoreState(ours.ale.cloneState(include_rng=True))
    ours.action_space.seed(0)
    for action in (ours.action_space.sample() for _ in range(150)):
        np.testing.assert_array_equal(ours.step(action)[0], plain.step(action)[0])


def test_a_sticky_continuous_action_is_saved():
    first, second = (AtariGame("pong", AtariOptions(continuous=True, repeat_action_probability=0.9)) for _ in range(2))
    first.reset(seed=0), second.reset(seed=1)
    for _ in range(8):
        first.step(np.float32([0.6, 0, 0]))
    restore_env(second, save_env(first))
    for _ in range(5):
        assert len({env.step(np.float32([1, 3, 0]))[0].tobytes() for env in (first, second)}) == 1


# These two keep state outside the emulator's snapshot.
@pytest.mark.parametrize("game", ["qbert", "tetris"])
def test_a_reused_emulator_plays_as_a_new_one(game, monkeypatch):
    monkeypatch.setattr(atari, "_IDLE", atari.deque())
    used = AtariGame(game, AtariOptions())
    used.reset(seed=1)
    opening = play(used, 150, seed=2)
    used.close(), used.close()
    reused, new = (AtariGame(game, AtariOptions()) for _ in range(2))
    assert reused.ale is used.ale and new.ale is not used.ale
    reused.reset(seed=1)
    assert play(reused, 150, seed=2) == opening
