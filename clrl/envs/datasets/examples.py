"""A data set's examples as checked arrays, whether it is MNIST, a user's arrays or a torch Dataset."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from clrl.common.errors import ConfigError, located
from clrl.common.imports import import_module
from clrl.envs.datasets.mnist import read_mnist

MNIST = "mnist"
_MOST_CLASSES = 100_000


@dataclass(frozen=True)
class Examples:
    inputs: np.ndarray
    """Bytes or float32, with a row for each example."""
    labels: np.ndarray


@dataclass(frozen=True)
class Dataset:
    train: Examples
    test: Examples
    classes: list[int]
    """The labels that have training examples."""

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for array in (self.train.inputs, self.train.labels, self.test.inputs, self.test.labels):
            digest.update(repr(array.shape).encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


_loaded: dict[str, tuple[object, object, Dataset]] = {}


def names_dataset(source: str) -> bool:
    module, _, name = source.rpartition(":")
    return isinstance(getattr(import_module(module), name, None), Mapping) if module else name == MNIST


def load_dataset(source: str) -> Dataset:
    """It is read once, unless the user's module has been given other data since."""
    module, _, name = source.rpartition(":")
    splits = getattr(import_module(module), name) if module else read_mnist()
    with located(source):
        if not {"train", "test"} <= set(splits):
            raise ConfigError(f"a data set needs the keys 'train' and 'test', and has {list(splits)!r:.80}")
        train, test = splits["train"], splits["test"]
        if source not in _loaded or _loaded[source][0] is not train or _loaded[source][1] is not test:
            _loaded[source] = train, test, _checked(train, test)
    return _loaded[source][2]


def _checked(raw_train: Any, raw_test: Any) -> Dataset:
    with located("train"):
        train = _examples(raw_train)
    with located("test"):
        test = _examples(_in_columns_of(raw_train, raw_test))
    kinds = [f"{each.inputs.dtype} of shape {each.inputs.shape[1:]}" for each in (train, test)]
    if kinds[0] != kinds[1]:
        raise ConfigError(f"the training inputs are {kinds[0]}, and the test inputs {kinds[1]}")
    if len(untrained := np.setdiff1d(test.labels, train.labels)):
        raise ConfigError(f"the label {untrained[0]} has test examples and no training examples")
    return Dataset(train, test, np.unique(train.labels).tolist())


def _is_pair(split: Any) -> bool:
    return isinstance(split, tuple | list) and len(split) == 2


def _in_columns_of(train: Any, test: Any) -> Any:
    """DataFrames are read by the names of their columns, in the order of the training set's."""
    if not all(_is_pair(split) and hasattr(split[0], "columns") for split in (train, test)):
        return test
    names, own = list(train[0].columns), list(test[0].columns)
    if odd := set(names) ^ set(own):
        raise ConfigError(f"its columns differ from the training set's, in {sorted(map(str, odd))!r:.80}")
    return test if names == own else (test[0][names], test[1])


def _array(values: Any) -> np.ndarray:
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        raise ConfigError("a masked array has missing values, which a network cannot read. Fill them with .filled().")
    return np.asarray(values)


def _examples(split: Any) -> Examples:
    try:
        inputs, labels = map(_array, split if _is_pair(split) else _read_items(split))
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(
            "must be a pair of inputs and labels, or a torch Dataset of (input, label) items of one shape. "
            f"Reading it gave {type(error).__name__}: {error!s:.200}"
        ) from error
    if not inputs.size or not inputs.ndim or inputs.dtype.kind not in "biuf":
        raise ConfigError(f"the inputs must be numbers, and are {inputs.dtype} of shape {inputs.shape}")
    if labels.shape not in ((len(inputs),), (len(inputs), 1)):
        raise ConfigError(f"{len(inputs):,} inputs need one label each, and the labels have shape {labels.shape}")
    if labels.dtype.kind not in "biuf" or not np.isin(labels, np.arange(_MOST_CLASSES)).all():
        raise ConfigError(f"the labels must be whole numbers from 0 to {_MOST_CLASSES - 1:,}")
    if inputs.dtype != np.uint8:
        with np.errstate(over="ignore"):
            inputs = inputs.astype(np.float32, copy=False)
        if not np.isfinite(inputs).all():
            raise ConfigError("the inputs hold NaN, or a number too large for float32")
    return Examples(inputs if inputs.ndim > 1 else inputs[:, None], labels.ravel().astype(np.int64))


def _read_items(dataset: Any) -> tuple[np.ndarray, np.ndarray]:
    inputs, labels = zip(*(dataset[index] for index in range(len(dataset))), strict=True)
    if not np.array_equal(dataset[0][0], inputs[0], equal_nan=True):
        raise ConfigError(
            "reading an item twice gave two different inputs, and each is read only once. Drop any random transform."
        )
    return np.stack([_array(each) for each in inputs]), np.stack([_array(each) for each in labels])
