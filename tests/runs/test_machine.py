"""What a run leaves alone, and what it does not print."""

import warnings
from functools import partial

import pytest
import torch

import clrl
from clrl.runs.machine import choose_device, claim_machine, gains_from_gpu
from tests.helpers import build, toy


def test_the_precision_that_the_user_chose_stands(monkeypatch, request):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "benchmark", True)
    request.addfinalizer(partial(setattr, cudnn.conv, "fp32_precision", cudnn.conv.fp32_precision))
    cudnn.conv.fp32_precision = "ieee"
    with claim_machine():
        assert (cudnn.conv.fp32_precision, cudnn.benchmark, cudnn.deterministic) == ("ieee", False, True)
    assert (cudnn.conv.fp32_precision, cudnn.benchmark, cudnn.deterministic) == ("ieee", True, False)


def test_a_name_that_the_font_lacks_prints_no_warning(tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        clrl.train(toy(tasks=1), tmp_path, overrides=["sequence.tasks.0.name=任务 कार्य"])
    assert not [str(each.message) for each in caught if each.category is UserWarning]


@pytest.mark.parametrize(
    ("width", "reads_vectors", "expected"), [(64, True, "cpu"), (256, True, "cuda"), (64, False, "cuda")]
)
def test_auto_leaves_a_small_dense_network_on_the_cpu(width, reads_vectors, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert choose_device("auto", gains_from_gpu(torch.nn.Linear(width, width), reads_vectors)).type == expected


@pytest.mark.parametrize(("tasks_per_update", "batches"), [(3, 3), (20, 5)])
def test_the_memory_estimate_counts_a_batch_for_each_rehearsed_task(tasks_per_update, batches):
    def estimate(count):
        return build(toy("ppo", {"agem": {"tasks_per_update": count}}, tasks=5)).memory()

    part = "a minibatch (methods.agem.batch_size)"
    assert estimate(tasks_per_update)[part] == batches * estimate(1)[part]
