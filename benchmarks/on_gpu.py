"""Times PPO on Pong on a GPU with all of the machine's cores, against stable-baselines3 with subprocesses."""

import logging
from dataclasses import replace

import torch
from markdown_table import header, row
from timing import time_clrl, time_sb3
from workloads import WORKLOADS

from clrl.common.cores import available_cores


def main() -> None:
    logging.getLogger("clrl").setLevel(logging.ERROR)
    workload = replace(WORKLOADS["atari-ppo"], warm_up=2048, steps=16_384, device="cuda")
    print(torch.cuda.get_device_name(), header(("clrl, steps/s", "SB3", "Ratio")), sep="\n")
    for _ in range(3):
        ours, theirs = time_clrl(workload, available_cores()).rate, time_sb3(workload, 1, subprocesses=True).rate
        print(row((f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}×")), flush=True)


if __name__ == "__main__":
    main()
