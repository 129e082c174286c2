import numpy as np
import pytest
import torch
from torch.distributions import kl_divergence

import clrl
from clrl.envs.spaces.formats import ObservationFormat
from clrl.learning.method import Step, Visit
from clrl.methods.generators.bank import GeneratorBank, GeneratorSettings
from clrl.methods.generators.base import BATCH
from clrl.methods.generators.feature_loss import FeatureLoss
from clrl.methods.generators.gan import critic_loss
from clrl.methods.generators.vae import VAE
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
from tests.methods.rehearsing import policy, rows_among, visit

pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.mark.parametrize("name", ["lwf", "rehearsal", "pseudo_rehearsal"])
def test_distillation_matches_the_network_of_the_boundary_on_its_own_source_of_states(name):
    settings = SMALL.get(name, {}) | {"strength": 3, "temperature": 2, "value_weight": 0.5}
    learner = build(toy("ppo", {name: settings})).learner
    old = visit(learner, 0)
    teacher, method = learner.copy(), learner.methods[name]
    new = visit(learner, 1, end=False)
    learner.step = Step([(1, None)])
    lesson = method.lesson(0)
    method.lesson, states = (lambda _: lesson), lesson.states
    source = (rows_among(states, new.observations), rows_among(states, old.observations))
    assert source == {"lwf": (True, False), "rehearsal": (False, True), "pseudo_rehearsal": (False, False)}[name]
    method.draw_batches()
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


def test_labels_are_kept_unless_the_generator_changes():
    assert [clrl.PseudoRehearsal.settings_type(conditional=each).relabel for each in (False, True)] == [False, True]
    with pytest.raises(clrl.ConfigError, match="Set relabel: true"):
        build(toy("ppo", {"pseudo_rehearsal": {"relabel": False, "conditional": True}}))


@pytest.mark.parametrize("relabel", [True, False])
def test_gaussian_rehearsal_resumes_exactly(relabel, out):
    methods = {"pseudo_rehearsal": {"generator": "gaussian", "relabel": relabel}}
    chosen = toy("ppo", methods, tasks=3, sequence={"hide_identity": True})
    clrl.train(chosen, whole := out())
    train_until(chosen, broken := out(), 150)
    clrl.resume(broken)
    assert outcome(broken) == outcome(whole)


@pytest.mark.parametrize(("weighting", "weight"), [("root", 3**0.5), ("per_task", 3)])
def test_the_weight_follows_the_number_of_old_tasks(weighting, weight):
    def gradient(**settings):
        learner = build(toy("ppo", {"lwf": settings}, tasks=4, settings={"max_grad_norm": None})).learner
        for task in range(4):
            visit(learner, task, end=task < 3)
        nudge(learner, task=3)
        return learner.parameters.gradient

    new = gradient(strength=0)
    replayed = gradient() - new
    assert replayed.norm() > 0.1
    torch.testing.assert_close(gradient(weighting=weighting), new + weight * replayed, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("agent", "identity", "passes"), [("ppo", "none", [0]), ("dqn", "none", [0, 0, 0]), ("ppo", "input", [0, 1, 2])]
)
def test_tasks_that_share_a_head_share_a_pass_and_keep_their_losses(agent, identity, passes):
    methods = {"pseudo_rehearsal": {"generator": "gaussian", "pool_size": 16, "tasks_per_update": 3}}
    learner = build(toy(agent, methods, tasks=4, settings={"task_identity": identity})).learner
    for task in range(4):
        visit(learner, task, end=task < 3)
    method = learner.methods["pseudo_rehearsal"]
    lessons = [method.lesson(task) for task in range(3)]
    method.lesson = lessons.__getitem__
    method.draw_batches()
    assert [task for task, _ in method.lessons] == passes
    apart = [method.lesson_loss(task, lesson) for task, lesson in enumerate(lessons)]
    torch.testing.assert_close(torch.cat(method.rehearse()[1]), torch.cat(apart))


@pytest.mark.parametrize(
    ("env", "more", "kind"),
    [
        (None, {}, "gaussian"),
        ({"image": [2, 36, 40]}, {}, "tiles"),
        ({"image": [2, 10, 10]}, {}, "vae"),
        (None, {"conditional": True}, "vae"),
        ({"image": [2, 36, 40]}, {"feature_weight": 1}, "vae"),
    ],
)
def test_the_automatic_generator_goes_by_the_observations(env, more, kind):
    learner = build(toy("ppo", {"pseudo_rehearsal": more}, env=env)).learner
    assert learner.methods["pseudo_rehearsal"].settings.generator == kind


@pytest.mark.parametrize(("identity", "strength"), [("head", 0.15), ("input", 3), ("none", 1)])
def test_the_automatic_strength_goes_by_the_heads_and_the_run_records_its_choices(identity, strength, out):
    run = clrl.train(toy(methods=["pseudo_rehearsal"], steps=32, settings={"task_identity": identity}), out())
    choices = run.results["choices"]
    assert [choices[f"methods.pseudo_rehearsal.{key}"] for key in ("strength", "generator")] == [strength, "gaussian"]


def test_a_recurrent_agents_samples_are_images_without_its_memory():
    learner = build(toy("ppo", ["pseudo_rehearsal"], env=IMAGE, settings={"recurrent": "gru"})).learner
    experience, pixels = random_experience(learner, 32), np.prod(IMAGE["image"])
    experience.observations[:, :pixels] = np.arange(pixels) % 256
    (method := learner.methods["pseudo_rehearsal"]).observe(experience)
    learner.end_visit(Visit(0, 32, is_last=False))
    samples = method.samples(0, 3, np.random.default_rng(0))
    assert samples.dtype == np.uint8 and (samples == (np.arange(pixels) % 256).reshape(IMAGE["image"])).all()


def test_feature_replay_is_refused_under_action_masks():
    config = toy("ppo", {"pseudo_rehearsal": {"replay": "features"}}, tasks=1)
    config["sequence"]["tasks"][0]["env"] = "tests.methods.cases:Forbidding-v0"
    with pytest.raises(clrl.ConfigError, match="cannot tell which actions are legal"):
        build(config)


def test_a_huge_latent_code_is_refused():
    with pytest.raises(clrl.ConfigError, match=r"latent_size: must be less than or equal to 4096"):
        build(toy("ppo", {"pseudo_rehearsal": {"generator": "vae", "latent_size": 1e10}}))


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


@pytest.mark.parametrize("kind", ["vae", pytest.param("gan", marks=pytest.mark.slow)])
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
            toy(
                "ppo",
                {"pseudo_rehearsal": {"generator": "vae", "generator_steps": 2, "feature_weight": feature_weight}},
            )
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
        settings = SMALL["pseudo_rehearsal"] | {"generator": "vae", "feature_weight": feature_weight}
        methods = {"pseudo_rehearsal": settings, structure: {}}
        learner = build(toy("ppo", methods, tasks=3)).learner
        for task in range(2):
            visit(learner, task)
        return [learner.methods["pseudo_rehearsal"].samples(task, 8, np.random.default_rng(0)) for task in range(2)]

    for plain, guided in zip(samples(0), samples(1), strict=True):
        assert np.abs(guided - plain).max() > 1e-4


@pytest.mark.slow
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


def test_the_dense_vae_refuses_vectors():
    with pytest.raises(clrl.ConfigError, match="dense_vae models images of bytes"):
        build(toy("ppo", {"pseudo_rehearsal": {"generator": "dense_vae"}}))


GENERATIVE = {
    "auto": ("pseudo_rehearsal", {}),
    "gan": ("pseudo_rehearsal", {"generator": "gan"}),
    "features": ("pseudo_rehearsal", {"replay": "features"}),
    "conditional": ("pseudo_rehearsal", {"conditional": True}),
    "repr": ("repr", {}),
    "stored": ("rehearsal", {}),
}


@pytest.mark.parametrize(
    ("agent", "env"),
    [("ppo", None), pytest.param("dqn", IMAGE, marks=pytest.mark.slow)],
    ids=["ppo-vectors", "dqn-images"],
)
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


@pytest.mark.parametrize(("case", "constant"), [("conditional", True), ("repr", True), ("auto", False)])
def test_constant_storage_does_not_grow_with_the_tasks(case, constant, out):
    name, changes = GENERATIVE[case]
    sizes = []
    for tasks in (2, 6):
        config = toy("ppo", {name: SMALL[name] | changes}, tasks=tasks, steps=32, settings={"task_identity": "none"})
        run = clrl.train(config, out())
        last = max((run.path / "checkpoints").iterdir())
        sizes.append((run.results["costs"][-1]["stored_bytes"], (last / "arrays.safetensors").stat().st_size))
    assert (sizes[0] == sizes[1]) == constant
