"""`fasttree warmup` keeps its word: afterwards no request compiles, and it fails if it kept nothing."""

import os
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT, environment, run_python

pytestmark = pytest.mark.slow

REQUESTS = """
import logging, sys
import numpy as np, pandas as pd
from scipy import sparse
from tables import labelled, learner, mixed, numeric
import fasttree
logging.basicConfig(stream=sys.stdout, level=logging.INFO)
X, y = numeric(6000, 3)
gappy, as_bytes = np.where(X > 1.5, np.nan, X).astype(float), (X * 40 + 128).clip(0, 255).astype(np.uint8)
for table, target in (X, y), (gappy, X[:, 0]), (as_bytes, y > 0), mixed(3000)[:2], labelled()[:2]:
    n_classes = 0 if target.dtype.kind == "f" else 2
    for depth in 3, 10:
        fitted = learner("GradientBoosting", n_classes, n_estimators=40, max_depth=depth).fit(table, target)
        fitted.save(sys.argv[1])
        for model in fasttree.load(sys.argv[1], mmap=True), fitted.compact():
            forms = [table] if hasattr(table, "iloc") else [table, table.astype("f4"), gappy, np.asfortranarray(table)]
            for rows in forms:
                for n in [1, *[2] * 70, 40, 400, 3000, 3000, 3000]:
                    model.predict(rows[:n])
                model.apply(rows[:9])
wide = sparse.hstack([sparse.csr_matrix(X), sparse.csr_matrix((len(X), 60))]).tocsr()
model = learner("GradientBoosting", 2).fit(wide.toarray(), y)
model.predict_proba(wide), model.predict_proba(wide.astype(float)), model.predict_proba(wide[:1])
"""


def copy_of_the_package(folder):
    """Its own cache folder is blocked by a file, which stops even root."""
    shutil.copytree(ROOT / "fasttree", folder / "fasttree", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "fasttree/kernels/__pycache__").touch()
    return {"PYTHONPATH": f"{folder}{os.pathsep}{ROOT / 'tests'}", "HOME": os.devnull, "XDG_CACHE_HOME": None}


def warm_up(group, folder, **settings):
    command = [sys.executable, "-m", "fasttree", "warmup", group]
    return subprocess.run(command, cwd=folder, env=environment(**settings), capture_output=True, text=True)


def test_no_request_to_a_warmed_booster_compiles(tmp_path):
    settings = copy_of_the_package(tmp_path) | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    done = warm_up("boosting", tmp_path, **settings)
    assert f"The kernels are in {tmp_path / 'cache' / 'fasttree'}" in done.stdout, done.stderr
    assert run_python(REQUESTS, tmp_path / "model", cwd=tmp_path, **settings) == ""


def test_an_old_kernel_is_no_success(tmp_path):
    settings = copy_of_the_package(tmp_path) | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    stamp = run_python("from fasttree.kernels.jit.cache import _build_stamp as s; print(s())", cwd=tmp_path, **settings)
    (tmp_path / "cache/fasttree/older").mkdir(parents=True)
    (tmp_path / "cache/fasttree/older/old.kernel").touch()
    (tmp_path / "cache/fasttree" / stamp.strip()).touch()
    done = warm_up("isolation", tmp_path, **settings)
    assert done.returncode == 1 and "could not be kept" in done.stderr and "ready" not in done.stdout
