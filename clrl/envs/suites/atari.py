"""Atari games with the standard preprocessing, as an env whose state can be saved exactly."""

import csv
import functools
import math
import re
from collections import deque
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import ale_py
import cv2
import gymnasium as gym
import numpy as np
from ale_py import roms
from pydantic import Field, model_validator

from clrl.common.errors import ConfigError
from clrl.common.settings import Count, Settings, Share, Whole
from clrl.common.state import State

FRAME_STACK = 4
MOST_FRAMES = 108_000
LIFE_LOST = "clrl.life_lost"
"""The key in `info` of a step that ends the return for learning, though the game goes on."""
_NOOP, _FIRE = 0, 1
_IDLE: deque[tuple[object, Any, Any]] = deque(maxlen=64)
"""The emulators of closed envs, each with its settings and its state when switched on. Loading a ROM takes 0.1 s."""


class AtariOptions(Settings):
    """A game's `kwargs`, under ALE's and gymnasium's names."""

    mode: Whole | None = None
    """By default, the game's own."""
    difficulty: Whole | None = None
    """By default, the game's own."""
    repeat_action_probability: Share = 0.25
    """Sticky actions, for each frame."""
    frameskip: Count | tuple[Count, Count] = 4
    """`[2, 5]` draws 2, 3 or 4."""
    noop_max: Whole = 30
    """An episode starts with 1 to this many no-ops."""
    max_num_frames_per_episode: Count = MOST_FRAMES
    """The time limit."""
    obs_type: Literal["grayscale", "ram"] = "grayscale"
    """`ram` gives 128 bytes. Use `agent.normalize_observations` with it."""
    screen_size: Annotated[Count, Field(ge=8, le=210)] = 84
    """From 8 to 210 pixels."""
    full_action_space: bool = True
    """All 18 actions."""
    terminal_on_life_loss: bool = False
    """A lost life ends the return for learning, and the game goes on."""
    fire_reset: bool = False
    """Press FIRE after the no-ops."""
    continuous: bool = False
    """An action is the joystick's radius, its angle and fire."""
    continuous_action_threshold: Share = 0.5
    """The deflection or pressure that counts as a press."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if isinstance(self.frameskip, tuple) and self.frameskip[0] >= self.frameskip[1]:
            raise ValueError("frameskip: a range needs its lower end first")
        if self.continuous and not self.full_action_space:
            raise ValueError("a continuous joystick reaches every action, so it needs full_action_space")
        return self


def _squashed(name: str) -> str:
    return re.sub(r"[\s_.'*-]", "", name).lower()


@functools.cache
def games() -> dict[str, str]:
    return {_squashed(game): game for game in roms.get_all_rom_ids()}


def find_game(name: str) -> str | None:
    """The ROM that `ms_pacman`, `MsPacman` or `ALE/MsPacman-v5` means, if any."""
    return games().get(_squashed(re.sub(r"(?i)^(ale_py:)?ALE/|-v5$", "", name)))


def read_id(name: str) -> tuple[str, State] | None:
    """A game, and the options that an id such as `PongNoFrameskip-v4` or `ALE/Pong-ram-v5` stands for."""
    if game := find_game(name):
        return game, {}
    match = re.fullmatch(r"(.+?)(-ram)?(NoFrameskip|Deterministic)?-v([045])", name)
    if match is None or (game := find_game(match[1])) is None:
        return None
    _, ram, kind, version = match.groups()
    options: State = {"obs_type": "ram"} if ram else {}
    if version != "5":
        options |= {"repeat_action_probability": 0.25 * (version == "0"), "full_action_space": False}
        # NoFrameskip leaves the skipping to the usual preprocessing.
        if kind != "NoFrameskip":
            options["frameskip"] = [2, 5] if kind is None else 3 if game == "space_invaders" else 4
    return game, options


@functools.cache
def reference_scores() -> dict[str, tuple[float, float]]:
    """Random (Mnih et al. 2015) and human (Wang et al. 2016) scores, as tabulated in DQN Zoo."""
    with Path(__file__).with_name("atari_reference_scores.csv").open(newline="") as file:
        return {row["game"]: (float(row["random"]), float(row["human"])) for row in csv.DictReader(file)}


class AtariGame(gym.Env[np.ndarray, Any]):
    """No-op starts, frame skip with max-pooling, and a stack of four grey frames or the console's memory.

    Sticky actions are done here, per emulator frame, because ALE's saved state omits its last action.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 15}  # type: ignore[misc]

    def __init__(self, game: str, options: AtariOptions, render_mode: str | None = None) -> None:
        self.options = options
        self.render_mode = render_mode
        self._key: object = (game, options.mode, options.difficulty, options.max_num_frames_per_episode)
        self.ale, self._switched_on = _reuse(self._key) or _load(game, options)
        offered = self.ale.getLegalActionSet() if options.full_action_space else self.ale.getMinimalActionSet()
        self._actions = [int(action.value) for action in offered]
        self.action_space = gym.spaces.Discrete(len(offered))
        if options.continuous:
            self.action_space = gym.spaces.Box(*np.array([[0, -np.pi, 0], [1, np.pi, 1]], np.float32))
        self._reads_ram = options.obs_type == "ram"
        shape = (self.ale.getRAMSize(),) if self._reads_ram else (FRAME_STACK, options.screen_size, options.screen_size)
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self._stack = np.zeros(shape, np.uint8)
        self._last_action, self._last_strength = _NOOP, 1.0

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[np.ndarray, State]:
        super().reset(seed=seed)
        if seed is not None:
            # Forgets all earlier play, as reloading the ROM would, in a twentieth of the time.
            self.ale.restoreState(self._switched_on)
        self.ale.reset_game()
        self._last_action, self._last_strength = _NOOP, 1.0
        # At least one frame runs, because the screen is stale after a restore.
        opening = [_NOOP] * self.np_random.integers(1, max(self.options.noop_max, 1) + 1)
        for action in opening + [_FIRE] * (self._frames() if self.options.fire_reset else 0):
            self.ale.act(action)
            if self.ale.game_over():
                self.ale.reset_game()
        self._stack[:] = self._look(None)
        return self._stack.copy(), {}

    def _frames(self) -> int:
        skip = self.options.frameskip
        return skip if isinstance(skip, int) else int(self.np_random.integers(*skip))

    def _joystick(self, action: Any) -> tuple[int, float]:
        """The console's action, and how hard it turns a paddle."""
        if self.options.continuous:
            (radius, angle, fire), threshold = map(float, action), self.options.continuous_action_threshold
            x, y = ((v > threshold) - (v < -threshold) for v in (radius * math.cos(angle), radius * math.sin(angle)))
            name = ("", "UP", "DOWN")[y] + ("", "RIGHT", "LEFT")[x] + "FIRE" * (fire > threshold)
            return int(getattr(ale_py.Action, name or "NOOP").value), radius
        if not 0 <= action < len(self._actions):
            raise ValueError(f"this game's actions run from 0 to {len(self._actions) - 1}, not {action}")
        return self._actions[action], 1.0

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, State]:
        ale, skip, joystick = self.ale, self._frames(), self._joystick(action)
        reward, before, lives = 0.0, None, ale.lives()
        for frame, chance in enumerate(self.np_random.random(skip).tolist()):
            if chance >= self.options.repeat_action_probability:
                self._last_action, self._last_strength = joystick
            reward += ale.act(self._last_action, self._last_strength)
            if ale.game_over():
                break
            if frame == skip - 2 and not self._reads_ram:
                before = ale.getScreenGrayscale()
        if self._reads_ram:
            self._stack[:] = self._look(before)
        else:
            self._stack[:-1] = self._stack[1:]
            self._stack[-1] = self._look(before)
        info = {LIFE_LOST: True} if self.options.terminal_on_life_loss and ale.lives() < lives else {}
        return self._stack.copy(), reward, ale.game_over(with_truncation=False), ale.game_truncated(), info

    def _look(self, before: np.ndarray | None) -> np.ndarray:
        """Some games draw a sprite on every other frame, so the screen is pooled with the one `before` it."""
        if self._reads_ram:
            return self.ale.getRAM()
        screen, size = self.ale.getScreenGrayscale(), self.options.screen_size
        if before is not None:
            np.maximum(screen, before, out=screen)
        return cv2.resize(screen, (size, size), interpolation=cv2.INTER_AREA)

    def render(self) -> Any:
        return self.ale.getScreenRGB()

    def get_action_meanings(self) -> list[str]:
        return [ale_py.Action(action).name for action in self._actions]

    def close(self) -> None:
        if self._key is not None:
            _IDLE.append((self._key, self.ale, self._switched_on))
        self._key = None

    def state_dict(self) -> State:
        return {
            "emulator": self.ale.cloneState(include_rng=True).serialize(),
            "stack": self._stack.copy(),
            "last_action": (self._last_action, self._last_strength) if self.options.continuous else self._last_action,
        }

    def load_state_dict(self, state: State) -> None:
        self.ale.restoreState(ale_py.ALEState(state["emulator"]))
        self._stack = state["stack"].copy()
        last = state["last_action"]
        self._last_action, self._last_strength = last if self.options.continuous else (last, 1.0)


def _reuse(key: object) -> tuple[Any, Any] | None:
    for idle in _IDLE:
        if idle[0] == key:
            _IDLE.remove(idle)
            idle[1].restoreState(idle[2])
            return idle[1:]
    return None


def _load(game: str, options: AtariOptions) -> tuple[Any, Any]:
    # OpenCV's own thread pool would take cores that the run was not given.
    cv2.setNumThreads(0)
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    ale = ale_py.ALEInterface()
    ale.setInt("random_seed", 0)
    ale.setFloat("repeat_action_probability", 0.0)
    ale.setInt("max_num_frames_per_episode", options.max_num_frames_per_episode)
    rom = roms.get_rom_path(game)
    # Loading an unsupported ROM ends the process.
    if rom is None or not ale.isSupportedROM(rom):
        raise ConfigError(f"ALE cannot play {game!r} with a single player")
    ale.loadROM(rom)
    for key, value, offered, choose in (
        ("mode", options.mode, ale.getAvailableModes(), ale.setMode),
        ("difficulty", options.difficulty, ale.getAvailableDifficulties(), ale.setDifficulty),
    ):
        if value is not None:
            if value not in offered:
                raise ConfigError(f"kwargs.{key}: {game} offers {offered}, not {value}")
            choose(value)
    ale.reset_game()
    # Some games diverge when restored into an emulator that has never run.
    ale.act(_NOOP)
    return ale, ale.cloneState(include_rng=True)
