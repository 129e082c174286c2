import numpy as np
import pytest

import clrl
from clrl.reports import sections
from tests.reports.test_writing import Page

imageio = pytest.importorskip("imageio.v2")


@pytest.mark.usefixtures("no_pictures")
def test_each_task_is_filmed_with_the_policy_of_its_own_boundary_and_with_the_last(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(sections, "_figures", lambda *_: {})
    task = {"env": "CartPole-v1", "max_episode_steps": 40, "low": 0, "high": 40}
    config = {
        "sequence": {"steps_per_task": 192, "tasks": [task | {"name": "<one>"}, task | {"name": "two"}]},
        "agent": {"algorithm": "ppo", "n_envs": 1, "n_steps": 16, "batch_size": 16, "learning_rate": 0.03},
        "evaluation": {"episodes": 1, "probe_states": 0, "every": 0},
        "threads": 1,
    }
    run = clrl.train(config, tmp_path / "run")
    assert cli("report", run.path, "--video")[0] == 0
    frames = {path.stem: len(imageio.mimread(path)) for path in run.path.glob("report/videos/*")}
    # CartPole pays 1 a step, so an episode's return is its number of frames.
    _, (learned, _), (final, other) = np.array(run.results["returns"], int)
    assert learned != final
    expected = {"1-learned": learned, "1-final": final, "2-final": other}
    assert frames == {f"fine-tuning-task-{name}": count for name, count in expected.items()}
    page = Page(run.path / "report" / "report.html")
    assert sum(link.startswith("data:video/mp4") for link in page.links) == 3
    assert "<one> just after its last visit" in page.text
