"""The two ways to run kernels, and the checks on indices."""

import ast

import pytest
from conftest import ROOT, run_python

pytestmark = pytest.mark.slow

FITS = """
import hashlib, numpy as np
from tables import VARIETY, fitted, outputs
for family, n_classes, parameters in CASES:
    few = {} if family in ("DecisionTree", "C45", "ID3") else {"n_estimators": 2}
    model, X = fitted(family, n_classes, parameters | few, n=40)
    found = [*model._model.trees.nodes, outputs(model, X[:20]), outputs(model, X[:1].to_numpy())]
    print(hashlib.sha256(b"".join(array.tobytes() for array in found)).hexdigest())
"""


def test_every_learner_gives_the_same_model_in_plain_python():
    code = FITS.replace("CASES", "VARIETY")
    assert run_python(code, NUMBA_DISABLE_JIT="1") == run_python(code)


def test_derived_layouts_explanations_and_embedding_run_in_plain_python():
    code = """
import numpy as np, pytest
from tables import learner, mixed, numeric
from fasttree import embed
X, y, weights = mixed(40, 0)
pruned = learner("DecisionTree", 0, pruning="cost_complexity", cv=2)
for model in learner("GradientBoosting", 0, n_estimators=2), pruned:
    expected = model.fit(X, y).predict(X)
    model._model.predictor.steps_taken = 1e9
    assert np.array_equal(model.predict(X), expected)
    assert model.shap_values(X[:3]).sum(axis=1) + model.expected_value_ == pytest.approx(expected[:3])
X, y = numeric(300, 0)
deep = learner("ExtraTrees", 0, n_estimators=1).fit(X[:, :2], y)
deep._model.predictor.steps_taken = 1e9
assert deep.predict(X[:, :2]) == pytest.approx(y, abs=3) and deep._model.predictor.layouts
embed.predict_row(embed.grow_tree(X[:20], y[:20]), X[0], out := np.empty(1))
assert out[0] == y[0]
for options in {"split_axis": "oblique"}, {"criterion": "absolute_error"}, {"max_leaf_nodes": 4}:
    assert learner("DecisionTree", 0, **options).fit(X[:30], y[:30]).score(X[:30], y[:30]) > 0.5
"""
    run_python(code, NUMBA_DISABLE_JIT="1")


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        ("from numba.core import ssa; del ssa.reconstruct_ssa", "it lacks numba.core.ssa.reconstruct_ssa"),
        (
            "from numba import float64; from numba.core.datamodel import default_manager as models\n"
            "models[float64[:, ::1]]._fields += ('device',)",
            "it holds array(float64, 2d, C) in another layout",
        ),
        (
            "from fasttree.kernels.jit import steps; pack = steps.lay_out\n"
            "steps.lay_out = lambda x: pack(np.float32(x) if type(x) is float else x)",
            "a test kernel gave a wrong result",
        ),
    ],
)
def test_a_numba_that_behaves_otherwise_is_refused(change, finding, tmp_path):
    (tmp_path / "own.py").write_text(f"""
import numpy as np
{change}
try:
    from fasttree.kernels.jit import kernel
    kernel(lambda: 1)()
except ImportError as error:
    print(error)
""")
    assert finding in run_python("import own", cwd=tmp_path, NUMBA_CACHE_DIR=str(tmp_path))


@pytest.mark.parametrize("switch", ["NUMBA_BOUNDSCHECK", "NUMBA_DISABLE_JIT"])
def test_checked_runs_catch_negative_indices_in_inlined_functions(switch, tmp_path):
    (tmp_path / "faults.py").write_text("""
import numpy as np, pytest
from fasttree.kernels.jit import SERIAL, inline, kernel, parallel_for
from fasttree.kernels.jit.simd import store

@inline
def task(index, worker, table, at, form):
    if form == 0:
        table[0, 0] = table[1, at]
    elif form == 1:
        table[at, 0] = 1.0
    elif form == 2:
        table[at][0] = 1.0
    elif form == 3:
        table[0, at:][0] = 1.0
    else:
        store(table, (0, at), 1.0)

@kernel
def run(table, at, form):
    parallel_for(SERIAL, 1, task, (table, at, form))

for form in range(5):
    run(np.zeros((2, 16)), 1, form)
    for at in -1, 16:
        with pytest.raises(IndexError):
            run(np.zeros((2, 16)), at, form)
""")
    run_python("import faults", cwd=tmp_path, NUMBA_CACHE_DIR=str(tmp_path), **{switch: "1"})


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def test_only_the_jit_package_imports_numba_or_llvmlite():
    files = (path for path in (ROOT / "fasttree").rglob("*.py") if path.parent.name != "jit")
    assert [x.name for x in files if any(name.startswith(("numba", "llvmlite")) for name in imported_modules(x))] == []


def test_no_pointer_type_is_relied_on():
    sources = "".join(path.read_text() for path in (ROOT / "fasttree").rglob("*.py"))
    assert ".pointee" not in sources and "as_pointer" not in sources
