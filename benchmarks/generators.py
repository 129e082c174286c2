"""How long each generator takes to fit on Pong, and how far Pong's policy then drifts while Breakout is trained.

python benchmarks/generators.py
"""

import logging
import tempfile
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from markdown_table import header, row
from timing import timed

import clrl
from clrl.methods.generators.bank import GeneratorBank

PONG_STEPS, BREAKOUT_STEPS, STATES = 100_000, 20_000, 2000


def _config(game: str, steps: int) -> dict[str, object]:
    return {
        "sequence": {"preset": "atari-quick", "tasks": [{"env": game, "steps": steps}]},
        # The published table uses this weight of the critic.
        "agent": {"preset": "ppo-atari-fast", "vf_coef": 3},
        "evaluation": {"episodes": 1, "every": 0},
        "threads": 1,
    }


def played_states(run: clrl.Run) -> torch.Tensor:
    env, act = run.env(), run.policy()
    states, over = [], True
    for _ in range(STATES):
        if over:
            observation, _ = env.reset()
        states.append(np.array(observation))
        observation, _, terminated, truncated, _ = env.step(act(observation))
        over = terminated or truncated
    return torch.from_numpy(np.stack(states))


@torch.no_grad()
def drift(before: clrl.Run, after: clrl.Run, states: torch.Tensor) -> float:
    """The mean KL divergence between the two runs' policies for Pong."""
    old, new = (run.network()(states, 0).outputs["policy"] for run in (before, after))
    return new.divergence(old).mean().item()


def compare(folder: Path) -> None:
    pong = clrl.train(_config("pong", PONG_STEPS), folder / "pong")
    states = played_states(pong)
    print(header(["Generator", "Seconds to fit", "Drift"]))
    for generator in (None, "noise", "vae", "tiles"):
        methods = {"pseudo_rehearsal": {"strength": 4, "generator": generator}} if generator else {}
        config = _config("breakout", BREAKOUT_STEPS) | {"continue_from": str(pong.path), "methods": methods}
        seconds = Counter[str]()
        with patch.object(GeneratorBank, "learn", timed(GeneratorBank.learn, seconds, "fit")):
            breakout = clrl.train(config, folder / str(generator))
        name = f"`{generator}`" if generator else "No rehearsal"
        print(row([name, f"{seconds['fit']:.1f}", f"{drift(pong, breakout, states):.4f}"]), flush=True)


if __name__ == "__main__":
    logging.getLogger("clrl").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as temporary:
        compare(Path(temporary))
