import json
import os
import resource
import struct

import numpy as np
import pytest
from conftest import ROOT, run_python
from tables import VARIETY, fitted, outputs

import fasttree
from fasttree import ModelFileError
from fasttree.data.archive import read_archive, write_archive


@pytest.fixture
def saved(tmp_path):
    model, X = fitted("RandomForest", 2, {})
    model.save(tmp_path / "model")
    return tmp_path / "model", model, X


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda content: b"", "it is empty"),
        (lambda content: b"\x80\x04" + content, "not a fasttree model"),
        (lambda content: content[:-100], "damaged: it has"),
        (lambda content: content + b"\0" * 64, "damaged: it has"),
        (lambda content: content[:900] + bytes([content[900] ^ 1]) + content[901:], "checksum"),
        (lambda content: content[:12] + struct.pack("<I", 6) + content[16:], "format 6, newer"),
        (lambda content: content[:24] + struct.pack("<Q", 2**50) + content[32:], "oversized"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(saved, change, words):
    saved[0].write_bytes(change(saved[0].read_bytes()))
    with pytest.raises(ModelFileError, match=words):
        fasttree.load(saved[0])


@pytest.mark.parametrize(
    ("name", "value"), [("left", 0), ("left", 10**6), ("right", 1), ("feature", 5), ("kind", 9), ("gap", 3)]
)
def test_a_wrong_index_is_refused_despite_a_right_checksum(saved, name, value):
    header, arrays = read_archive(saved[0])
    write_archive(saved[0], header, arrays | {name: np.append(arrays[name].dtype.type(value), arrays[name][1:])})
    with pytest.raises(ModelFileError, match="a node has an index out of range"):
        fasttree.load(saved[0])


def test_a_failed_save_leaves_the_earlier_file(saved):
    (path, model, _), limits = saved, resource.getrlimit(resource.RLIMIT_FSIZE)
    before = path.read_bytes()
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="model"):
            model.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before and os.listdir(path.parent) == ["model"]


def test_a_mapped_model_stays_in_its_file_and_survives_a_new_save(saved):
    path, model, X = saved
    mapped = fasttree.load(path, mmap=True)
    base = mapped[0].tree_.threshold
    while isinstance(base, np.ndarray):
        base = base.base
    fitted("C45", 3, {})[0].save(path)
    assert type(base.obj).__name__ == "mmap" and np.array_equal(outputs(mapped, X), outputs(model, X))


@pytest.mark.slow
def test_mutated_files_give_an_error_or_a_working_model(tmp_path):
    cases = [
        *VARIETY,
        ("RandomForest", 0, {"keep_samples": True, "oob_score": True, "n_estimators": 25, "max_depth": 2}),
    ]
    for number, case in enumerate([*cases, ("DecisionTree", 3, {"pruning": "cost_complexity"})]):
        fitted(*case, n=60)[0].save(tmp_path / f"{number}.model")
    for number, case in enumerate([VARIETY[k] for k in (1, 2, 4, 5, 7, 12)]):
        fitted(*case, n=60)[0].compact().save(tmp_path / f"compact{number}.model")
    (tmp_path / "imported.model").write_bytes((ROOT / "tests/released/format3/imported.model").read_bytes())
    (tmp_path / "oblique.model").write_bytes((ROOT / "tests/released/format1/oblique.model").read_bytes())
    counts = json.loads(run_python("import mutations, sys; mutations.run(sys.argv[1], 10_000)", tmp_path))
    assert counts["refused"] + counts["opened"] == 10_000 and min(counts.values()) > 1000
