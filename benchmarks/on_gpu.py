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
    setups = {"clrl": workload, "compiled": replace(workload, compile=True)}
    setups["compiled, bfloat16"] = replace(setups["compiled"], network={"precision": "bfloat16"})
    print(torch.cuda.get_device_name(), header(("SB3, steps/s", *setups)), sep="\n")
    for _ in range(3):
        theirs = time_sb3(workload, 1, subprocesses=True).rate
        rates = [time_clrl(each, available_cores()).rate for each in setups.values()]
        print(row((f"{theirs:,.0f}", *(f"{ours:,.0f} ({ours / theirs:.2f}×)" for ours in rates))), flush=True)


if __name__ == "__main__":
    main()
