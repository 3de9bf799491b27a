"""What later releases must keep. Files in released/ are added to, and never rewritten."""

import ast
import inspect
import json

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from tables import outputs

import fasttree

RELEASED = ROOT / "tests/released"
LAYERS = [
    "cpus optional",
    "kernels",
    "data",
    "model",
    "builders",
    "estimators",
    "cluster export criteria embed",
    "mpi",
    "cli",
]


@pytest.mark.parametrize(
    "path", sorted(RELEASED.glob("format*/*.model")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_released_model_opens_and_predicts_as_it_did(path):
    case = json.loads(path.with_suffix(".json").read_text())
    model = fasttree.load(path)
    assert type(model).__name__ == case["learner"]
    assert outputs(model, pd.DataFrame(case["X"])) == pytest.approx(np.array(case["outputs"]), abs=1e-12)


def public_things():
    for name in fasttree.__all__:
        thing = getattr(fasttree, name)
        if inspect.ismodule(thing):
            yield from ((f"{name}.{member}", getattr(thing, member)) for member in thing.__all__)
            continue
        yield name, thing
        if inspect.isclass(thing) and not issubclass(thing, Exception):
            members = (
                member
                for member in dir(thing)
                if not member.startswith("_") and member not in getattr(thing, "__dataclass_fields__", ())
            )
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


def test_the_reference_names_everything_public():
    text = (ROOT / "docs/reference.md").read_text()
    names = {name.rpartition(".")[2] for name, _ in public_things()}
    names |= {
        name for _, thing in public_things() for name in getattr(thing, "__dataclass_fields__", ()) if name[0] != "_"
    }
    assert not [
        name for name in sorted(names) if not any(f"{start}{name}{end}" in text for start in "`." for end in "`(=")
    ]


def test_imports_point_down():
    rank, upward = {name: level for level, names in enumerate(LAYERS) for name in names.split()}, []
    for path in (ROOT / "fasttree").rglob("*.py"):
        parts = path.relative_to(ROOT / "fasttree").with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts) and node.module and parts[0] in rank:
                upward += [(parts[-1], node.module)] * (rank[node.module.split(".")[0]] > rank[parts[0]])
    assert upward == [("single", "export.svg")]  # a notebook asks the estimator itself for its picture
