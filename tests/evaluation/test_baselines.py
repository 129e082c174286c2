"""Learning is judged against a random policy and the untrained agent, on the very task."""

import gzip
import os
import struct
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

import clrl
from clrl.cli.retention import print_retention
from clrl.evaluation import baselines
from clrl.evaluation.blind import ActionLog
from clrl.runs.storage.results import parse_results
from tests.helpers import ROOT, toy

pytestmark = pytest.mark.usefixtures("no_pictures")
LEARNS = {"learning_rate": 1e-2, "gamma": 0.1, "n_epochs": 1, "n_steps": 16, "batch_size": 32, "ent_coef": 0.3}


class Cue(gym.Env):
    """Eight steps. The action that matches the cue pays 1, or the other one does, or neither does but by luck."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, rule=1):
        self.rule = rule

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._cue(), {}

    def _cue(self):
        self.cue = self.np_random.choice([-1, 1])
        return np.array([self.cue], np.float32)

    def step(self, action):
        self.time += 1
        paid = (2 * action - 1) * self.cue * self.rule > 0 if self.rule else self.np_random.random() < 0.5
        return self._cue(), float(paid), self.time == 8, False, {"success": paid} if self.time == 8 else {}


class Days(Cue):
    """Each reset moves on to the next of ten days, whatever the seed. A step pays the day's number."""

    day = -1

    def reset(self, *, seed=None, options=None):
        self.day = (self.day + 1) % 10
        return super().reset(seed=seed)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.day), *rest


class LongDays(Cue):
    """Moves on to the next day only when one has been played to its end, and shows which it is."""

    day = 0

    def _cue(self):
        return np.array([self.day / 100], np.float32)

    def step(self, action):
        self.time += 1
        paid, self.day = self.day, self.day + (self.time == 40)
        return self._cue(), paid / 5, self.time == 40, False, {}


for kind in (Cue, Days, LongDays):
    if f"{kind.__name__}-v0" not in gym.registry:
        gym.register(f"{kind.__name__}-v0", entry_point=f"{__name__}:{kind.__name__}")


def cue(name, rule=1, **more):
    return {"env": f"{__name__}:Cue-v0", "name": name, "low": 0, "high": 8, "kwargs": {"rule": rule}} | more


def config(*tasks, steps=640, order=(), agent="ppo", settings=LEARNS, **more):
    sequence = {"steps_per_task": steps, "tasks": list(tasks), "hide_identity": True, "order": list(order)}
    return toy(agent, settings=settings, sequence=sequence, **{"evaluation": {"episodes": 6}} | more)


def curve(run, tag):
    return run.scalars[run.scalars["tag"] == tag].set_index("step")["value"]


def test_the_test_is_a_paired_t_test_or_a_sign_test():
    rng = np.random.default_rng(100)
    for other in 100 * rng.normal(size=(50, 30)):
        agent = other + rng.normal(0.6, size=30)
        sign = stats.binomtest((agent > other).sum(), 30, alternative="greater")
        expected = min(stats.ttest_rel(agent, other, alternative="greater").pvalue, sign.pvalue) < 0.001
        assert baselines.judge(agent, 0, None, lambda _, other=other: (other, other)).learned == expected
    chance = np.tile([40.0, *[4] * 9], 3)
    assert baselines.judge(chance * np.tile([5, *[2] * 9], 3), 0, None, lambda _: (chance, chance)).learned


@pytest.mark.parametrize(
    ("gain", "episodes", "least", "most"), [(0, 1, 0, 0.003), (0, 3, 0, 0.003), (0, 10, 0, 0.003), (1.5, 10, 0.9, 1)]
)
def test_chance_is_seldom_taken_for_learning_and_a_real_gain_seldom_missed(gain, episodes, least, most):
    rng, learned = np.random.default_rng(100), []
    for agent, random, untrained in rng.normal(size=(1000, 3, 30)):
        verdict = baselines.judge(
            gain + agent[:episodes],
            0,
            lambda count, agent=agent: gain + agent[:count],
            lambda count, both=(random, untrained): (both[0][: max(count, 10)], both[1][:count]),
        )
        learned.append(verdict.learned)
    assert least <= np.mean(learned) <= most


@pytest.mark.parametrize(("span", "learned"), [(0, True), (19, True), (21, False)])
def test_a_sure_gain_must_be_a_twentieth_of_the_range(span, learned):
    verdict = baselines.judge(np.full(10, 3), span, None, lambda _: (np.full(10, 1), np.full(10, 2)))
    assert verdict == (1, 2, 2, learned)


def test_two_equal_gains_are_no_certainty():
    verdict = baselines.judge(np.ones(2), 1, np.zeros, lambda count: (np.zeros(count), np.zeros(count)))
    assert not verdict.learned


@pytest.fixture(scope="module")
def returning(tmp_path_factory):
    order = ["a", "b", {"task": "a", "steps": 4}]
    run = config(cue("a"), cue("b", -1, steps=1920), order=order, evaluation={"episodes": 6, "every": 320})
    return clrl.train(run, tmp_path_factory.mktemp("returning"))


def test_retention_counts_from_the_baseline_and_from_the_visit_that_learned(returning):
    results = returning.results
    assert results["learned"] == [True, True] and results["learned_at"] == [1, 2] and results["low"] == [0, 0]
    assert results["baseline"] == np.maximum(results["random"], results["untrained"]).tolist()
    assert results["baseline"] == pytest.approx([4, 4], abs=1)
    (_, learned, _, final), baseline = np.array(results["returns"])[:, 0], results["baseline"][0]
    assert results["retention"][0] == pytest.approx((final - baseline) / (learned - baseline))
    assert results["retention"][0] < 0 and not results["warnings"]


def test_the_retention_curve_starts_when_the_task_is_learned_and_ends_at_the_results(returning):
    for task, (name, start) in enumerate({"a": 640, "b": 2560}.items()):
        returns, baseline = curve(returning, f"eval/{name}/return").loc[start:], returning.results["baseline"][task]
        shares = curve(returning, f"retention/{name}")
        np.testing.assert_allclose(shares, (returns - baseline) / (returns[start] - baseline))
        assert shares.index[0] == start and shares.iloc[-1] == pytest.approx(returning.results["retention"][task])


def test_the_terminal_prints_the_measured_random_policy_and_not_low(returning, capsys):
    print_retention(returning)
    printed = capsys.readouterr().out
    assert "forgetting" in printed
    header, _, first = (line.split() for line in printed.splitlines()[:3])
    assert header[:3] == ["task", "random", "untrained"]
    assert float(first[1]) == pytest.approx(returning.results["random"][0], abs=0.01)


RAMP = {"env": "CartPole-v1", "name": "a", "high": 100, "parameters": {"force_mag": {"from": 30, "to": 1}}}
STILL = {
    "a low under chance": config(cue("a", low=-100), steps=64),
    "a coin toss": config(cue("a", 0, measure="success", high=1), steps=64),
    "a ramp": config(RAMP, steps=64),
    "a lucky greedy network": config(cue("a"), cue("b", -1), steps=16, agent="dqn", settings={}),
    "statistics that move": config(
        {"env": "CartPole-v1", "low": 0, "high": 20}, steps=64, agent="dqn", settings={"normalize_observations": True}
    ),
    "one life": config(cue("a", measure="training_reward"), steps=320),
    "a joint run": config(cue("a"), cue("b"), steps=32),
}
STILL["a joint run"]["sequence"]["joint"] = True


@pytest.mark.parametrize("name", STILL)
def test_at_a_learning_rate_of_0_nothing_is_learned(name, out, capsys):
    run = clrl.train(STILL[name], out(), overrides=["agent.learning_rate=0"])
    results = run.results
    assert not any(results["learned"]) and set(results["retention"]) == {None}
    assert not run.scalars["tag"].str.startswith("retention/").any() and "drifts" not in str(results["warnings"])
    if name == "a ramp":
        assert results["low"] == results["random"] and abs(results["scores"][-1][0]) < 0.25
    elif name != "one life":
        assert results["untrained"] == results["returns"][-1]
        assert all(learned is False for learned in results["learned"])
        print_retention(run)
        printed = capsys.readouterr().out
        assert "No task was learned" in printed and "forgetting" not in printed


def test_a_task_that_a_continued_run_learns_loses_its_warning(out):
    parent = clrl.train(config(cue("a"), steps=4), out())
    assert "never learned" in parent.results["warnings"][0]
    child = clrl.train(config(cue("a"), continue_from=str(parent.path)), out())
    assert child.results["learned"] == [True] and not child.results["warnings"]


def test_skill_that_a_run_starts_with_is_not_taken_for_the_untrained_agents(out):
    first = clrl.train(config(cue("a")), out())
    results = clrl.train(config(cue("a"), steps=4, init_from=str(first.path)), out()).results
    assert results["learned"] == [True] and results["untrained"] == first.results["untrained"]


@pytest.mark.parametrize("name", ["Days", "LongDays"])
def test_an_evaluation_plays_successive_episodes_of_an_env_that_remembers_them(name, out):
    run = clrl.train(config({"env": f"{__name__}:{name}-v0"}, steps=4, evaluation={"episodes": 10}), out())
    assert run.evaluations["return"].tolist() == pytest.approx([8 * day for day in range(10)] * 2)


def test_a_success_that_no_episode_lived_to_report_is_null(out):
    run = clrl.train(config(cue("a", measure="success", high=1), steps=4, evaluation={"max_episode_steps": 3}), out())
    assert run.results["returns"] == [[None], [None]] and run.metrics["final_score"] is None
    assert run.results["learned"] == [None] and run.evaluations["score"].isna().all()


def test_the_terminal_shows_a_long_sequence_in_blocks(tmp_path, capsys):
    returns = np.where(np.eye(31, 30, -1), 80, None)
    returns[0], returns[-1] = 0, [50, 62, *[80] * 28]
    results = {"format_version": 2, "status": "complete", "train_seconds": 1, "returns": returns.tolist()}
    results |= {"tasks": [*map(str, range(30))], "order": [[task] for task in range(30)], "high": [100] * 30}
    results |= {name: [value] * 30 for name, value in {"low": 0, "random": 10, "untrained": 20, "baseline": 20}.items()}
    print_retention(clrl.Run(tmp_path, {}, results | {"learned_at": [1, 2, *[None] * 4, *range(7, 31)]}))
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert rows[2:5] == [
        "tasks 1–3 10.00 20.00 80.00 64.00 0.80 0.64 60% of the 2 learned",
        "tasks 4–6 10.00 20.00 80.00 80.00 0.80 0.80 not learned",
        "tasks 7–9 10.00 20.00 80.00 80.00 0.80 0.80 100%",
    ]


def test_a_stored_retention_stays_unless_the_untrained_agent_did_as_well(tmp_path):
    stored = {"format_version": 1, "status": "complete", "tasks": ["a", "b"], "order": [[0], [1]], "low": [0, 0]}
    stored |= {"high": [9, 9], "returns": [[1, 6], [8, 6], [2, 6]], "standard_errors": None, "retention": [0.25, 1.0]}
    results = parse_results(stored, tmp_path)
    assert (results.retention, results.learned, results.random) == ([0.25, None], [True, False], [])


@pytest.fixture
def digits(tmp_path, monkeypatch):
    """MNIST itself if CLRL_DATA names its folder, or else a small stand-in whose classes can be told apart."""
    if "CLRL_DATA" in os.environ:
        return
    monkeypatch.setenv("CLRL_DATA", str(tmp_path))
    (tmp_path / "mnist").mkdir()
    rng, labels = np.random.default_rng(0), np.arange(1000, dtype=np.uint8) % 10
    shapes = rng.integers(128, size=(10, 28, 28), dtype=np.uint8)
    for split in ("train", "t10k"):
        images = shapes[labels] + rng.integers(128, size=(1000, 28, 28), dtype=np.uint8)
        for name, array in ((f"{split}-images-idx3", images), (f"{split}-labels-idx1", labels)):
            header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
            (tmp_path / "mnist" / f"{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))


@pytest.mark.slow
@pytest.mark.usefixtures("digits")
@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "envs").glob("*.yaml")))
def test_at_a_learning_rate_of_0_no_shipped_sequence_is_learned(name, out):
    if package := {"continual": "metaworld", "minatar": "minatar", "minigrid": "minigrid"}.get(name.split("-")[0]):
        pytest.importorskip(package)
    agent = {"learning_rate": 0, "normalize_observations": True, "net_arch": [32]}
    if "mnist" in name:
        agent |= {"algorithm": "supervised", "encoder": "mlp"}
    else:
        # A greedy network is luckier than one that samples evenly.
        is_continuous = name.startswith(("ant", "continual"))
        agent |= {"algorithm": "ppo" if is_continuous else "pqn", "n_envs": 1, "n_steps": 32, "batch_size": 32}
    sequence = {"preset": name, "steps_per_task": 64, "cycles": 1}
    evaluation = {"episodes": 2, "every": 0, "tasks": "current", "max_episode_steps": 100, "probe_states": 16}
    run = clrl.train({"sequence": sequence, "agent": agent, "evaluation": evaluation, "threads": 1}, out())
    assert {run.results["learned"][task] for task in run.record.last_rows} == {False}
    assert set(run.results["retention"]) == {None}
    assert not run.scalars[run.scalars["tag"].str.startswith("plasticity_loss/")]["value"].any()


@pytest.mark.parametrize(
    ("space", "taken", "mask", "expected"),
    [
        (gym.spaces.Discrete(3), [0, 1, 1], [0, 1, 1], 1),
        (gym.spaces.Discrete(3), [0, 1, 1], [0, 0, 1], "at random"),
        (gym.spaces.MultiDiscrete([2, 2]), [[0, 0], [1, 0], [1, 1]], [0, 1, 1, 0], [1, 0]),
    ],
)
def test_blind_play_draws_among_the_legal_actions_that_were_taken(space, taken, mask, expected):
    task = SimpleNamespace(
        observations=SimpleNamespace(mask=len(mask)), actions=space, random_action=lambda *_: "at random"
    )
    (log := ActionLog(lambda *_: np.array(taken)))(None, None)
    drawn = log.blind_policy(task)(np.array([[5.0, *mask]] * 20), [np.random.default_rng(0)] * 20)
    assert drawn.tolist() == [expected] * 20
