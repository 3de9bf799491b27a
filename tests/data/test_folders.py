"""Folders of Parquet or Arrow files give the result of the one table."""

import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tables import labelled, learner, mixed, outputs, same_trees

import fasttree
from fasttree import BinnedDataset
from fasttree.cli import fit as training_rows
from fasttree.cli.main import main
from fasttree.data.archive import pack_archive, unpack_archive


def table(n=1200):
    X, y, weights = mixed(n, 3)
    label, weights = labelled(n, n_labels=400)[0].label.astype(object), weights * (np.arange(n) % 9 > 0)
    return X.assign(c=np.random.default_rng(0).normal(size=n), label=label, y=np.array([*"pqr"])[y], w=weights)


def write_parts(whole, folder, suffix=".parquet", change=lambda part, k: part):
    (folder / "data").mkdir()
    for k, rows in enumerate(np.split(np.arange(len(whole)), [5, 5, 700])):
        part = change(whole.iloc[rows], k)
        part.to_parquet(folder / f"data/{k}{suffix}") if "pa" in suffix else part.to_feather(
            folder / f"data/{k}{suffix}"
        )
    (folder / "data/_SUCCESS").touch()
    return folder / "data"


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
@pytest.mark.parametrize("family", ["GradientBoosting", "RandomForest"])
def test_files_that_differ_in_order_types_and_categories(tmp_path, suffix, family):
    whole = table()
    whole.loc[:4, "colour"], whole.loc[:4, "b"] = None, 1.0

    def change(part, k):
        part = part.astype({"size": "category"} if k % 2 else {}).astype({"b": np.int8} if k == 0 else {})
        return part[part.columns[:: -1 if k == 2 else 1]].set_axis(pd.Index(part.index * 2 % 7, name="id"))

    folder = write_parts(whole, tmp_path, suffix, change)
    X, expected = whole.drop(columns=["y", "w"]), learner(family, 3)
    expected.fit(X, whole.y, whole.w)
    data = BinnedDataset.from_parquet(folder, target="y", weight="w", path_to_bins=tmp_path / "bins")
    data.save(tmp_path / "saved")
    for own in (
        data,
        pickle.loads(pickle.dumps(data)),
        *map(BinnedDataset.load, [tmp_path / "bins", tmp_path / "saved"]),
    ):
        model = learner(family, 3).fit(own)
        assert same_trees(model, expected)
        assert model.score(own[100:]) == pytest.approx(expected.score(own[100:], whole.y[100:], whole.w[100:]))
    assert isinstance(own._binned.matrix, np.memmap)


def test_hive_partitions_and_chosen_columns(tmp_path):
    table().assign(year=np.arange(1200) % 3 + 2020).to_parquet(tmp_path, partition_cols=["year", "size"])
    whole = pd.read_parquet(tmp_path).astype({"year": int, "size": object})
    data = BinnedDataset.from_parquet(tmp_path, target="y", columns=["size", "a", "year"])
    model = learner("GradientBoosting", 3).fit(data, X_val=data[:50])
    assert same_trees(model, learner("GradientBoosting", 3).fit(whole[["size", "a", "year"]], whole.y))
    assert fasttree.cv(model, data)["test-loss-mean"][-1] < 1.1
    assert BinnedDataset.from_parquet(sorted(tmp_path.rglob("*.parquet"))[:2], columns=["year"]).shape[1] == 1


@pytest.mark.parametrize(
    ("words", "change"),
    [
        ("3.parquet: it lacks the column 'a'", lambda x: x.drop(columns="a")),
        ("3.parquet: it has the column 'z'", lambda x: x.assign(z=1)),
        ("3.parquet: column 'a' is .*string, but double", lambda x: x.assign(a="text")),
        ("3.parquet: column 'a': .*not in range", lambda x: x.assign(a=2**60 + 1)),
    ],
)
def test_other_differences_name_the_file_and_the_column(tmp_path, words, change):
    folder = write_parts(table(), tmp_path, change=lambda part, k: change(part) if k == 3 else part)
    with pytest.raises(ValueError, match=words):
        BinnedDataset.from_parquet(folder, target="y", path_to_bins=tmp_path / "bins")
    assert not (tmp_path / "bins").exists()


def test_bad_folders_and_damaged_bins(tmp_path):
    with pytest.raises(ValueError, match="holds no Parquet"):
        BinnedDataset.from_parquet(tmp_path)
    folder = write_parts(table(), tmp_path)
    with pytest.raises(ValueError, match="no column 'Y'"):
        BinnedDataset.from_parquet(folder, target="Y")
    BinnedDataset.from_parquet(folder, target="y").save(path := tmp_path / "bins")
    content = path.read_bytes()
    start = int.from_bytes(content[-8:], "little")
    header, arrays = unpack_archive(np.frombuffer(content[start:-8], np.uint8))
    narrowed = b"".join(pack_archive(header, arrays | {"n_bins": arrays["n_bins"] // 2 + 1}))
    for words, damaged in [
        ("cut short", content[:-100]),
        ("have changed", bytes([content[0] ^ 1]) + content[1:]),
        ("out of range", content[:start] + narrowed + content[-8:]),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=words):
            BinnedDataset.load(path)
    (folder / "notes.txt").write_text("hello")
    with pytest.raises(ValueError, match=r"notes\.txt"):
        BinnedDataset.from_parquet(folder)


def test_the_command_line_streams_folders(tmp_path, monkeypatch, capsys):
    whole = table().assign(day=pd.Timestamp("2024") + pd.to_timedelta(np.arange(1200) * 7 % 100, "D"))
    whole.loc[::11, "y"] = None
    folder, reports = str(write_parts(whole, tmp_path)), []
    for limit in 10**9, 100:
        monkeypatch.setattr(training_rows, "MOST_HELD_CELLS", limit)
        flags = "--target y --weight w --model boosting --set n_estimators=5 --holdout-by day --drop day --json"
        assert main(["fit", folder, *flags.split(), "-o", str(tmp_path / f"{limit}.model")]) == 0
        reports.append(json.loads(capsys.readouterr().out))
    held, streamed = (fasttree.load(report["saved"]) for report in reports)
    assert same_trees(held, streamed) and reports[0]["columns"] == reports[1]["columns"]
    known = whole.dropna(subset="y")
    early, late = (known[(known.day >= "2024-03-21") == is_late] for is_late in (False, True))
    columns = [*held.feature_names_in_]
    expected = learner("GradientBoosting", 3, n_estimators=5).fit(early[columns], early.y, early.w)
    assert reports[0]["score"]["accuracy"] == pytest.approx(expected.score(late[columns], late.y, late.w))
    assert reports[1]["score"]["on"] == f"the {len(late)} latest rows by day"
    assert main(["predict", reports[1]["saved"], folder, "--proba", "-o", str(tmp_path / "out.parquet")]) == 0
    found = pq.read_table(tmp_path / "out.parquet").drop_columns("prediction")
    assert np.array(found) == pytest.approx(outputs(held, pa.table(whole[columns])))
    assert main(["evaluate", reports[1]["saved"], folder]) == 0 and f"rows: {len(known)}" in capsys.readouterr().out
    assert main(["predict", reports[1]["saved"], folder, "-o", f"{folder}/out.parquet"]) == 1
    assert sorted(x.name for x in tmp_path.iterdir()) == ["100.model", f"{10**9}.model", "data", "out.parquet"]
