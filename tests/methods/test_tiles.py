import numpy as np
import pytest
import torch

import clrl
from clrl.envs.spaces.formats import ObservationFormat
from clrl.methods.generators.tiles import Tiles
from tests.helpers import IMAGE, build, outcome, toy, train_until

pytestmark = pytest.mark.usefixtures("no_pictures")
METHODS = {"pseudo_rehearsal": {"generator": "tiles", "generator_states": 32, "pool_size": 16, "batch_size": 4}}


def samples_of(frames, count):
    generator, rng = Tiles(ObservationFormat(frames.shape[1:], "uint8", 255)), np.random.default_rng(0)
    generator.fit({0: torch.from_numpy(frames)}, rng, None)
    return generator.sample(0, count, rng).numpy()


def test_a_ball_of_one_pixel_is_drawn_sharp_moving_and_as_often_as_it_was_seen():
    frames = np.full((100, 2, 13, 20), 50, np.uint8)
    frames[:10, 0, 2, 2] = frames[:10, 1, 3, 3] = 250
    frames[60:, :, 12, 19] = 0
    samples = samples_of(frames, 2000)
    ball, corner = samples[:, 0, 2, 2] == 250, samples[:, 0, 12, 19] == 0
    expected = np.full_like(samples, 50)
    expected[ball, 0, 2, 2] = expected[ball, 1, 3, 3] = 250
    expected[corner, :, 12, 19] = 0
    np.testing.assert_array_equal(samples, expected)
    assert (ball.mean(), corner.mean()) == pytest.approx((0.1, 0.4), abs=0.03)


def test_a_still_game_is_drawn_as_it_is():
    assert (samples_of(np.full((5, 1, 8, 8), 7, np.uint8), 3) == 7).all()


def test_a_run_resumes_exactly(out):
    config = toy(methods=METHODS, env=IMAGE)
    train_until(config, broken := out(), 100)
    assert outcome(clrl.resume(broken).path) == outcome(clrl.train(config, out()).path)


def test_vectors_are_refused():
    with pytest.raises(clrl.ConfigError, match="tiles models images"):
        build(toy(methods=METHODS))
