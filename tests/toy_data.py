"""Small labelled data sets, and experiments on them."""

import copy
import gzip

import numpy as np
import torch
from torch.utils.data import TensorDataset

from clrl.common.settings import merged


def _blobs(count, seed):
    """Six classes of 4×5 bytes. Each has its own bright pixels, under noise."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 6
    patterns = np.random.default_rng(0).random((6, 4, 5)) < 0.4
    return (180 * patterns[labels] + rng.integers(75, size=(count, 4, 5))).astype(np.uint8), labels


blobs = {"train": _blobs(120, 1), "test": _blobs(63, 2)}
vectors = {name: (inputs.reshape(-1, 20) / 255, labels) for name, (inputs, labels) in blobs.items()}
tensors = {name: TensorDataset(*map(torch.from_numpy, pair)) for name, pair in blobs.items()}
colours = {name: (np.stack([x, x // 2, x // 3], -1), labels) for name, (x, labels) in blobs.items()}


def split(scenario="class", methods=None, *, data="blobs", steps=100, task=None, **more):
    """Three tasks of two classes. `task` changes each, and any other keyword changes the section of that name."""
    kwargs = {"classes": 2, "labels": "original" if scenario == "class" else "within_task"}
    config = {
        "sequence": {
            "steps_per_task": steps,
            "hide_identity": scenario != "task",
            "tasks": [merged({"env": f"tests.toy_data:{data}", "repeat": 3, "kwargs": kwargs}, task or {})],
        },
        "agent": {"algorithm": "supervised", "encoder": "mlp", "net_arch": [24, 24], "batch_size": 16},
        "methods": methods or {},
        "evaluation": {"every": 0, "probe_states": 0},
        "threads": 1,
        "device": "cpu",
    }
    return copy.deepcopy(merged(config, more))


def idx_files():
    """Files in MNIST's format, by name: ten classes of 6×6 pixels."""
    rng, files = np.random.default_rng(0), {}
    for half, count in (("train", 50), ("t10k", 20)):
        arrays = {"images-idx3": rng.integers(256, size=(count, 6, 6)), "labels-idx1": np.arange(count) % 10}
        for kind, array in arrays.items():
            head = bytes((0, 0, 8, array.ndim)) + b"".join(size.to_bytes(4, "big") for size in array.shape)
            files[f"{half}-{kind}-ubyte.gz"] = gzip.compress(head + array.astype(np.uint8).tobytes())
    return files
