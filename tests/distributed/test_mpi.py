import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, environment, require

pytestmark = pytest.mark.slow


def mpiexec():
    found = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    require(found, "needs mpiexec")
    return found


@pytest.mark.parametrize("n_ranks", [2, 3])
def test_real_ranks(n_ranks, tmp_path):
    command = [
        mpiexec(),
        "-n",
        str(n_ranks),
        sys.executable,
        "-m",
        "mpi4py",
        ROOT / "tests/distributed/on_ranks.py",
        tmp_path,
    ]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=900)
    expected = ["same as one process"] * 6 + ["each rank's own files", "exact splits, bytes and several outputs"]
    expected += ["censored times", "sparse tables", "early stopping", "queries, offsets and several targets"]
    expected += ["local forests", "errors reach every rank", "resumes without a seed"]
    assert done.stdout.splitlines() == expected, done.stderr[-4000:]
