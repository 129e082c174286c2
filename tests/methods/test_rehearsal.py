import numpy as np
import pytest
import torch
from torch.distributions import Categorical, kl_divergence

import clrl
from clrl.envs.spaces.formats import ObservationFormat
from clrl.learning.method import Step, Visit
from clrl.methods.generators.bank import GeneratorBank, GeneratorSettings
from clrl.methods.generators.base import BATCH
from clrl.methods.generators.feature_loss import FeatureLoss
from clrl.methods.generators.gan import critic_loss
from clrl.methods.generators.vae import VAE
from clrl.methods.parts.distillation import Lesson
from clrl.methods.parts.selection import gradient_matching, herding
from clrl.methods.parts.transfer import TransferSettings, transfer
from clrl.methods.rehearsal.agem import without_conflict
from clrl.runs.storage.checkpoints import read_checkpoint
from tests.helpers import (
    IMAGE,
    SMALL,
    build,
    nudge,
    outcome,
    random_experience,
    random_states,
    scramble,
    toy,
    train_until,
)

pytestmark = pytest.mark.usefixtures("no_pictures")


def visit(learner, task, steps=32, end=True):
    experience = random_experience(learner, steps, task, seed=task)
    learner.start_visit(Visit(task, steps, is_last=False))
    for method in learner.methods.values():
        method.observe(experience)
    scramble(learner, 0.2, seed=task)
    if end:
        learner.end_visit(Visit(task, steps, is_last=False))
    return experience


def policy(model, states, task, temperature=1):
    return Categorical(logits=model.network(states, task).outputs["policy"].raw / temperature)


def rows_among(rows, states):
    return {row.tobytes() for row in np.asarray(rows)} <= {row.tobytes() for row in states}


@pytest.mark.parametrize("name", ["lwf", "rehearsal", "pseudo_rehearsal"])
def test_distillation_matches_the_network_of_the_boundary_on_its_own_source_of_states(name):
    settings = SMALL.get(name, {}) | {"strength": 3, "temperature": 2, "value_weight": 0.5}
    learner = build(toy("ppo", {name: settings})).learner
    old = visit(learner, 0)
    teacher, method = learner.copy(), learner.methods[name]
    new = visit(learner, 1, end=False)
    learner._step = Step([(1, None)])
    lesson = method.lesson(0)
    method.lesson, states = (lambda _: lesson), lesson.states
    source = (rows_among(states, new.observations), rows_among(states, old.observations))
    assert source == {"lwf": (True, False), "rehearsal": (False, True), "pseudo_rehearsal": (False, False)}[name]
    values = [model.network(states, 0).outputs["value"].raw for model in (teacher, learner)]
    kl = kl_divergence(policy(teacher, states, 0, 2), policy(learner, states, 0, 2)).mean()
    torch.testing.assert_close(method.loss(), 3 * (4 * kl + 0.5 * (values[0] - values[1]).square().mean()))


def test_the_gaussian_generator_has_the_mean_and_the_covariance_of_states_in_a_subspace():
    rng, settings = np.random.default_rng(0), GeneratorSettings(generator="gaussian")
    states = (rng.normal(size=(500, 2)) @ rng.normal(size=(2, 5)) + np.arange(5)).astype(np.float32)
    bank = GeneratorBank(settings, ObservationFormat((5,)), torch.device("cpu"))
    bank.learn(0, torch.from_numpy(states), rng)
    drawn = bank.show(0, 50_000, rng)
    np.testing.assert_allclose(drawn.mean(0), states.mean(0), atol=0.05)
    np.testing.assert_allclose(np.cov(drawn.T), np.cov(states.T), rtol=0.05, atol=0.05)
    with pytest.raises(clrl.ConfigError, match="models vectors"):
        build(toy("ppo", {"pseudo_rehearsal": {"generator": "gaussian"}}, env=IMAGE))


@pytest.mark.parametrize("relabel", [True, False])
def test_an_old_task_is_labelled_by_the_latest_teacher_or_by_its_own(relabel):
    settings = SMALL["pseudo_rehearsal"] | {"relabel": relabel}
    learner = build(toy("ppo", {"pseudo_rehearsal": settings}, tasks=3)).learner
    teachers = []
    for task in (0, 0, 1):
        visit(learner, task)
        teachers.append(learner.copy())
    visit(learner, 2, end=False)
    for _ in range(10):
        lesson = learner.methods["pseudo_rehearsal"].lesson(0)
        wanted = teachers[2 if relabel else 1].network(lesson.states, 0).outputs["policy"].raw
        torch.testing.assert_close(lesson.targets["policy"], wanted)


def test_labels_cannot_be_kept_for_a_generator_that_changes():
    with pytest.raises(clrl.ConfigError, match="needs a generator for each task"):
        build(toy("ppo", {"pseudo_rehearsal": {"relabel": False, "conditional": True}}))


@pytest.mark.parametrize("relabel", [True, False])
def test_gaussian_rehearsal_resumes_exactly(relabel, out):
    methods = {"pseudo_rehearsal": {"generator": "gaussian", "relabel": relabel}}
    chosen = toy("ppo", methods, tasks=3, sequence={"hide_identity": True})
    clrl.train(chosen, whole := out())
    train_until(chosen, broken := out(), 150)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


def test_weighting_per_task_gives_new_data_a_share_of_one_in_t():
    def gradient(**settings):
        learner = build(toy("ppo", {"lwf": settings}, tasks=4, settings={"max_grad_norm": None})).learner
        for task in range(4):
            visit(learner, task, end=task < 3)
        nudge(learner, task=3)
        return learner.parameters.gradient

    new = gradient(strength=0)
    replayed = gradient() - new
    assert replayed.norm() > 0.1
    torch.testing.assert_close(gradient(weighting="per_task") / 4, new / 4 + (1 - 1 / 4) * replayed)


def test_feature_replay_freezes_the_encoder_and_continues_from_its_output():
    learner = build(
        toy("ppo", {"pseudo_rehearsal": SMALL["pseudo_rehearsal"] | {"replay": "features"}}, env=IMAGE)
    ).learner
    visit(learner, 0)
    method, (convolution, dense, _) = learner.methods["pseudo_rehearsal"], learner.network.hidden_layers()
    states = random_states(learner, 3)
    from_features = method.predict(method._features.encode(states, 0), 0).outputs["policy"].raw
    torch.testing.assert_close(from_features, learner.infer(states, 0).outputs["policy"].raw)
    learner.start_visit(Visit(1, 32, is_last=True))
    before = convolution.weight.clone(), dense.weight.clone()
    nudge(learner, 1)
    assert torch.equal(convolution.weight, before[0]) and not torch.equal(dense.weight, before[1])


@pytest.mark.parametrize("kind", ["vae", "gan"])
def test_a_conditional_generator_learns_each_task_and_keeps_the_earlier_one(kind):
    rng = np.random.default_rng(0)
    settings = GeneratorSettings(generator=kind, conditional=True, generator_steps=300)
    bank = GeneratorBank(settings, ObservationFormat((2,)), torch.device("cpu"))
    for task, centre in enumerate((-3, 3)):
        along = rng.normal(size=(1000, 1))
        bank.learn(task, torch.from_numpy(centre + along * [1, -1] + 0.1 * rng.normal(size=(1000, 2))).float(), rng)
    for task, centre in enumerate((-3, 3)):
        samples = bank.show(task, 1000, rng)
        np.testing.assert_allclose(samples.mean(0), centre, atol=0.8)
        assert np.corrcoef(samples.T)[0, 1] < -0.3


@pytest.mark.parametrize("kind", ["vae", "dense_vae"])
def test_a_vae_learns_where_a_sprite_can_be(kind):
    rng, frames = np.random.default_rng(0), np.full((64, 1, 26, 26), 50, np.uint8)
    frames[::2, :, 4:10, 4:10] = frames[1::2, :, 16:22, 16:22] = 250
    layout = ObservationFormat((1, 26, 26), "uint8", 255)
    settings = GeneratorSettings(generator=kind, generator_steps=120, latent_size=2)
    bank = GeneratorBank(settings, layout, torch.device("cpu"))
    bank.learn(0, torch.from_numpy(frames), rng)
    samples = bank.show(0, 200, rng).astype(float)
    one, other = samples[:, 0, 6, 6], samples[:, 0, 18, 18]
    assert np.corrcoef(one, other)[0, 1] < -0.7 and one.std() > 50
    assert np.abs(samples[:, 0, 24, 1] - 50).max() < 20


def test_the_feature_loss_is_the_unexplained_share_of_both_towers_last_layers():
    learner = build(toy()).learner
    scramble(learner)
    made, real = random_states(learner, 9, seed=1), random_states(learner, 9, seed=2)

    def features(states):
        activations = learner.infer(states, 0).activations
        return np.hstack([activations["actor.dense2"], activations["critic.dense2"]])

    share = np.square(features(made) - features(real)).sum() / features(real).var(0, ddof=1).sum()
    assert FeatureLoss(learner, 0, 0.3)(made, real).item() == pytest.approx(share, rel=1e-4)
    assert FeatureLoss(learner, 0, 0.3)(made, real[:1].expand_as(real)).item() == 0


@pytest.mark.parametrize(
    ("shape", "dtype", "peak"), [((5,), "float32", 1), ((2, 6, 6), "uint8", 255), ((2, 6, 6), "uint8", 1)]
)
def test_the_feature_loss_is_weighed_by_the_error_of_writing_the_mean_state(shape, dtype, peak):
    rng = np.random.default_rng(0)
    states = torch.from_numpy((peak * (rng.random((200, *shape)) < 0.2)).astype(dtype))
    vae = VAE(ObservationFormat(shape, dtype, peak), 2, 1, False, rng)
    vae.fit({0: states}, rng, None)
    blind = vae._error(torch.zeros(states.shape), vae.standardized(states)) / len(states)
    assert vae._error_of_the_mean() == pytest.approx(blind.item(), rel=1e-3)


def test_the_feature_loss_costs_three_passes_of_the_agent_for_each_state():
    def operations(feature_weight):
        learner = build(
            toy("ppo", {"pseudo_rehearsal": {"generator_steps": 2, "feature_weight": feature_weight}})
        ).learner
        visit(learner, 0)
        return learner.costs.operations, learner.costs.forward

    (plain, forward), (more, _) = operations(0), operations(1)
    assert more - plain == 3 * forward * 2 * BATCH


def test_the_feature_loss_refuses_a_network_that_shows_no_activations(monkeypatch):
    monkeypatch.setattr("clrl.methods.generators.feature_loss.top_layers", lambda network: ["not predicted"])
    with pytest.raises(clrl.ConfigError, match="pseudo_rehearsal: feature_weight needs a network"):
        build(toy("ppo", {"pseudo_rehearsal": {"feature_weight": 1}}))


@pytest.mark.parametrize("structure", ["separate", "progressive", "packnet", "hat", "xdg", "vcl"])
def test_the_feature_loss_reaches_each_tasks_generator_through_a_structure_method(structure):
    def samples(feature_weight):
        methods = {"pseudo_rehearsal": SMALL["pseudo_rehearsal"] | {"feature_weight": feature_weight}, structure: {}}
        learner = build(toy("ppo", methods, tasks=3)).learner
        for task in range(2):
            visit(learner, task)
        return [learner.methods["pseudo_rehearsal"].samples(task, 8, np.random.default_rng(0)) for task in range(2)]

    for plain, guided in zip(samples(0), samples(1), strict=True):
        assert np.abs(guided - plain).max() > 1e-4


def test_the_feature_loss_keeps_a_faint_sprite_that_the_agent_reads():
    def contrast(feature_weight):
        settings = {"generator_steps": 120, "generator_states": 128, "latent_size": 2, "feature_weight": feature_weight}
        agent = {"encoder": "mlp", "net_arch": [4], "activation_fn": "relu"}
        learner = build(toy("dqn", {"pseudo_rehearsal": settings}, env=IMAGE, settings=agent)).learner
        (units,) = learner.network.units()
        units.weight.data.zero_().view(4, *IMAGE["image"])[0, 0, 24, 24] = 1
        experience = random_experience(learner, 128)
        # Two large patches vary far more than the one pixel that the agent looks at, and would fill both latents.
        frames, shades = experience.observations, np.random.default_rng(0).integers(256, size=(2, 128, 1, 1, 1))
        frames[:] = 0
        frames[:, :, :12, :12], frames[:, :, :12, 12:24] = shades
        frames[::2, 0, 24, 24] = 100
        method = learner.methods["pseudo_rehearsal"]
        method.observe(experience)
        learner.end_visit(Visit(0, 128, is_last=False))
        return method.samples(0, 200, np.random.default_rng(0))[:, 0, 24, 24].std()

    assert contrast(0) < 15 and contrast(1) > 30


@pytest.mark.parametrize(
    "other", [{"generator": "gan"}, {"generator": "noise"}, {"replay": "features"}, {"conditional": True}]
)
def test_a_feature_weight_that_cannot_work_is_refused(other):
    with pytest.raises(clrl.ConfigError, match="feature_weight needs"):
        build(toy("ppo", {"pseudo_rehearsal": {"feature_weight": 1, **other}}))


def test_the_critics_loss_for_a_linear_critic():
    slope, real, fake = torch.tensor([3.0, 4.0]), torch.ones(5, 2), torch.zeros(5, 2)
    assert critic_loss(lambda x: x @ slope, real, fake, torch.full((5,), 0.3)).item() == pytest.approx(-7 + 10 * 4**2)


def test_herding_equals_the_greedy_search():
    features, chosen = np.random.default_rng(0).normal(size=(30, 4)), []
    for _ in range(10):
        distance = lambda i: np.linalg.norm(features[[*chosen, i]].mean(0) - features.mean(0))  # noqa: E731
        chosen.append(min(set(range(30)) - set(chosen), key=distance))
    assert herding(features, 10).tolist() == chosen


def test_gradient_matching_equals_pursuit_on_the_gradients_themselves():
    rng = np.random.default_rng(0)
    errors, features = rng.normal(0.5, 1, (60, 3)), rng.normal(size=(60, 4))
    gradients = np.einsum("ni,nj->nij", errors, np.c_[features, np.ones(60)]).reshape(60, -1)
    total, ridge = gradients.sum(0), 0.01 * np.square(gradients).sum(1).mean()
    expected, residual = [], total
    for _ in range(8):
        expected.append(max(set(range(60)) - set(expected), key=lambda i: gradients[i] @ residual))
        basis = gradients[expected]
        residual = total - np.linalg.solve(basis @ basis.T + ridge * np.eye(len(basis)), basis @ total) @ basis
    chosen, weights = gradient_matching(errors, features, 8)
    assert chosen.tolist() == expected and (weights >= 0).all()
    assert np.linalg.norm(weights @ gradients[chosen] - total) < 0.3 * np.linalg.norm(total)


@pytest.mark.parametrize("selection", ["reservoir", "herding", "gradient_matching"])
def test_the_memory_shares_a_fixed_budget_between_tasks(selection):
    learner = build(toy("ppo", {"rehearsal": {"memory_size": 150, "selection": selection}}, tasks=3)).learner
    seen = [visit(learner, task, steps=300) for task in range(3)]
    exemplars = learner.methods["rehearsal"].exemplars
    lessons = [exemplars.lesson(task).states for task in range(3)]
    assert sum(map(len, lessons)) == 150
    np.testing.assert_allclose([len(states) for states in lessons], 50, atol=15 if selection == "reservoir" else 0)
    assert all(rows_among(states, own.observations) for states, own in zip(lessons, seen, strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_agem_leaves_the_gradient_alone_until_the_old_policy_has_moved(seed):
    learner = build(toy("dqn", ["agem"], env=IMAGE, seed=seed)).learner
    method = learner.methods["agem"]
    method.observe(random_experience(learner, 24))
    learner.end_visit(Visit(0, 24, is_last=False))
    gradient = torch.randn(learner.parameters.values.shape, generator=torch.Generator().manual_seed(seed))

    def changes_either_sign():
        draws, changed = method.rng.bit_generator.state, False
        for wanted in (gradient, -gradient):
            method.rng.bit_generator.state, projected = draws, wanted.clone()
            method.project(projected)
            changed |= not torch.equal(projected, wanted)
        return changed

    assert not changes_either_sign()
    nudge(learner, task=1)
    assert changes_either_sign()


def test_agem_removes_only_a_conflict():
    reference = torch.tensor([2.0, 0])
    assert without_conflict(torch.tensor([-3.0, 1]), reference).tolist() == [0, 1]
    assert without_conflict(torch.tensor([3.0, 1]), reference).tolist() == [3, 1]
    assert without_conflict(torch.tensor([3.0, 1]), 0 * reference).tolist() == [3, 1]


def test_clear_adds_cloning_to_the_off_policy_loss():
    settings = {"unroll_length": 4, "memory_size": 4, "policy_cloning": 0, "value_cloning": 0.5}
    experiment = build(toy("dqn", {"clear": settings}, settings={"double_q": False, "gamma": 0.9}))
    learner = experiment.learner
    stored = learner.infer(random_states(learner, 5)[:4], 0).outputs["q"].raw
    seen = visit(learner, 0, steps=4)
    states, following = torch.from_numpy(seen.observations), torch.from_numpy(seen.next_observations)
    learner._step = Step([(0, learner.infer(states, 0))])
    q_values = learner.network(states, 0).outputs["q"].raw
    best = experiment.agent.target.network(following, 0).outputs["q"].raw.amax(1)
    td = torch.nn.functional.smooth_l1_loss(
        q_values[range(4), seen.actions], torch.from_numpy(seen.rewards) + 0.9 * best
    )
    torch.testing.assert_close(learner.methods["clear"].loss(), td + 0.5 * (q_values - stored).square().mean())


@pytest.mark.parametrize("normalize", ["minibatch", "none"])
def test_clear_scales_replayed_advantages_as_ppo_scales_new_ones(normalize):
    def loss(reward_scale):
        settings = {"gamma": 0, "vf_coef": 0, "normalize_advantage": normalize}
        methods = {"clear": {"unroll_length": 8, "memory_size": 8, "policy_cloning": 0, "value_cloning": 0}}
        learner = build(toy("ppo", methods, settings=settings)).learner
        scramble(learner)
        for parameter in learner.network.towers["critic"].heads.parameters():
            parameter.data.zero_()
        seen = random_experience(learner, 8)
        seen.rewards[:] *= reward_scale
        learner.methods["clear"].observe(seen)
        # With no discount and no values, an advantage is the reward.
        advantages = torch.from_numpy(seen.rewards / (1 if normalize == "none" else np.sqrt(np.mean(seen.rewards**2))))
        log_probs = policy(learner, torch.from_numpy(seen.observations), 0).log_prob(torch.from_numpy(seen.actions))
        torch.testing.assert_close(found := learner.methods["clear"].loss(), -(log_probs * advantages).mean())
        return found.item()

    assert loss(0.005) / loss(1) == pytest.approx(0.005 if normalize == "none" else 1, rel=1e-3)


def test_transfer_weighs_its_teachers():
    learner = build(toy("ppo", settings={"task_identity": "none"})).learner
    state = random_states(learner, 1)
    wanted = [torch.tensor([[0.8, 0.1, 0.1]]), torch.tensor([[0.1, 0.1, 0.8]])]
    lessons = {task: Lesson(state, {"policy": probs.log()}) for task, probs in enumerate(wanted)}
    settings = TransferSettings(transfer_steps=200, learning_rate=0.02, batch_size=1)
    student = transfer(learner.copy().network, lessons, {0: 0.7, 1: 0.3}, settings, learner, np.random.default_rng(0))
    # A weighted sum of KLs is least at the weighted mixture.
    torch.testing.assert_close(policy(student, state, 0).probs, 0.7 * wanted[0] + 0.3 * wanted[1], atol=0.01, rtol=0)


@pytest.mark.parametrize("name", ["repr", "gdumb"])
def test_the_deployed_network_imitates_the_teacher_of_each_task(name):
    settings = SMALL[name] | {"transfer_steps": 200, "learning_rate": 0.01}
    settings |= {"generator": "noise", "generator_states": 256} if name == "repr" else {"memory_size": 512}
    learner, teachers = build(toy("ppo", {name: settings})).learner, []
    for task in (0, 1):
        visit(learner, task, steps=256)
        teachers.append(learner.copy())
    states = random_states(learner, 100, seed=7)

    def error(model, task):
        return kl_divergence(policy(teachers[task], states, task), policy(model, states, task)).mean()

    assert max(error(learner.deployed_model(), task) for task in (0, 1)) < 0.2 * error(learner, 0)
    assert learner.costs.operations >= 200 * 2 * 64 * 3 * learner.costs.forward, "the transfer counts as cost"


def test_the_dense_vae_refuses_vectors():
    with pytest.raises(clrl.ConfigError, match="dense_vae models images of bytes"):
        build(toy("ppo", {"pseudo_rehearsal": {"generator": "dense_vae"}}))


GENERATIVE = {
    "vae": ("pseudo_rehearsal", {}),
    "gan": ("pseudo_rehearsal", {"generator": "gan"}),
    "features": ("pseudo_rehearsal", {"replay": "features"}),
    "conditional": ("pseudo_rehearsal", {"conditional": True}),
    "repr": ("repr", {}),
    "stored": ("rehearsal", {}),
}


@pytest.mark.parametrize(("agent", "env"), [("ppo", None), ("dqn", IMAGE)], ids=["ppo-vectors", "dqn-images"])
@pytest.mark.parametrize("case", GENERATIVE)
def test_no_real_observation_outlives_its_task(case, agent, env, out, monkeypatch):
    """Stored rehearsal is the control: the same search does find its observations."""
    name, changes = GENERATIVE[case]
    real = {0: set(), 1: set(), 2: set()}

    class Witness(clrl.Method):
        def observe(self, experience):
            for states in (experience.observations, experience.next_observations):
                real[experience.task].update(state.tobytes() for state in states)

    monkeypatch.setattr("clrl.methods.registry.METHODS.registered", {"witness": Witness})
    methods = {name: SMALL[name] | changes, "witness": {}}
    run = clrl.train(toy(agent, methods, env=env, tasks=3, steps=32, checkpoint={"every": 16, "keep": 99}), out())
    leaks = 0
    for checkpoint in (run.path / "checkpoints").iterdir():
        finished = read_checkpoint(checkpoint)["position"]["segment"]
        stored = (checkpoint / "arrays.safetensors").read_bytes()
        leaks += sum(state in stored for task in range(finished) for state in list(real[task])[:40])
    assert bool(leaks) == (case == "stored")


@pytest.mark.parametrize(("case", "constant"), [("conditional", True), ("repr", True), ("vae", False)])
def test_constant_storage_does_not_grow_with_the_tasks(case, constant, out):
    name, changes = GENERATIVE[case]
    sizes = []
    for tasks in (2, 6):
        config = toy("ppo", {name: SMALL[name] | changes}, tasks=tasks, steps=32, settings={"task_identity": "none"})
        run = clrl.train(config, out())
        last = max((run.path / "checkpoints").iterdir())
        sizes.append((run.results["costs"][-1]["stored_bytes"], (last / "arrays.safetensors").stat().st_size))
    assert (sizes[0] == sizes[1]) == constant
