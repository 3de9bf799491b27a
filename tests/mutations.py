"""Damage model files below their checksum, and use those that still open. Runs under a memory and a time cap."""

import contextlib
import copy
import json
import os
import pickle
import random
import resource
import signal
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from tables import outputs

import fasttree
from fasttree.data.archive import read_archive, write_archive

PLAIN = [
    None,
    True,
    -1,
    0,
    1,
    2,
    300,
    2**40,
    0.5,
    "",
    "x",
    "category",
    "softmax",
    "hard",
    [],
    [[]],
    [0],
    {},
    {"float": "nan"},
]
NUMBERS = [-2, -1, 0, 1, 2, 3, 4, 5, 31, 255, 256, 2**31 - 1, 0.5, 1e300, -1e300, np.nan, np.inf]


def mutate_header(rng, item):
    key = rng.choice(list(item) if isinstance(item, dict) else range(len(item)))
    if isinstance(item[key], dict | list) and item[key] and rng.random() < 0.85:
        mutate_header(rng, item[key])
    elif rng.random() < 0.2:
        del item[key]
    else:
        item[key] = copy.deepcopy(rng.choice(PLAIN))


def mutate_array(rng, array):
    if rng.random() < 0.15 or not array.size:
        return rng.choice(
            [array[:-1], array[:0], np.concatenate([array, array]), array.astype(np.int32), array[..., None], array.T]
        )
    cells = array.copy().reshape(-1)
    cells[rng.randrange(len(cells))] = np.array(rng.choice([*NUMBERS, rng.choice(cells), rng.choice(cells)])).astype(
        array.dtype
    )
    return cells.reshape(array.shape)


def use(model, is_thorough):
    """Any of these may refuse in words; none may crash or hang. Returns whether the model's outputs were checked."""
    schema = model._model.schema
    X = pd.DataFrame(
        {
            j: np.resize(np.array([*schema.categories.get(j, [-1.0, 0.3, 2.0]), None], object), 36)
            for j in range(schema.n_features)
        }
    )
    model._model.predictor.steps_taken = 1e9 * is_thorough
    uses = [lambda: model.predict(X), lambda: model.predict(X.to_numpy()[:1]), lambda: model.feature_importances_]
    if is_thorough:
        uses += [lambda: model.shap_values(X), lambda: model.apply(X), lambda: fasttree.export_text(model, tree=0)]
    if hasattr(model, "predict_quantiles"):
        uses.append(lambda: model.predict_quantiles(X, 0.5))
    for call in uses:
        with contextlib.suppress(ValueError):
            call()
    try:
        together = outputs(model, X)
    except ValueError:
        return False
    copied = outputs(pickle.loads(pickle.dumps(model)), X)
    assert len(together) == len(X) and np.array_equal(together, copied, equal_nan=True)
    assert np.allclose(together[:1], outputs(model, X[:1]), equal_nan=True)
    return True


def run(folder, n_mutations):
    warnings.simplefilter("ignore")
    os.fsync = lambda descriptor: None
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    originals, path = [read_archive(path) for path in sorted(Path(folder).glob("*.model"))], Path(folder) / "mutant"
    counts = {"refused": 0, "opened": 0, "checked": 0}
    for seed in range(n_mutations):
        rng = random.Random(seed)
        header, arrays = rng.choice(originals)
        header, arrays = copy.deepcopy(header), dict(arrays)
        for name in rng.choices([*arrays, *[""] * 8], k=rng.choice([1, 1, 2])):
            arrays.update({name: mutate_array(rng, arrays[name])}) if name else mutate_header(rng, header)
        write_archive(path, header, arrays)
        signal.alarm(120)  # with room for compiling
        try:
            model = fasttree.load(path)
        except fasttree.ModelFileError:
            counts["refused"] += 1
        else:
            counts["checked"] += use(model, seed % 2)
            counts["opened"] += 1
    print(json.dumps(counts))
