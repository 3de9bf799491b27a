"""How the command line reads awkward files. Nothing here fits a model unless it must."""

import datetime
import decimal
import json
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fasttree
from fasttree.cli import text_file
from fasttree.cli.arguments import make_parser
from fasttree.cli.cells import CellParser
from fasttree.cli.main import main
from fasttree.cli.source import Source, compute


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("warnings.showwarning", None)


def read(text, *flags):
    with open("d.csv", "w", newline="") as file:
        file.write(text)
    arguments = make_parser().parse_args(["predict", "m", "d.csv", *flags])
    source = Source(arguments)
    found = CellParser(source, arguments).read(source.whole(source.names), dict.fromkeys(source.names))
    return {name: column.to_pylist() for name, column in found.items()}


def column(cells, *flags):
    return read("x;y\n" + "".join(f"{cell};1\n" for cell in cells), *flags)["x"]


@pytest.fixture
def call(capsysbinary):
    def run(*words):
        status, (out, error) = main([*map(str, words)]), capsysbinary.readouterr()
        assert status == 0, error
        return [json.loads(line, parse_constant=pytest.fail) for line in out.splitlines()]

    return run


def fit(call, path, *flags):
    return call("fit", path, "--target=y", "--model=boosting", "--set=n_estimators=30", "-om", "--json", *flags)[0]


@pytest.mark.parametrize("row", [0, 50, 1000, 4999])
@pytest.mark.parametrize("line", ['3,4.5,"6 inch pipe', '"3,4.5,pipe', '3,"4.5,pipe'])
@pytest.mark.parametrize("later", ["note", '"a, b"', '8"'])
def test_an_unclosed_quote_names_its_line(row, line, later):
    rows = [f"{i},{i * 1.5},{later if i == 4000 else 'note'}\n" for i in range(5000)]
    rows[row] = line + "\n"
    with pytest.raises(ValueError, match=f"quote on line {row + 3} "):
        read("Title\nx,y,note\n" + "".join(rows))


def test_proper_quotes_are_read():
    assert read('x,note\n1,"two\nlines"\n2,6" pipe\n3,"say ""hi"""\n')["note"] == ["two\nlines", '6" pipe', 'say "hi"']
    assert read('x,note\n1,"a\n2,b\n3,c"\n', "--multiline")["note"] == ["a\n2,b\n3,c"]
    assert read('x\n1\n""\n\n3\n')["x"] == [1, None, 3]


@pytest.mark.parametrize("row", [0, 30_000])
def test_rows_longer_than_a_block_are_read(row):
    cells = [f"note{i}" for i in range(90_000)]
    cells[row] = "z" * 5_000_000
    assert column(cells) == cells


@pytest.mark.parametrize(
    ("cells", "flags", "expected"),
    [
        (["00", "1.5", "2.5"], [], [0, 1.5, 2.5]),
        (["09", "10", "11"], [], [9, 10, 11]),
        (["007", "070", "7"], [], ["007", "070", "7"]),
        (["1", f"{2**60 + 1}", f"{2**60 + 2}"], [], ["1", f"{2**60 + 1}", f"{2**60 + 2}"]),
        (["1", "2", f"{2**60 + 1}"], [], [1, 2, 2**60 + 1]),
        (["1,234.5", "12", "1,000,000"], ["--thousands", ","], [1234.5, 12, 1e6]),
        (["1.234", "1.234,5"], ["--thousands", "."], [1234, 1234.5]),
        (["1\xa0234,5", "2 000"], ["--thousands", " "], [1234.5, 2000]),
        (["20240131", "NA"], ["--date-format", "%Y%m%d"], [datetime.datetime(2024, 1, 31), None]),
        (["1/2/2024", "13/2/2024 1:05 pm"], [], [datetime.datetime(2024, 2, 1), datetime.datetime(2024, 2, 13, 13, 5)]),
        (["2024-01-31 00:00:00.123456789"], [], [pd.Timestamp("2024-01-31 00:00:00.123456789")]),
    ],
    ids=str,
)
def test_cells_are_read_as_meant(cells, flags, expected):
    assert column(cells, *flags) == expected


@pytest.mark.parametrize(
    ("cells", "flags", "words"),
    [
        (["01/02/2024", "03/04/2024"], [], "'01/02/2024' in row 1.*--date-format"),
        (["13/02/2024", "14/02/2024", "02/15/2024"], [], "row 3 has '02/15/2024'"),
        (["13.02.2024", "30.02.2024"], [], "row 2 has '30.02.2024'"),
        (["1,234", "5,678"], [], "--thousands"),
        (["1,234", "5", "1,23"], ["--thousands", ","], "row 3 has '1,23'"),
    ],
    ids=str,
)
def test_what_could_mean_two_things_is_refused(cells, flags, words):
    with pytest.raises(ValueError, match=words):
        column(cells, *flags)


def test_a_model_remembers_how_its_file_was_spelled(call):
    days = pd.date_range("2024-01-01", periods=300)
    table = pd.DataFrame({"day": days, "price": np.arange(300) * 7 % 300 * 1000, "y": np.arange(300)})
    spelled = table.assign(day=days.strftime("%d/%m/%Y"), price=[f"{x:,}".replace(",", ".") for x in table.price])
    spelled.to_csv("d.csv", index=False)
    spelled[1:10].to_csv("new.csv", index=False)
    fit(call, "d.csv", "--thousands=.")
    expected = fasttree.load("m").predict(table.iloc[1:10, :2]).tolist()
    assert [line["prediction"] for line in call("predict", "m", "new.csv", "--json")] == expected


def test_parquet_types_and_a_stored_index(call):
    k = np.arange(400) % 4
    frame = pd.DataFrame(
        {"x": k, "odd": np.array([np.nan, np.inf, 1, 2])[k]}, pd.Index(np.arange(400)[::-1] * 2, name="id")
    )
    table = pa.Table.from_pandas(frame.set_index(np.arange(400) * 3 % 401, append=True))
    table = table.append_column("c", pa.array(np.array([*"abcd"])[k].tolist(), pa.string_view()))
    pq.write_table(table.append_column("y", pa.array([decimal.Decimal(int(i)) / 4 for i in k])), "d.parquet")
    report = fit(call, "d.parquet")
    assert [line["column"] for line in report["columns"]] == ["x", "odd", "c"] and report["task"] == "regression"
    lines = call("predict", "m", "d.parquet", "--json", "--keep=odd", "--keep=id", "--keep=c")
    assert [(x["odd"], x["id"], x["c"]) for x in lines[:3]] == [(None, 798, "a"), (None, 796, "b"), (1, 794, "c")]
    assert call("evaluate", "m", "d.parquet", "--json")[0]["r2"] > 0.99


def test_long_labels_and_an_empty_column_in_a_file(call):
    ids = 2**60 + np.arange(400) % 4
    X = pd.DataFrame({"id": ids, "note": np.nan})
    fasttree.GradientBoostingClassifier(5, categorical_features=["id"]).fit(X, ids).save("m")
    X.assign(note="late", y=ids).to_csv("d.csv", index=False)
    assert [line["prediction"] for line in call("predict", "m", "d.csv", "--json")] == ids.tolist()
    assert call("evaluate", "m", "d.csv", "--json", "--target=y")[0]["accuracy"] == 1


def test_patterns_are_matched_per_block_and_not_per_column(monkeypatch):
    calls, match = [], compute.match_substring_regex
    monkeypatch.setattr(text_file.compute, "match_substring_regex", lambda *x: calls.append(x) or match(*x))
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 1000))).add_prefix("x")
    assert read(table.to_csv(index=False)) == table.to_dict("list") and len(calls) < 20


def test_arrow_has_let_go_of_the_row_handler_when_the_reading_ends(monkeypatch):
    judge = text_file._judge_odd_row
    before = sys.getrefcount(judge)
    for _ in range(50):
        assert read("x,y\n1,2\n,,,\n3,4\n") == {"x": [1, 3], "y": [2, 4]}
        assert sys.getrefcount(judge) == before


@pytest.mark.filterwarnings("always::UserWarning")
def test_feather_files_rows_of_totals_and_the_spelling_of_parameters(capsys):
    table = pd.DataFrame({"floor_area": np.arange(30), "price": np.arange(30) // 15})
    table.to_feather("d.feather")
    settings = ["--set", "class_weight={0: 1, 1: 2}", "--set", "monotonic_cst={'floor_area': 1}"]
    assert main(["fit", "d.feather", "--target", "price", "--model", "cart", *settings, "-o", "m"]) == 0
    assert main(["show", "m"]) == 0
    out, error = capsys.readouterr()
    assert "monotonic_cst floor_area 1" in out and "class_weight 0 1, 1 2" in out and not error
    pd.concat([table, table.sum().to_frame().T]).to_csv("d.csv", index=False)
    assert main(["fit", "d.csv", "--target", "price", "--model", "cart", "-o", "m"]) == 0
    assert "the last row holds the sum of 'floor_area'" in capsys.readouterr().err
