import copy
import errno
import os
import random
import subprocess
import sys
import time

import numpy as np
import pytest
from conftest import environment
from tables import learner, mixed, same_trees

import fasttree
from fasttree.builders import checkpoints

SETTINGS = {
    "RandomForest": {"n_estimators": 150, "max_depth": 9},
    "GradientBoosting": {"n_estimators": 1200, "subsample": 0.7, "colsample_bytree": 0.8, "validation_fraction": 0.1},
}
families = pytest.mark.parametrize("family", SETTINGS)


@families
@pytest.mark.slow
def test_a_fit_killed_again_and_again_ends_as_the_uninterrupted_one(family, tmp_path):
    rows, path, rng, sizes = mixed(40_000), tmp_path / "checkpoint", random.Random(0), []
    expected = learner(family, 2, **SETTINGS[family]).fit(*rows)
    code = f"""
import os, time, tables
from fasttree.builders import checkpoints
checkpoints.LEAST_INTERVAL, checkpoints.MOST_SAVING, sync = 0, 1e9, os.fsync
os.fsync = lambda file: (print(flush=True), time.sleep(0.01), sync(file))
tables.learner({family!r}, 2, **{SETTINGS[family]}, checkpoint={str(path)!r}).fit(*tables.mixed(40_000))
"""
    for _ in range(3):
        with subprocess.Popen([sys.executable, "-c", code], env=environment(), stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() and process.stdout.readline()
            time.sleep(rng.uniform(0, 0.1))
            process.kill()
        sizes.append(len(fasttree.load(path)))
    assert 0 < sizes[0] < sizes[1] < sizes[2] < len(expected)
    resumed = learner(family, 2, **SETTINGS[family], checkpoint=path).fit(*rows)
    assert same_trees(resumed, expected) and os.listdir(tmp_path) == ["checkpoint"]
    assert getattr(resumed, "best_score_", 0) == getattr(expected, "best_score_", 0)


@families
def test_a_full_disk_stops_the_fit_and_keeps_the_last_checkpoint(family, tmp_path, monkeypatch):
    rows, path, sync = mixed(40_000), tmp_path / "checkpoint", os.fsync

    def fill_up(descriptor):
        if path.exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    model = learner(family, 2, n_estimators=30, checkpoint=path, random_state=None)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left.*checkpoint"):
        patch.setattr(os, "fsync", fill_up)
        model.fit(*rows)
    saved = fasttree.load(path)
    assert os.listdir(tmp_path) == ["checkpoint"] and len(saved) < 30
    assert same_trees(
        model.fit(*rows), learner(family, 2, n_estimators=30, random_state=saved._model.records["seed"]).fit(*rows)
    )


@families
def test_other_data_parameters_or_files_are_refused(family, tmp_path):
    (X, y, weights), model = mixed(), learner(family, 2, checkpoint=tmp_path / "checkpoint")
    model.fit(X, y, weights).save(tmp_path / "model")
    for rows in (X, 1 - y, weights), (X, y, 2 * weights), (X.assign(c=X.c[::-1].to_numpy()), y, weights):
        with pytest.raises(ValueError, match="made from other data"):
            model.fit(*rows)
    with pytest.raises(ValueError, match="made with max_depth="):
        model.set_params(max_depth=2).fit(X, y, weights)
    with pytest.raises(ValueError, match="no checkpoint of"):
        model.set_params(checkpoint=tmp_path / "model").fit(X, y, weights)


@pytest.mark.parametrize(
    ("family", "parameters"),
    [("RandomForest", {"oob_score": True}), ("GradientBoosting", {"early_stopping_rounds": 9, "learning_rate": 0.5})],
)
def test_a_finished_checkpoint_is_the_fitted_model(family, parameters, tmp_path):
    model = learner(family, 2, n_estimators=60, checkpoint=tmp_path / "checkpoint", **parameters)
    fitted = copy.copy(model.fit(*mixed()))
    for found in fasttree.load(tmp_path / "checkpoint"), model.fit(*mixed()):
        assert same_trees(found, fitted)
        records = fitted._model.records
        np.testing.assert_equal({name: found._model.records[name] for name in records}, records)


def interrupt(model, rows, n_rounds, monkeypatch):
    """Fit until the checkpoint holds so many rounds."""

    def fail(state):
        if os.path.exists(model.checkpoint) and fasttree.load(model.checkpoint).n_estimators_ >= n_rounds:
            raise KeyError

    monkeypatch.setattr(checkpoints, "LEAST_INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "MOST_SAVING", 1e9)
    with pytest.raises(KeyError):
        copy.copy(model).set_params(callbacks=[fail]).fit(*rows)


@pytest.mark.parametrize("past_best", [-5, 1, 12])
@pytest.mark.parametrize("options", [{}, {"drop_rate": 0.2}, {"drop_rate": 0.2, "subsample": 0.7, "loss": "huber"}])
def test_a_fit_that_stops_early_resumes_from_any_round(options, past_best, tmp_path, monkeypatch):
    rows = mixed(600, 0)
    model = learner("GradientBoosting", 0, n_estimators=300, learning_rate=0.2, early_stopping_rounds=30, **options)
    expected = copy.copy(model.fit(*rows))
    interrupt(model.set_params(checkpoint=tmp_path / "c"), rows, expected.best_iteration_ + 1 + past_best, monkeypatch)
    assert model.fit(*rows).predict(rows[0]) == pytest.approx(expected.predict(rows[0]), abs=1e-6)
    assert model.validation_loss_ == pytest.approx(expected.validation_loss_)


def test_a_checkpoint_is_never_taken_for_another_loss(tmp_path):
    losses = ["squared_error", *(lambda y, raw, shift=shift: (raw - y - shift, np.ones_like(y)) for shift in (1, 2))]
    for k, first in enumerate(losses):
        model = learner("GradientBoosting", 0, loss=first, checkpoint=tmp_path / str(k)).fit(*mixed(n_classes=0))
        assert same_trees(copy.copy(model), model.fit(*mixed(n_classes=0)))
        for other in losses[:k] + losses[k + 1 :]:
            with pytest.raises(ValueError, match="made with another loss"):
                model.set_params(loss=other).fit(*mixed(n_classes=0))
