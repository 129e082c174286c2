"""Data sets as tasks: reading them, splitting them, and their batches."""

import functools
import gzip
import hashlib
import http.server
import threading

import numpy as np
import pandas as pd
import pytest

from clrl.common.errors import ConfigError
from clrl.envs.datasets import mnist
from clrl.envs.datasets.batches import ExampleStream, held_out_batches
from clrl.envs.datasets.examples import load_dataset
from clrl.tasks.config import SequenceConfig
from clrl.tasks.sequence import Sequence
from tests import toy_data
from tests.toy_data import blobs, idx_files, split


def sequence_of(*arguments, seed=0, **options):
    return Sequence(SequenceConfig.parse(split(*arguments, **options)["sequence"]), seed)


def classes_of(sequence):
    return [task.recipe.kwargs["classes"] for task in sequence.tasks]


def test_tasks_share_out_the_classes_anew_for_each_seed():
    draws = [classes_of(sequence_of(seed=seed)) for seed in (0, 0, 1)]
    assert draws[0] == draws[1] != draws[2]
    assert all(sorted(np.ravel(draw)) == list(range(6)) for draw in draws)


@pytest.mark.parametrize("both", [([0, 1], 2), (2, [0, 1])])
def test_drawn_and_listed_classes_do_not_mix(both):
    tasks = [{"env": "tests.toy_data:blobs", "kwargs": {"classes": classes}} for classes in both]
    with pytest.raises(ConfigError, match="all lists or all numbers"):
        Sequence(SequenceConfig.parse({"tasks": tasks}), 0)


def test_a_task_alone_keeps_the_classes_that_it_drew():
    last = sequence_of().tasks[-1]
    assert (
        classes_of(Sequence(SequenceConfig.parse({"tasks": [last.config_alone()]}), 0))
        == classes_of(sequence_of())[-1:]
    )


@pytest.mark.parametrize(("scenario", "names", "outputs"), [("class", {4: 4, 1: 1}, 6), ("domain", {4: 0, 1: 1}, 2)])
def test_a_task_holds_the_test_examples_of_its_classes(scenario, names, outputs):
    (task,) = sequence_of(scenario, task={"repeat": 1, "kwargs": {"classes": [4, 1]}}).tasks
    ((observations, labels),) = held_out_batches(task)
    rows = [row for row, label in enumerate(blobs["test"][1]) if label in names]
    assert np.array_equal(observations[:, 0], blobs["test"][0][rows])
    assert (labels.tolist(), task.actions.n) == ([names[blobs["test"][1][row]] for row in rows], outputs)


def test_a_visit_ends_on_a_whole_pass_and_each_pass_has_a_new_order():
    sequence = sequence_of(steps=100)
    examples = ExampleStream(sequence.tasks[0], 7, sequence.segments[0], 0)
    seen = [row.tobytes() for count in (7, 90, 3) for row in examples.take(count)[0]]
    own = blobs["train"][0][np.isin(blobs["train"][1], classes_of(sequence)[0])]
    assert sorted(seen[20:60]) == sorted(seen[60:]) == sorted(row.tobytes() for row in own)
    assert seen[20:60] != seen[60:]


@pytest.mark.parametrize(
    ("data", "changes"),
    [
        ("blobs", {"view": "permutation"}),
        ("blobs", {"observations": {"layout": "vector", "divide_by": 255}, "view": "permutation"}),
        ("colours", {"observations": {"layout": "channels_last", "divide_by": 100}}),
        ("vectors", {"view": {"kind": "linear", "size": 7}}),
    ],
)
def test_a_batch_shows_each_example_as_the_env_does(data, changes):
    sequence = sequence_of(data=data, steps=40, task=changes)
    task = sequence.tasks[1]
    observations, labels = ExampleStream(task, 40, sequence.segments[1], 0).take(40)
    env = task.make_env()
    for seed in range(5):
        shown = env.reset(seed=seed)[0]
        (row,) = (row for row in range(40) if np.allclose(observations[row], shown, atol=1e-5))
        assert shown.dtype == observations.dtype and env.step(labels[row])[1:3] == (1, True)


def test_a_torch_dataset_gives_what_its_arrays_do():
    ours, theirs = load_dataset("tests.toy_data:blobs"), load_dataset("tests.toy_data:tensors")
    assert np.array_equal(ours.train.inputs, theirs.train.inputs) and np.array_equal(
        ours.test.labels, theirs.test.labels
    )


class Augmented:
    rng = np.random.default_rng(0)

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return self.rng.random(2), index


X, Y = np.ones((4, 2)), np.array([0, 1, 0, 1])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"train": (X, Y)}, "needs the keys 'train' and 'test'"),
        ({"train": (X, Y), "test": 3}, "test: must be a pair of inputs and labels"),
        ({"train": (X, Y[:3]), "test": (X, Y)}, "train: 4 inputs need one label each"),
        ({"train": (X, np.eye(2)[Y]), "test": (X, Y)}, r"labels have shape \(4, 2\)"),
        ({"train": (X, Y - 1), "test": (X, Y)}, "whole numbers from 0"),
        ({"train": (X, Y / 2), "test": (X, Y)}, "whole numbers from 0"),
        ({"train": (X, list("abab")), "test": (X, Y)}, "whole numbers from 0"),
        ({"train": (X * np.nan, Y), "test": (X, Y)}, "hold NaN"),
        ({"train": (X, Y), "test": (X.astype(np.uint8), Y)}, "the test inputs uint8"),
        ({"train": (X, Y), "test": (X, Y + 1)}, "the label 2 has test examples and no training"),
        ({"train": (np.ma.masked_equal(X, 1), Y), "test": (X, Y)}, "masked array has missing values"),
        ({"train": (pd.DataFrame(X), Y), "test": (pd.DataFrame(X, columns=[1, 2]), Y)}, "columns differ"),
        ({"train": Augmented(), "test": (X, Y)}, "Drop any random transform"),
    ],
)
def test_a_faulty_data_set_is_refused(data, message, monkeypatch):
    monkeypatch.setattr(toy_data, "faulty", data, raising=False)
    with pytest.raises(ConfigError, match=message):
        sequence_of(data="faulty")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"repeat": 4}, "draw more classes than the 6"),
        ({"kwargs": {"classes": [1, 1]}}, "lists a class twice"),
        ({"kwargs": {"classes": [1, 9]}}, "no training example of the class 9"),
        ({"kwargs": {"classes": 1, "labels": "within_task"}}, "only one label"),
        ({"kwargs": {"label": "original"}}, "Did you mean 'labels'"),
        ({"wrappers": ["FlattenObservation"]}, "wrappers: does not apply to a data set"),
        ({"env": "mnst"}, "Did you mean 'mnist'"),
    ],
)
def test_a_faulty_task_is_refused(changes, message):
    with pytest.raises(ConfigError, match=message):
        sequence_of(task=changes)


def test_a_test_sets_columns_are_read_by_name(monkeypatch):
    frame = pd.DataFrame({"a": [1, 2, 3, 4], "b": [5, 6, 7, 8]})
    monkeypatch.setattr(toy_data, "table", {"train": (frame, Y), "test": (frame[["b", "a"]], Y)}, raising=False)
    assert load_dataset("tests.toy_data:table").test.inputs[0].tolist() == [1, 5]


def test_a_digest_follows_the_examples_and_their_split(monkeypatch):
    def fingerprint(train, test):
        monkeypatch.setattr(toy_data, "own", {"train": train, "test": test}, raising=False)
        return load_dataset("tests.toy_data:own").digest

    sets = [((X, Y), (X, Y)), ((X, Y), (2 * X, Y)), ((X, 1 - Y), (X, Y)), ((X[:2], Y[:2]), (X, Y))]
    assert len({fingerprint(*each) for each in sets}) == 4 and fingerprint(*sets[0]) == fingerprint((1 * X, Y), (X, Y))


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """An empty folder that a local server offers in the mirror's place. CLRL_DATA is `data` beside it."""
    served = tmp_path / "served"
    served.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr("pooch.core.time.sleep", lambda _: None)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("CLRL_DATA", str(tmp_path / "data"))
        monkeypatch.setattr(mnist, "_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        yield served
        server.shutdown()


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


@pytest.mark.parametrize("packed", [True, False])
def test_mnist_is_read_from_its_folder(packed, mirror):
    files = idx_files()
    write(mirror.parent / "data/mnist", files if packed else {n[:-3]: gzip.decompress(c) for n, c in files.items()})
    data = load_dataset("mnist")
    assert np.array_equal(data.train.inputs, np.random.default_rng(0).integers(256, size=(50, 6, 6)))
    assert data.test.labels.tolist() == [*range(10)] * 2


def test_mnist_is_downloaded_only_with_the_right_checksums(mirror, monkeypatch):
    files, folder = idx_files(), mirror.parent / "data/mnist"
    write(mirror, files)
    with pytest.raises(ConfigError, match="MD5 hash of downloaded file"):
        load_dataset("mnist")
    assert list(folder.iterdir()) == []
    for name, content in files.items():
        monkeypatch.setitem(mnist._CHECKSUMS, name[:-3], f"md5:{hashlib.md5(content).hexdigest()}")
    assert load_dataset("mnist").classes == list(range(10))
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == files


def test_a_download_that_fails_once_is_tried_again(mirror, monkeypatch):
    files = idx_files()
    for name, content in files.items():
        monkeypatch.setitem(mnist._CHECKSUMS, name[:-3], f"md5:{hashlib.md5(content).hexdigest()}")
    monkeypatch.setattr("pooch.core.time.sleep", lambda _: write(mirror, files))
    assert load_dataset("mnist").classes == list(range(10))


def test_a_failed_download_says_which_files_to_put_where(mirror):
    with pytest.raises(ConfigError) as refusal:
        sequence_of(task={"env": "MNIST"})
    assert all(text in str(refusal.value) for text in (*idx_files(), str(mirror.parent / "data/mnist"), "CLRL_DATA"))


@pytest.mark.parametrize(
    "damage", [lambda c: c[:-20], lambda c: b"<html>", lambda c: gzip.compress(gzip.decompress(c)[:-1])]
)
def test_a_damaged_file_is_named(damage, mirror):
    files, name = idx_files(), "t10k-images-idx3-ubyte.gz"
    write(mirror.parent / "data/mnist", files | {name: damage(files[name])})
    with pytest.raises(ConfigError, match=f"{name} cannot be read as an IDX file"):
        load_dataset("mnist")
