"""Living inside someone else's program."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, environment, require, run_python
from tables import learner, numeric, same_trees

from fasttree import host as cpus
from fasttree.builders.tree import workspace
from fasttree.kernels.jit import count_threads

pytestmark = pytest.mark.slow

HOST = """
import hashlib, multiprocessing, os, sys, threading
from concurrent.futures import ThreadPoolExecutor
import joblib, numba, numpy as np
from tables import learner, numeric

def job(_=None):
    X, y = numeric(20_000)
    found = [learner(family, 2).fit(X, y).predict_proba(X) for family in ("RandomForest", "GradientBoosting")]
    return hashlib.sha256(np.array(found)).hexdigest()

if __name__ == "__main__":
    numba.set_num_threads(2)
    def state():
        of_numba = numba.get_num_threads(), numba.get_parallel_chunksize()
        return np.random.get_state()[1].tobytes(), np.geterr(), of_numba, dict(os.environ)
    before, results = state(), [job()]
    assert state() == before and numba.threading_layer() == sys.argv[1]
    with ThreadPoolExecutor(6) as threads:
        running = threads.map(job, range(12))
        with multiprocessing.get_context("fork").Pool(2) as children:  # forked in the middle of those fits
            results += children.map(job, range(2))
        results += running
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(2) as children:
            results += children.map(job, range(2))
    for backend in "loky", "threading":
        results += joblib.Parallel(2, backend=backend)(joblib.delayed(job)() for _ in range(2))
    print(len(results), len(set(results)))
"""
SMALL_JOB = (
    "import numpy as np; from fasttree.model.fitted import *; print(pick_classes(np.eye(3)[::-1].copy()).tolist())"
)


@pytest.mark.parametrize("layer", ["omp", "workqueue", "tbb"])
def test_threads_forks_and_joblib_on_every_threading_layer(layer, tmp_path):
    libraries = Path(sys.prefix) / "lib"
    require(layer != "tbb" or any(libraries.glob("libtbb.so*")), "needs the tbb package")
    require(layer != "tbb" or importlib.util.find_spec("numba.np.ufunc.tbbpool"), "needs a Numba built with TBB")
    (tmp_path / "host.py").write_text(HOST)
    settings = environment(NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS="3", LD_LIBRARY_PATH=str(libraries))
    done = subprocess.run(
        [sys.executable, tmp_path / "host.py", layer], env=settings, capture_output=True, text=True, timeout=300
    )
    assert "23 1" in done.stdout.splitlines(), done.stderr[-3000:]


def test_many_processes_start_on_one_cold_cache(tmp_path):
    shutil.copytree(ROOT / "fasttree", tmp_path / "fasttree", ignore=shutil.ignore_patterns("__pycache__"))
    settings = environment(NUMBA_CACHE_DIR=str(tmp_path / "cache"), PYTHONPATH=None)

    def start():
        return subprocess.Popen([sys.executable, "-c", SMALL_JOB], cwd=tmp_path, env=settings, stdout=subprocess.PIPE)

    assert {process.communicate()[0] for process in [start() for _ in range(5)]} == {b"[2, 1, 0]\n"}
    (kernel,) = (tmp_path / "cache").glob("*/*/[!j]*")  # Those of the self-test start with "jit".
    kernel.write_bytes(kernel.read_bytes()[:-50])
    assert start().communicate()[0] == b"[2, 1, 0]\n"
    with open(tmp_path / "fasttree/kernels/jit/intrinsics.py", "a") as callee:
        callee.write("# changed\n")
    assert start().communicate()[0] == b"[2, 1, 0]\n" and len(list((tmp_path / "cache").glob("*/*/[!j]*"))) == 2


def test_works_where_no_cache_folder_is_writable(tmp_path):
    shutil.copytree(ROOT / "fasttree", tmp_path / "fasttree", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "fasttree/kernels/__pycache__").touch()  # a file in a folder's place stops even root
    nowhere = {"HOME": os.devnull, "XDG_CACHE_HOME": None, "NUMBA_CACHE_DIR": None, "PYTHONPATH": None}
    assert run_python(SMALL_JOB, cwd=tmp_path, **nowhere) == "[2, 1, 0]\n" and not list(tmp_path.rglob("*.kernel"))


def test_an_unwritable_cache_dir_falls_back_to_the_users_cache_and_compiling_is_logged(tmp_path):
    shutil.copytree(ROOT / "fasttree", tmp_path / "fasttree", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "fasttree/kernels/__pycache__").touch()
    places = {"XDG_CACHE_HOME": str(tmp_path / "user"), "NUMBA_CACHE_DIR": os.devnull, "PYTHONPATH": None}
    job = "import logging, sys; logging.basicConfig(stream=sys.stdout, level=logging.INFO)\n" + SMALL_JOB
    assert "INFO:fasttree:compiling the kernel predict" in run_python(job, cwd=tmp_path, **places)
    assert run_python(job, cwd=tmp_path, **places) == "[2, 1, 0]\n" and list(tmp_path.glob("user/fasttree/*/*"))


def test_needs_nothing_but_numpy_and_numba():
    code = """
import sys
sys.modules.update(dict.fromkeys("sklearn pandas scipy polars pyarrow matplotlib tqdm mpi4py onnx treelite".split()))
import numpy as np
from fasttree import *
X = np.random.default_rng(0).normal(size=(99, 3)).astype("f4")
model = RandomForestClassifier(3, verbose=1).fit(X, X[:, 0] > 0)
print(model.decision_path(X)[0].toarray().shape[0], export_text(model, tree=0).count("x0") > 0)
try:
    plot_tree(model, tree=0)
except ImportError as error:
    print(error)
"""
    assert run_python(code) == "99 True\nthis needs matplotlib; install it, or fasttree's 'plot' extra\n"


def test_a_halted_search_of_a_huge_node_gives_no_model(monkeypatch):
    (X, y), model = numeric(), learner("DecisionTree", 2)
    expected = learner("DecisionTree", 2).fit(X, y)
    monkeypatch.setattr(workspace, "WORK_AT_ONCE", 1000)
    assert same_trees(model.fit(X, y), expected)
    monkeypatch.setattr(workspace, "halt_flag", lambda: np.ones(1, np.int64))
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, 1 - y)
    assert same_trees(model, expected)


def test_more_threads_than_cores_give_the_same_models():
    code = """
from tables import learner, numeric, same_trees
X, y = numeric(40_000, n_features=70)
for family, width, options in [
    ("RandomForest", 6, {"n_estimators": 3}),
    ("DecisionTree", 70, {"max_bins": 255, "max_depth": 9}),
    ("ExtraTrees", 70, {"n_estimators": 1, "max_depth": 9}),
    ("GradientBoosting", 6, {"max_depth": 9}),
    ("GradientBoosting", 6, {"max_leaf_nodes": 20, "subsample": 0.6, "sampling_method": "gradient_based"}),
    ("GradientBoosting", 70, {"colsample_bynode": 0.5}),
]:
    print(same_trees(*(learner(family, 2, n_jobs=n, **options).fit(X[:, :width], y) for n in (1, 7))))
"""
    assert run_python(code, NUMBA_NUM_THREADS="7").split() == ["True"] * 6


@pytest.mark.parametrize("family", ["RandomForest", "GradientBoosting"])
def test_ctrl_c_stops_a_fit_and_leaves_the_earlier_model(family):
    code = f"""
import signal
from tables import learner, numeric
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
X, y = numeric(300_000)
model = learner("{family}", 2, max_depth=7).fit(X, y)  # so that the next fit compiles nothing
print("ready", flush=True)
try:
    model.set_params(n_estimators=30_000).fit(X, y)
except KeyboardInterrupt:
    print(len(model))
"""
    with subprocess.Popen(
        [sys.executable, "-c", code], env=environment(), stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout.readline() == "ready\n"
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=10)[0] == "6\n"


def test_the_hosts_openmp_settings_stay():
    code = """
import ctypes
from probes import sharing_work
from tables import learner, numeric
runtime = ctypes.CDLL("libgomp.so.1")
state = lambda: (runtime.omp_get_max_threads(), runtime.omp_get_nested(), runtime.omp_get_max_active_levels())
before = state()
with sharing_work():
    learner("GradientBoosting", 2, n_jobs=3).fit(*numeric(20_000))
print(state() == before)
"""
    require(sys.platform == "linux", "needs GNU OpenMP")
    assert run_python(code, NUMBA_NUM_THREADS="8", OMP_NUM_THREADS="2", NUMBA_THREADING_LAYER="omp") == "True\n"


def test_threadpoolctl_limits_even_the_first_fit():
    code = """
import numpy, fasttree
from threadpoolctl import threadpool_limits
with threadpool_limits(1):
    from fasttree.kernels.jit import count_threads
    print(count_threads(None))
with threadpool_limits(1, "blas"):
    print(count_threads(None))
"""
    assert run_python(code).split() == ["1", str(count_threads(None))]


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/job/step", {"job/cpu.max": "300000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("3:cpu,cpuacct:/docker/1", {"cpu,cpuacct/cpu.cfs_quota_us": "2", "cpu,cpuacct/cpu.cfs_period_us": "1"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, np.inf),
    ],
)
def test_a_containers_quota_limits_the_threads(membership, files, quota, tmp_path, monkeypatch):
    for name, content in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert cpus.read_quota(tmp_path / "cgroup", tmp_path) == quota
    monkeypatch.setattr(cpus, "_quota", lambda: 0.5)
    assert count_threads(None) == 1


def test_a_child_that_is_forked_while_an_attribute_is_computed_can_compute_it():
    code = """
import os, signal, threading
from fasttree.lazy import cached_property
inside, parent = threading.Event(), os.getpid()
class Slow:
    @cached_property
    def value(self):
        inside.set()
        return threading.Event().wait(60 * (os.getpid() == parent))
threading.Thread(target=lambda: Slow().value, daemon=True).start()
inside.wait()
if not os.fork():
    signal.alarm(5)
    os._exit(Slow().value)
print(os.wait()[1])
"""
    assert run_python(code) == "0\n"
    assert not [path for path in (ROOT / "fasttree").rglob("*.py") if "functools.cached_property" in path.read_text()]
