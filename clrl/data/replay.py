"""A replay buffer. Each frame is stored once; stacks and n-step returns are put together when sampled."""

import math

import numpy as np

from clrl.common.state import State
from clrl.data.experience import Experience
from clrl.envs.spaces.formats import ObservationFormat

_FIELDS = {
    "rewards": np.float32,
    "tasks": np.int32,
    "terminated": np.bool_,
    # Whether a transition starts here. If not, the slot only holds the frame that the one before led to.
    "playable": np.bool_,
    # How many earlier frames of the same episode belong in this slot's stack.
    "history": np.int8,
}


class ReplayBuffer:
    """A ring of slots for each env. An episode that is cut takes one more slot, for its true last frame."""

    def __init__(
        self, size: int, n_envs: int, layout: ObservationFormat, n_steps: int, gamma: float, action_width: int = 0
    ) -> None:
        """Continuous actions are padded to `action_width`. Without one, actions are discrete."""
        self._layout, self._n_steps, self._gamma = layout, n_steps, gamma
        self._stack = layout.frame_stack
        self._channels = layout.shape[0] // self._stack
        self._length = max(math.ceil(size / n_envs), 2 * (self._stack + 2))
        # Zeroed pages take no memory until they are written.
        self._arrays: dict[str, np.ndarray] = {
            name: np.zeros((self._length, n_envs), dtype) for name, dtype in _FIELDS.items()
        }
        self._arrays["frames"] = np.zeros((self._length, n_envs, self._channels, *layout.shape[1:]), layout.dtype)
        self._action_width = action_width
        action_type = np.dtype((np.float32, (action_width,)) if action_width else np.int32)
        self._arrays["actions"] = np.zeros((self._length, n_envs), action_type)
        self._heads = np.zeros(n_envs, np.int64)
        """How many slots each env has ever moved on. The slot there holds its current frame."""
        self._starting = np.ones(n_envs, bool)
        self.added = 0

    @staticmethod
    def slot_bytes(layout: ObservationFormat, action_width: int = 0) -> int:
        rest = sum(np.dtype(dtype).itemsize for dtype in _FIELDS.values())
        return layout.nbytes // layout.frame_stack + 4 * max(1, action_width) + rest

    def add(self, experience: Experience) -> None:
        arrays, actions = self._arrays, experience.actions
        if self._action_width and (missing := self._action_width - actions.shape[1]):
            actions = np.pad(actions, ((0, 0), (0, missing)))
        following = experience.next_observations
        for now in experience.time_steps():
            envs = np.arange(now.stop - now.start)
            (starting,) = self._starting[envs].nonzero()
            if len(starting):
                self._write_frames(starting, experience.observations[now][starting], 0)
            here = self._heads[envs] % self._length, envs
            arrays["actions"][here], arrays["rewards"][here] = actions[now], experience.rewards[now]
            arrays["terminated"][here] = experience.terminated[now]
            arrays["tasks"][here], arrays["playable"][here] = experience.task, True
            self._heads[envs] += 1
            history = np.minimum(arrays["history"][here] + 1, self._stack - 1)
            self._write_frames(envs, following[now], history)
            # Nothing reads the frame after a terminal state, so the next episode may overwrite it.
            self._heads[envs] += experience.ended[now] & ~experience.terminated[now]
            self._starting[envs] = experience.ended[now]
        self.added += len(experience)

    def _write_frames(self, envs: np.ndarray, observations: np.ndarray, history: np.ndarray | int) -> None:
        slots = self._heads[envs] % self._length
        self._arrays["frames"][slots, envs] = observations[:, -self._channels :]
        self._arrays["history"][slots, envs] = history
        # The oldest slots just ahead have now lost a frame of their stacks.
        spoiled = (slots[:, None] + np.arange(self._stack)) % self._length
        self._arrays["playable"][spoiled, envs[:, None]] = False

    def cut_episodes(self) -> None:
        self._heads += ~self._starting
        self._starting[:] = True

    def sample(self, count: int, rng: np.random.Generator) -> dict[int, dict[str, np.ndarray]]:
        """Columns, by task: a buffer that is kept across boundaries mixes tasks, and each needs its own head.

        A reward is the discounted sum over up to n steps. A discount is the weight of the next observation's value: γ
        to the number of steps, or 0 after a terminal state.
        """
        arrays = self._arrays
        slots, envs = self._draw(count, rng)
        rewards = arrays["rewards"][slots, envs]
        discounts = np.float32(self._gamma) * ~arrays["terminated"][slots, envs]
        following = (slots + 1) % self._length
        for _ in range(self._n_steps - 1):
            going = (discounts > 0) & arrays["playable"][following, envs]
            rewards += going * discounts * arrays["rewards"][following, envs]
            discounts[going] *= np.float32(self._gamma) * ~arrays["terminated"][following, envs][going]
            following = (following + going) % self._length
        columns = {
            "observations": self._observations(slots, envs),
            "actions": arrays["actions"][slots, envs].astype(np.float32 if self._action_width else np.int64),
            "rewards": rewards,
            "next_observations": self._observations(following, envs),
            "discounts": discounts,
        }
        tasks = arrays["tasks"][slots, envs]
        if (tasks == tasks[0]).all():
            return {int(tasks[0]): columns}
        return {task: {n: c[tasks == task] for n, c in columns.items()} for task in np.unique(tasks).tolist()}

    def _draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        playable = self._arrays["playable"][: self._used()]
        chosen = np.empty(0, np.int64)
        while len(chosen) < count:
            drawn = rng.integers(playable.size, size=count + count // 4)
            chosen = np.concatenate((chosen, drawn[playable.ravel()[drawn]]))
        return np.divmod(chosen[:count], playable.shape[1])

    def _observations(self, slots: np.ndarray, envs: np.ndarray) -> np.ndarray:
        if self._stack == 1:
            return self._arrays["frames"][slots, envs]
        # An episode's first frame fills the part of the stack from before its start.
        back = np.minimum(np.arange(self._stack)[::-1], self._arrays["history"][slots, envs][:, None])
        frames = self._arrays["frames"][(slots[:, None] - back) % self._length, envs[:, None]]
        return frames.reshape(len(slots), *self._layout.shape)

    def _used(self) -> int:
        return min(int(self._heads.max()) + 1, self._length)

    @property
    def nbytes(self) -> int:
        return self._used() * len(self._heads) * self.slot_bytes(self._layout, self._action_width)

    def state_dict(self) -> State:
        arrays = {name: array[: self._used()] for name, array in self._arrays.items()}
        return {"arrays": arrays, "heads": self._heads, "starting": self._starting, "added": self.added}

    def load_state_dict(self, state: State) -> None:
        for name, saved in state["arrays"].items():
            self._arrays[name][: len(saved)] = saved
        self._heads[:], self._starting[:], self.added = state["heads"], state["starting"], state["added"]
