"""Folders that the real polars, DuckDB, pandas and deltalake wrote give the table that was written."""

import datetime
import decimal
import uuid

import deltalake
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import fasttree
from fasttree import BinnedDataset, GradientBoostingRegressor
from fasttree.cli.main import main
from fasttree.data.archive import draft_for
from fasttree.data.folder import Folder

ROWS = np.arange(240)
TABLE = pa.table(
    {
        "row": ROWS,
        "month": ROWS % 3 + 9,
        "store": np.array(["001", "02", "10", "7"])[ROWS % 4],
        "day": [datetime.date(2024, 1, 1 + k % 2) for k in ROWS],
        "city": [["São Paulo", "a/b=c", None][k % 5 % 3] for k in ROWS],
        "y": ROWS % 3 + 10.0 * (ROWS % 4) + 0.5,
    }
)


def by_duckdb(path, keys):
    duckdb.from_arrow(TABLE).write_parquet(str(path), partition_by=keys)


WRITERS = {
    "polars": lambda path, keys: pl.from_arrow(TABLE).write_parquet(path, partition_by=keys),
    "pandas": lambda path, keys: TABLE.to_pandas().to_parquet(path, partition_cols=keys),
    "duckdb": by_duckdb,
    "deltalake": lambda path, keys: deltalake.write_deltalake(path, TABLE, partition_by=keys),
}


def rows_of(source, **options):
    folder = Folder(source, **options)
    names = [name for name in folder.names if name not in folder.index]
    return pa.concat_tables(folder.batches(names)).sort_by("row").to_pylist()


def run(*arguments):
    assert main([*map(str, arguments)]) == 0


@pytest.mark.parametrize("keys", [["month", "store"], ["day", "city"]], ids="-".join)
@pytest.mark.parametrize("writer", WRITERS)
def test_a_folder_gives_the_table_that_was_written(writer, keys, tmp_path):
    WRITERS[writer](tmp_path / "t", keys)
    assert rows_of(tmp_path / "t") == TABLE.to_pylist()


def test_a_delta_table_leaves_out_its_deleted_rows(tmp_path):
    WRITERS["deltalake"](tmp_path := tmp_path / "lake" / "t", ["month"])
    deltalake.DeltaTable(tmp_path).delete("row >= 100")
    assert rows_of(tmp_path) == TABLE[:100].to_pylist()
    for part in tmp_path / "month=9", f"{tmp_path}/**/*.parquet", tmp_path.parent, f"{tmp_path}*":
        with pytest.raises(ValueError, match="Delta table"):
            Folder(part)


def test_globs_uris_datasets_and_filters(tmp_path):
    by_duckdb(tmp_path / "t", ["month"])
    late = TABLE.filter(pc.field("month") > 9)
    assert rows_of(f"{tmp_path}/t/month=1?/*.parquet") == rows_of(f"file://{tmp_path}/t/month=1*") == late.to_pylist()
    assert rows_of(tmp_path / "t", key_types={"month": "string"})[0]["month"] == "9"
    assert "month" not in rows_of(tmp_path / "t" / "month=9")[0]
    for source in tmp_path / "t", (tmp_path / "t").as_uri(), ds.dataset(tmp_path / "t", partitioning="hive"):
        for condition, kept in ([("month", ">", 9)], late), (pc.field("row") < 50, TABLE[:50]):
            data = BinnedDataset.from_parquet(source, target="y", columns=["store"], filter=condition)
            assert sorted(data.target) == sorted(kept["y"].to_pylist())
        with pytest.raises(ValueError, match="filter"):
            BinnedDataset.from_parquet(source, filter=[("year", "=", 1)])


def test_files_may_differ_as_they_do_in_practice(tmp_path):
    times, far = [datetime.datetime(2024, 1, 1)] * 2, datetime.datetime(9999, 12, 31)
    first = {"row": [0, 1], "price": [1, 2], "note": pa.nulls(2, pa.float64()), "at": [far] * 2, "unused": [1, 2]}
    pq.write_table(pa.table(first), tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    second = {"row": [2, 3], "price": [decimal.Decimal("1.1")] * 2, "note": ["x", "y"], "unused": ["a", "b"]}
    pq.write_table(
        pa.table(second | {"at": pa.array(times, "timestamp[ns]"), "y": [1.0, None]}), tmp_path / "b.parquet"
    )
    pd.DataFrame().to_parquet(tmp_path / "c.parquet")
    found = pa.concat_tables(Folder(tmp_path).batches(["price", "note", "at", "y"])).to_pydict()
    assert found == {
        "price": [1, 2, 1.1, 1.1],
        "note": [None, None, "x", "y"],
        "at": [far, far, *times],
        "y": [None, None, 1, None],
    }
    assert len(BinnedDataset.from_parquet(tmp_path, target="y", columns=["row"], drop_missing_target=True)) == 1
    with pytest.raises(ValueError, match=r"b.parquet: column 'unused' is string"):
        BinnedDataset.from_parquet(tmp_path)


def test_bins_replace_only_bins_and_only_when_they_are_whole(tmp_path):
    pq.write_table(TABLE, data := tmp_path / "t.parquet")
    first = BinnedDataset.from_parquet(data, path_to_bins=tmp_path / "bins", filter=[("row", "<", 9)])
    (draft := tmp_path / f".bins.{'0' * 12}.part").touch()
    BinnedDataset.from_parquet(data, path_to_bins=tmp_path / "bins")
    assert len(BinnedDataset.load(tmp_path / "bins")) == 240 and len(first._verified_bins().matrix) == 9
    with pytest.raises(FileExistsError, match="holds no saved bins"):
        BinnedDataset.from_parquet(data, path_to_bins=data)
    assert not draft.exists() and pq.read_table(data) == TABLE


def test_the_command_line_reads_partitions_filters_and_folders_of_text(tmp_path):
    by_duckdb(folder := tmp_path / "t", ["store"])
    duckdb.from_arrow(TABLE).write_csv(str(tmp_path / "csv"), partition_by=["store"])
    options = "--target", "y", "--drop", "row", "--holdout", "0", "--model", "cart", "-o", tmp_path / "m"
    for data in tmp_path / "csv", folder:
        run("fit", data, *options)
        assert fasttree.load(tmp_path / "m").score(TABLE.drop_columns(["row", "y"]), TABLE["y"]) == 1
    out = tmp_path / "p.feather"
    run("predict", tmp_path / "m", folder / "store=10", "--filter", "month<=9", "-o", out)
    assert pd.read_feather(out).prediction.tolist() == [20.5] * 20
    assert main(["predict", str(tmp_path / "m"), str(folder), "-o", str(tmp_path / "p.xlsx")]) != 0


@pytest.mark.parametrize("flag", [[], ["--categorical", "x"]])
@pytest.mark.parametrize(
    "labels",
    [
        [b"oslo", b"lima"],
        [datetime.time(9, 30), datetime.time(17)],
        [datetime.date(2024, 1, 1), datetime.date(2024, 5, 1)],
        [uuid.UUID(int=1), uuid.UUID(int=2**100)],
        [12345678901, 7],
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_the_command_line_and_python_read_a_column_alike(labels, flag, tmp_path):
    x = pa.array([label.bytes for label in labels] * 50, pa.uuid()) if type(labels[0]) is uuid.UUID else labels * 50
    pq.write_table(table := pa.table({"x": x, "y": [0.5, 10.5] * 50}), data := tmp_path / "t.parquet")
    spelled = [label.decode() if type(label) is bytes else label for label in labels]
    (text := tmp_path / "t.csv").write_text("x\n{}\n{}\n".format(*spelled))
    run("fit", data, "--target", "y", "--model", "cart", *flag, "-o", tmp_path / "m")
    assert fasttree.load(tmp_path / "m").predict(table.select(["x"])[:2]).tolist() == [0.5, 10.5]
    GradientBoostingRegressor(1, learning_rate=1, reg_lambda=0).fit(table.select(["x"]), table["y"]).save(
        tmp_path / "p"
    )
    for model, source in (("m", data), ("m", text), ("p", data), ("p", text)):
        run("predict", tmp_path / model, source, "-o", tmp_path / "out.csv")
        assert pd.read_csv(tmp_path / "out.csv").prediction[:2].tolist() == pytest.approx([0.5, 10.5])


def sales(form="%Y-%m-%d"):
    days, prices = pd.date_range("2024-01-03", periods=60, freq="5D"), np.arange(60) * 47.25
    return pd.DataFrame({"day": days.strftime(form), "city": ["Malmö", "Orléans"] * 30, "price": prices, "y": prices})


SAVED = {
    "utf-16": lambda: sales().to_csv(index=False, sep="\t").encode("utf-16"),
    "cp1252": lambda: sales().to_csv(index=False).encode("cp1252"),
    "sas": lambda: sales("%d%b%Y").to_csv(index=False).encode(),
    "excel": lambda: sales("%d-%b-%y").to_csv(index=False).encode(),
    "long": lambda: sales("%A, %B %d, %Y").to_csv(index=False).encode(),
    "oracle": lambda: sales("%d-%b-%y %I.%M.%S.%f %p").to_csv(index=False).encode(),
    "spaced": lambda: sales("%d. %m. %Y").to_csv(index=False).encode(),
    "short": lambda: sales("%m/%d/%y").to_csv(index=False).encode(),
    "thousands": lambda: sales().to_csv(index=False, float_format="{:,.2f}".format).encode(),
    "titles": lambda: b"Sales report,,,\nExported:,2024-05-01,,\n,,,\n" + sales().to_csv(index=False).encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_files_model(way, tmp_path):
    texts = []
    for content in sales().to_csv(index=False).encode(), SAVED[way]():
        (tmp_path / "a.csv").write_bytes(content)
        run("fit", tmp_path / "a.csv", "--target", "y", "--model", "cart", "-o", tmp_path / "m")
        model = fasttree.load(tmp_path / "m")
        texts.append((fasttree.export_text(model), model.categories_, model._model.schema.kinds))
    assert texts[0] == texts[1] and "2024-" in texts[0][0]


@pytest.mark.parametrize("form", ["%Y年%m月%d日", "%d-%b", "%d-Okt-%y", "%Y-%m"])
def test_dates_that_cannot_be_read_are_not_silently_categories(form, tmp_path, capsys):
    sales(form).to_csv(tmp_path / "a.csv", index=False)
    run("fit", tmp_path / "a.csv", "--target", "y", "--model", "cart", "-o", tmp_path / "m")
    assert "'day' looks like dates" in capsys.readouterr().err


def test_drafts_of_a_long_name_are_removed_and_those_of_another_stay(tmp_path):
    own, other = (tmp_path / ("checkpoint" * 6 + end) for end in "ab")
    for draft in (drafts := [draft_for(own), draft_for(other)]):
        draft.touch()
    GradientBoostingRegressor(2, checkpoint=own).fit(ROWS[:, None], ROWS)
    assert [draft.exists() for draft in drafts] == [False, True]


def test_keys_may_be_small_floats_and_a_declared_type_always_holds(tmp_path):
    table = pa.table({"row": range(4), "k": [1e-5, 0.001, 2.0, 0.1]})
    duckdb.from_arrow(table).write_parquet(str(tmp_path / "a"), partition_by=["k"])
    WRITERS["polars"](tmp_path / "b", ["month"])
    assert rows_of(tmp_path / "a") == table.to_pylist()
    assert rows_of(tmp_path / "b", key_types={"month": "string"})[0]["month"] == "9"


def test_uuids_match_as_polars_and_as_arrow_read_them(tmp_path):
    table = pa.table({"k": pa.array([uuid.UUID(int=k % 2).bytes for k in range(240)], pa.uuid())})
    pq.write_table(table, tmp_path / "t.parquet")
    forms = table, pl.read_parquet(tmp_path / "t.parquet")
    for fitted, later in forms, forms[::-1]:
        assert fasttree.DecisionTreeRegressor().fit(fitted, ROWS % 2).score(later, ROWS % 2) == 1
