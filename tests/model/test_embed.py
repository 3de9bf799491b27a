import ctypes
import shutil
import subprocess

import numba
import numpy as np
import pytest
from conftest import require, run_python
from tables import VARIETY, VARIETY_IDS, fitted, learner, numeric, outputs

from fasttree import embed

pytestmark = pytest.mark.slow

C_PROGRAM = """
#include <pthread.h>
typedef struct { void (*predict)(const double *, double *); double *rows, *out; long first, stop, n_in, n_out; } Job;
static void *work(void *pointer) {
    Job *job = pointer;
    for (long i = job->first; i < job->stop; i++) job->predict(job->rows + i * job->n_in, job->out + i * job->n_out);
    return 0;
}
void predict_all(void (*predict)(const double *, double *), double *rows, double *out, long n, long n_in, long n_out) {
    Job jobs[2] = {{predict, rows, out, 0, n / 2, n_in, n_out}, {predict, rows, out, n / 2, n, n_in, n_out}};
    pthread_t other;
    pthread_create(&other, 0, work, jobs);
    work(jobs + 1);
    pthread_join(other, 0);
}
"""


@numba.njit(parallel=True)
def predict_all(arrays, rows, out):
    for i in numba.prange(len(rows)):
        embed.predict_row(arrays, rows[i], out[i])


@pytest.fixture(scope="module")
def c_library(tmp_path_factory):
    require(shutil.which("cc"), "needs a C compiler")
    path = tmp_path_factory.mktemp("c") / "caller.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-pthread", "-x", "c", "-", "-o", path], input=C_PROGRAM.encode(), check=True
    )
    return ctypes.CDLL(path)


@pytest.mark.parametrize("case", VARIETY, ids=VARIETY_IDS)
def test_numba_and_c_callers_get_the_models_predictions(case, c_library):
    model, X = fitted(*case)
    rows, expected, arrays, function = (
        embed.encode(model, X),
        outputs(model, X),
        embed.arrays(model),
        embed.c_function(model),
    )
    rows[np.isnan(rows[:, 1]), 1] = np.resize([-1, 5, 0.5, 1e300, np.inf, np.nan], np.isnan(rows[:, 1]).sum())
    assert isinstance(arrays, tuple) and all(type(array) is np.ndarray for array in arrays)
    del model
    from_numba, from_c = np.full((2, *expected.shape), 9.0)
    predict_all(arrays, rows, from_numba)
    c_library.predict_all(function, rows.ctypes, from_c.ctypes, *map(ctypes.c_long, (*rows.shape, expected.shape[1])))
    assert from_numba == pytest.approx(expected, abs=1e-12) and np.array_equal(from_c, from_numba)


def test_predict_row_checks_lengths():
    arrays = embed.arrays(fitted("RandomForest", 2, {})[0])
    for n_in, n_out, words in (4, 2, "row must"), (5, 1, "out must"):
        with pytest.raises(ValueError, match=words):
            embed.predict_row(arrays, np.zeros(n_in), np.zeros(n_out))


def test_predict_row_allocates_nothing():
    code = """
import numba, numpy as np, tables
from numba.core.runtime import rtsys
from fasttree import embed
model, X = tables.fitted("C45", 3, {})
arrays, rows, out = embed.arrays(model), embed.encode(model, X), np.zeros(3)
@numba.njit
def loop(arrays, rows, out):
    for row in rows:
        embed.predict_row(arrays, row, out)
loop(arrays, rows, out)
for n in 1, 200:
    before = rtsys.get_allocation_stats().alloc
    loop(arrays, rows[:n], out)
    print(rtsys.get_allocation_stats().alloc - before)
"""
    for_one, for_all = run_python(code, NUMBA_NRT_STATS="1").split()
    assert for_one == for_all


def test_trees_grow_inside_a_users_parallel_loop():
    @numba.njit(parallel=True)
    def grow_and_predict(X, y, out):
        for depth in numba.prange(len(out)):
            tree = embed.grow_tree(X, y, 1 + 4 * depth, 3, 6, False, 0)
            for i in range(len(X)):
                embed.predict_row(tree, X[i], out[depth, i])

    (X, y), out = numeric(2000, 0), np.empty((3, 2000, 1))
    X[::7, 0] = np.nan
    grow_and_predict(X, y, out)
    for depth, found in zip((1, 5, 9), out, strict=True):
        assert found == pytest.approx(
            outputs(learner("DecisionTree", 0, max_depth=depth, min_samples_leaf=3, max_bins=255).fit(X, y), X)
        )
    with pytest.raises(ValueError, match="NaN"):
        embed.grow_tree(X, y * np.nan, 1, 3, 6, False, 0)
