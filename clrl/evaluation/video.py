"""A film of one evaluation episode."""

import os
import sys
from pathlib import Path
from typing import Any

from clrl.common.errors import RunError, missing_extra
from clrl.evaluation.episodes import Policy, episode_seeds
from clrl.tasks.sequence import Task


def prepare_video() -> Any:
    """Call this before any env is built, since MuJoCo picks its renderer on import."""
    try:
        import imageio.v2 as imageio
        import imageio_ffmpeg  # noqa: F401
    except ImportError:
        raise missing_extra("A video", "video") from None
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "egl")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    return imageio


def record_episode(task: Task, policy: Policy, seed: int, cap: int, path: Path) -> None:
    imageio = prepare_video()
    env_seed, rng = episode_seeds(seed, task, 0)
    try:
        with task.make_env("rgb_array") as env:
            observation, _ = env.reset(seed=env_seed)
            with imageio.get_writer(path, fps=env.metadata.get("render_fps", 15), macro_block_size=2) as film:
                for _ in range(cap):
                    film.append_data(env.render())
                    observation, _, terminated, truncated, _ = env.step(policy(observation[None], [rng])[0])
                    if terminated or truncated:
                        break
    except Exception as error:
        raise RunError(f"task {task.name!r} could not be filmed: {type(error).__name__}: {error}") from error
