"""What later releases must keep. Stored files in released/ are never rewritten; programs/ is the last release's."""

import ast
import graphlib
import inspect
import io
import itertools
import json
import pickle
import re
from collections import Counter

import joblib
import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, run_python
from tables import VARIETY, fitted, mixed, outputs

import fasttree
from fasttree.estimators.base import unwrapped
from fasttree.estimators.loading import LEARNERS
from fasttree.estimators.parameters import MEANINGS

RELEASED = ROOT / "tests/released"
LAYERS = [
    "host lazy notices pickling workers",
    "kernels",
    "data",
    "model",
    "builders",
    "estimators",
    "distributed export importers criteria embed",
    "compat dask mpi",
    "cli",
]


@pytest.mark.parametrize(
    "path", sorted(RELEASED.glob("format*/*.model")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_released_model_opens_and_predicts_as_it_did(path):
    case = json.loads(path.with_suffix(".json").read_text())
    model = fasttree.load(path)
    assert type(model).__name__ == case["learner"]
    X = pd.DataFrame(case["X"]).astype(case.get("types", {}))
    assert outputs(model, X) == pytest.approx(np.array(case["outputs"]), abs=1e-12)


def is_the_originals(name):
    """Its signature is that of the installed LightGBM or XGBoost."""
    return name.startswith("compat.") and not name.startswith("compat.Hist")


def public_things():
    for name in fasttree.__all__:
        thing = getattr(fasttree, name)
        if inspect.ismodule(thing):
            for member in (x for x in thing.__all__ if not is_the_originals(f"{name}.{x}")):
                yield from with_members(f"{name}.{member}", getattr(thing, member))
        else:
            yield from with_members(name, thing)


def with_members(name, thing):
    yield name, thing
    if inspect.isclass(thing) and not issubclass(thing, Exception):
        fields = getattr(thing, "__dataclass_fields__", ())
        members = (member for member in dir(thing) if not member.startswith("_") and member not in fields)
        yield from ((f"{name}.{member}", getattr(thing, member)) for member in members)


def spell(name, thing):
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return name
    parameters = inspect.signature(getattr(thing, "py_func", thing)).parameters.values()
    return name + str(inspect.Signature([x.replace(annotation=x.empty) for x in parameters if x.name != "self"]))


def signatures():
    return sorted(spell(*pair) for pair in public_things())


def test_the_public_signatures_are_those_listed():
    assert signatures() == (RELEASED / "signatures.txt").read_text().splitlines()


def parameters_in(signature):
    """Each one's kind, its place if it has one, and its default."""
    listed = re.sub(r"<class '(.*?)'>", r"\1", signature.partition("(")[2] or ")")
    arguments = ast.parse(f"def f({listed}: ...").body[0].args
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults + arguments.kw_defaults
    places = [*range(len(arguments.args)), *[None] * len(arguments.kwonlyargs)]
    described = zip(arguments.args + arguments.kwonlyargs, places, defaults, strict=True)
    return {x.arg: (place, default and ast.unparse(default)) for x, place, default in described}


@pytest.mark.parametrize("path", sorted(RELEASED.glob("programs/signatures-*.txt")), ids=lambda path: path.stem)
def test_released_calls_keep_their_meaning(path):
    present = {line.partition("(")[0]: parameters_in(line) for line in signatures()}
    changed = (
        (RELEASED.parents[1] / "CHANGELOG.md").read_text().partition("### Changed defaults")[2].partition("###")[0]
    )
    for line in itertools.filterfalse(is_the_originals, path.read_text().splitlines()):
        before, now = parameters_in(line), present[line.partition("(")[0]]
        assert all(
            now[name][0] == place and (default in (None, now[name][1]) or f"`{name}" in changed)
            for name, (place, default) in before.items()
        )
        assert all(default for name, (_, default) in now.items() if name not in before), line


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(RELEASED.glob("programs/*.py")), ids=lambda path: path.stem)
def test_a_released_program_runs(path, tmp_path):
    assert run_python(f"{path.read_text()}print('done')", cwd=tmp_path).endswith("done\n")


def test_the_reference_names_everything_public():
    text = "".join((ROOT / "docs" / page).read_text() for page in ("reference.md", "migration.md"))
    names = {name.rpartition(".")[2] for name, _ in public_things()}
    names |= {
        name for _, thing in public_things() for name in getattr(thing, "__dataclass_fields__", ()) if name[0] != "_"
    }
    assert not [
        name for name in sorted(names) if not any(f"{start}{name}{end}" in text for start in "`." for end in "`(=")
    ]


def imports_by_module():
    package = ROOT / "fasttree"
    modules = {path.relative_to(package).with_suffix("").parts: path for path in package.rglob("*.py")}
    found = {}
    for parts, path in modules.items():
        targets = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = (*parts[: len(parts) - node.level], *filter(None, (node.module or "").split(".")))
                targets |= {base, (*base, "__init__"), *((*base, alias.name) for alias in node.names)}
        found[parts] = {x for x in targets & modules.keys() if x[-1] != "__init__" or x[:-1] != parts[: len(x) - 1]}
    return found


def test_imports_point_down_without_cycles():
    level, imports = {name: k for k, names in enumerate(LAYERS) for name in names.split()}, imports_by_module()
    pairs = [(source, target) for source, targets in imports.items() for target in targets if source[0] in level]
    assert [(source, target) for source, target in pairs if level[target[0]] > level[source[0]]] == []
    graphlib.TopologicalSorter(imports).prepare()


def open_pickle(path):
    return joblib.load(path) if path.suffix == ".joblib" else pickle.loads(path.read_bytes())


@pytest.mark.parametrize("path", sorted(RELEASED.glob("pickles*/*.json")), ids=lambda x: f"{x.parent.name}-{x.stem}")
def test_a_released_pickle_opens_predicts_and_saves(path, tmp_path):
    case = json.loads(path.read_text())
    (stored,) = set(path.parent.glob(f"{path.stem}.*")) - {path}
    opened = open_pickle(stored)
    native = unwrapped(opened)
    native.save(tmp_path / "model")
    copies = [opened, pickle.loads(pickle.dumps(opened)), fasttree.load(tmp_path / "model")]
    assert [type(model).__name__ for model in copies] == [case["learner"], case["learner"], type(native).__name__]
    for model in copies:
        assert outputs(model, pd.DataFrame(case["X"])) == pytest.approx(np.array(case["outputs"]), abs=1e-12)
        assert "predictions" not in case or model.predict(pd.DataFrame(case["X"])).tolist() == pytest.approx(
            case["predictions"]
        )
    if hasattr(opened, "get_booster") or case["learner"].startswith("LGBM"):
        assert np.any(opened.feature_importances_)  # The original has loaded the trees.


@pytest.mark.parametrize("folder", ["pickles-format2", "pickles-09f3282"])
def test_an_earlier_pickle_of_compat_opens_without_the_original(folder):
    code = f"""
import json, pathlib, pickle, sys
sys.modules.update(lightgbm=None, xgboost=None)
import numpy, pandas, tables
for path in sorted(pathlib.Path({str(RELEASED / folder)!r}).glob("compat-[lx]*.json")):
    case, model = json.loads(path.read_text()), pickle.loads(path.with_suffix(".pickle").read_bytes())
    assert numpy.allclose(tables.outputs(model, pandas.DataFrame(case["X"])), case["outputs"], rtol=0, atol=1e-12)
    print(type(model).__name__[:16])
"""
    assert set(run_python(code).split()) == {"GradientBoosting"}


@pytest.mark.parametrize("path", sorted(RELEASED.glob("pickles*/parts.pickle")), ids=lambda path: path.parent.name)
def test_released_pickles_of_other_objects_open(path):
    parts, (X, y, _) = open_pickle(path), mixed(120, 0)
    expected = parts["model"].predict(X)
    assert np.array_equal(parts["model"].predict(parts["dataset"]), expected)
    assert parts["rules"].predict(X) == pytest.approx(expected) and parts["tree"].n_leaves == len(parts["rules"])
    assert [*map(str, parts["rules"][-1].conditions)] == [
        *map(str, fasttree.export_rules(parts["model"])[-1].conditions)
    ]
    fasttree.embed.predict_row(parts["arrays"], fasttree.embed.encode(parts["model"], X)[0], out := np.empty(1))
    assert out[0] == expected[0] and len(parts["unfitted"].fit(parts["dataset"], y > 0)) == 7


def test_a_pickle_names_one_entry_point():
    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    names, (X, y, _) = set(), mixed()
    tree = fasttree.DecisionTreeClassifier(pruning="cost_complexity").fit(X, y)
    things = [fitted(*case)[0] for case in VARIETY] + [tree.tree_, tree.pruning_table_, fasttree.BinnedDataset(X)]
    copies = Recorder(io.BytesIO(pickle.dumps(things))).load()
    assert [*map(type, copies)] == [*map(type, things)] and np.array_equal(copies[-2].alpha, things[-2].alpha)
    assert {name for name in names if "fasttree" in name} == {"fasttree.unpickle"}
    with pytest.raises(ValueError, match="upgrade fasttree"):
        fasttree.unpickle("C45Classifier", 99)


def test_every_public_class_and_function_has_a_docstring_of_its_own():
    things = [(name, thing) for name, thing in public_things() if inspect.isclass(thing) or "." not in name]
    assert [
        name for name, thing in things if len(thing.__doc__ or "") < 20 or thing.__doc__.startswith(f"{name}(")
    ] == []


def test_help_explains_every_parameter_of_every_estimator_and_no_other():
    estimators = LEARNERS.values()
    names = set()
    for estimator in estimators:
        for name, parameter in inspect.signature(estimator).parameters.items():
            assert f"\n{name}={parameter.default!r}\n    " in estimator.__doc__
            names.add(name)
    assert names == set(MEANINGS)


def test_a_class_name_has_one_meaning():
    names = [
        name for path in (ROOT / "fasttree").rglob("*.py") for name in re.findall(r"(?m)^class (\w+)", path.read_text())
    ]
    assert {name for name, count in Counter(names).items() if count > 1} == {
        "Dataset",
        "Booster",
    }  # `compat` has the originals' too
