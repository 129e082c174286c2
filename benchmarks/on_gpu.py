"""Times each workload on the CPU and on a GPU, and then PPO on Pong against stable-baselines3, with all cores."""

import logging
from dataclasses import replace
from statistics import median

import torch
from markdown_table import header, row
from timing import time_clrl, time_sb3
from workloads import WORKLOADS

from clrl.common.cores import available_cores

REPEATS = 3


def compare_devices() -> None:
    print(header(("Steps/s", "CPU", "GPU")))
    for name in ("cartpole", "ant", "atari-fast", "atari-ppo", "atari-dqn"):
        setups = [replace(WORKLOADS[name], device=device) for device in ("cpu", "cuda")]
        rates = [median(time_clrl(each, available_cores()).rate for _ in range(REPEATS)) for each in setups]
        print(row((setups[0].title, *(f"{rate:,.0f}" for rate in rates))), flush=True)


def compare_with_sb3() -> None:
    workload = replace(WORKLOADS["atari-ppo"], warm_up=2048, steps=8192, device="cuda")
    setups = {"clrl": workload, "compiled": replace(workload, compile=True)}
    setups["compiled, bfloat16"] = replace(setups["compiled"], network={"precision": "bfloat16"})
    print(header(("SB3, steps/s", *setups)))
    for _ in range(REPEATS):
        theirs = time_sb3(workload, 1, subprocesses=True).rate
        rates = [time_clrl(each, available_cores()).rate for each in setups.values()]
        print(row((f"{theirs:,.0f}", *(f"{ours:,.0f} ({ours / theirs:.2f}×)" for ours in rates))), flush=True)


if __name__ == "__main__":
    logging.getLogger("clrl").setLevel(logging.ERROR)
    print(f"{torch.cuda.get_device_name()}, {available_cores()} cores")
    compare_devices()
    compare_with_sb3()
