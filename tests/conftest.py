import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # tests run in several processes, which must not spin


def require(condition, reason):
    """A test skips for what this machine lacks, except in CI, where everything must run."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    require((ROOT.parent / "shared" / "reference").is_dir(), "needs the reference data in ../shared")
    return ROOT.parent / "shared"


def environment(**changes):
    paths = [str(ROOT), str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])]
    merged = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | changes
    return {name: value for name, value in merged.items() if value is not None}


def run_python(code, *arguments, cwd=None, **changes):
    """Run a script in a new process, and return what it prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, env=environment(**changes), cwd=cwd, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def seeds(n):
    """For tests that draw their cases. FASTTREE_SEEDS=100 runs a hundred times as many."""
    return pytest.mark.parametrize("seed", range(n * int(os.environ.get("FASTTREE_SEEDS", 1))))
