"""The buffer against a plain list of whole transitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clrl.data.experience import Experience
from clrl.data.replay import ReplayBuffer
from clrl.envs.spaces.formats import ObservationFormat

GAMMA = 0.5


class World:
    """Envs whose every frame is a new number, so that a stack names its transition."""

    def __init__(self, n_envs, stack, rng):
        self.stack, self.rng, self.frames, self.task = stack, rng, iter(range(1, 10**6)), 0
        self.now = [self.first() for _ in range(n_envs)]
        self.transitions = {}

    def first(self):
        return (next(self.frames),) * self.stack

    def cut(self):
        self.now, self.task = [self.first() for _ in self.now], self.task + 1

    def step(self, count):
        rows = []
        for env in range(count):
            state, following = self.now[env], (*self.now[env][1:], next(self.frames))
            terminated, truncated = self.rng.random(2) < 0.15
            action, reward = self.rng.integers(9), self.rng.integers(9)
            self.transitions[state] = (self.task, action, reward, following, terminated)
            self.now[env] = self.first() if terminated or truncated else following
            rows.append((state, action, reward, following, terminated, terminated or truncated))
        states, actions, rewards, following, terminated, ended = map(np.array, zip(*rows, strict=True))
        shape = (count, self.stack, 1, 1)
        states, following = states.reshape(shape).astype(np.float32), following.reshape(shape).astype(np.float32)
        return Experience(self.task, len(self.now), states, actions, rewards, following, terminated, ended)

    def n_step(self, state, n_steps):
        total, discount = 0.0, 1.0
        for _ in range(n_steps):
            if state not in self.transitions or not discount:
                break
            _, _, reward, state, terminated = self.transitions[state]
            total, discount = total + discount * reward, 0.0 if terminated else discount * GAMMA
        return total, state, discount


def new_buffer(size, n_envs, stack, n_steps):
    return ReplayBuffer(size, n_envs, ObservationFormat((stack, 1, 1), frame_stack=stack), n_steps, GAMMA)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.integers(1, 3), st.sampled_from([1, 4]), st.integers(1, 5), st.integers(1, 80), st.integers(0, 999))
def test_samples_equal_the_transitions_that_were_played(n_envs, stack, n_steps, size, seed):
    rng = np.random.default_rng(seed)
    world, buffer = World(n_envs, stack, rng), new_buffer(size, n_envs, stack, n_steps)
    for _ in range(60):
        boundary = rng.random() < 0.05
        buffer.add(world.step(rng.integers(1, n_envs + 1) if boundary else n_envs))
        if boundary:
            buffer.cut_episodes()
            world.cut()
        samples = buffer.sample(8, rng)
        assert sum(len(columns["actions"]) for columns in samples.values()) == 8
        for task, columns in samples.items():
            for state, action, reward, reached, weight in zip(*columns.values(), strict=True):
                total, following, discount = world.n_step(tuple(state.ravel()), n_steps)
                assert (task, action) == world.transitions[tuple(state.ravel())][:2]
                assert (reward, weight) == (total, discount)
                assert not discount or tuple(reached.ravel()) == following


def test_every_stored_transition_is_equally_likely():
    rng = np.random.default_rng(0)
    world, buffer = World(2, 4, rng), new_buffer(100, 2, 4, 1)
    for _ in range(10):
        buffer.add(world.step(2))
    _, counts = np.unique(buffer.sample(20_000, rng)[0]["observations"][:, -1], return_counts=True)
    np.testing.assert_allclose(counts, [1000] * 20, rtol=0.12)


def test_a_restored_buffer_goes_on_as_the_original():
    world = World(2, 4, np.random.default_rng(0))
    original, restored = new_buffer(40, 2, 4, 3), new_buffer(40, 2, 4, 3)
    for _ in range(30):
        original.add(world.step(2))
    restored.load_state_dict(original.state_dict())
    experience, batches = world.step(2), []
    for buffer in (original, restored):
        buffer.add(experience)
        batches.append(buffer.sample(50, np.random.default_rng(1)))
    np.testing.assert_equal(*batches)


def test_an_atari_transition_takes_about_one_frame():
    layout = ObservationFormat((4, 84, 84), "uint8", 255, 4)
    arrays = ReplayBuffer(1000, 4, layout, 3, 0.99)._arrays.values()
    assert sum(array.nbytes for array in arrays) / 1000 == pytest.approx(ReplayBuffer.slot_bytes(layout))
    assert ReplayBuffer.slot_bytes(layout) <= 7500
