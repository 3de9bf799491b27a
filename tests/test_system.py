"""Reading Linux's limits, and the life of Python threads and files."""

import os
import threading

import numpy as np
import pytest
from conftest import run_python

import fasttree
from fasttree import host as cpus
from fasttree import host as memory
from fasttree import workers

pytestmark = pytest.mark.slow


def lay_out(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(content))


def test_controllers_that_share_a_folder_shared_memory_and_odd_bytes(tmp_path):
    lay_out(
        tmp_path,
        {
            "self/cgroup": "2:memory,cpu:/a/b\n",
            "self/status": "Name:\t\udcd0\nVmSize:\t1 kB\n",
            "cpu,memory/a/cpu.cfs_quota_us": "150\n",
            "cpu,memory/a/cpu.cfs_period_us": "100\n",
            "cpu,memory/a/b/memory.limit_in_bytes": "5000\n",
            "cpu,memory/a/b/memory.stat": "total_cache 900\ntotal_rss 1000\ntotal_shmem 700\n",
        },
    )
    for name in "cpu", "memory":
        (tmp_path / name).symlink_to("cpu,memory")
    assert cpus.read_quota(tmp_path / "self/cgroup", tmp_path) == 1.5
    assert memory.free_bytes(tmp_path, tmp_path) == 3300


def test_ctrl_c_while_a_thread_starts_leaves_it_no_work(monkeypatch):
    late, done = [], []

    def interrupted(thread):
        late.append(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt), workers.running(lambda: done.append(1), 1, lambda: None):
        pass
    late[0].run()
    assert not done


def test_mapping_keeps_the_order_and_halts_after_an_error():
    halted = threading.Event()
    assert workers.map_threads(lambda x: -x, range(9), 3, halted.set) == [*range(0, -9, -1)] and not halted.is_set()
    with pytest.raises(ZeroDivisionError):
        workers.map_threads(lambda x: halted.wait() if x else 1 / x, [1, 0, 1], 2, halted.set)


def test_a_thread_fits_after_the_main_thread_has_ended():
    """Numba imports SciPy, whose newest versions cannot be imported then."""
    code = """
import threading, numba, numpy as np, fasttree
X = np.random.default_rng(0).random((300, 2))
def fit():
    threading.main_thread().join()
    print(fasttree.DecisionTreeRegressor(pruning="cost_complexity", n_jobs=2).fit(X, X[:, 0] > 0.5).get_n_leaves())
threading.Thread(target=fit).start()
"""
    assert run_python(code) == "2\n"


def test_a_file_of_bins_is_closed_before_it_is_deleted(tmp_path, monkeypatch):
    """As on Windows, no file can be deleted while it is open or mapped."""
    path, unlink, sizes = tmp_path / "bins", os.unlink, iter([9, 9, 8])

    def refusing(name):
        opened = [os.path.realpath(f"/proc/self/fd/{x}") for x in os.listdir("/proc/self/fd")]
        if str(path) in opened:
            raise PermissionError
        unlink(name)

    monkeypatch.setattr(os, "unlink", refusing)
    with pytest.raises(ValueError, match="when read again"):
        fasttree.BinnedDataset.from_chunks(lambda: [np.ones((next(sizes), 2))], path=path)
    assert not path.exists()
