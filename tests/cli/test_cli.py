import gzip
import io
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import environment, run_python
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file
from tables import mixed, sparse_counts

import fasttree
from fasttree.cli.arguments import make_parser
from fasttree.cli.fit import run as run_fit
from fasttree.cli.main import main

pytestmark = pytest.mark.slow

QUICK = ["--target", "late", "--model", "boosting", "--set", "n_estimators=8"]


def call(*arguments, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "fasttree", *map(str, arguments)],
        env=environment(),
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == status and (status == 0 or len(done.stderr.splitlines()) == 1), done.stderr
    return done.stderr if status else done.stdout


@pytest.fixture(scope="module")
def table():
    X, y, _ = mixed()
    codes, days = np.resize(["007", "7", "070"], len(y)), pd.date_range("2024-01-01", periods=len(y))
    return X.assign(code=codes, day=days, flag=X.c > 0, late=np.where(y + (codes == "007") > 0, "=yes()", "否"))


@pytest.fixture(scope="module")
def folder(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    table.to_csv(folder / "clean.csv", index=False)
    (folder / "report.json").write_text(
        call("fit", folder / "clean.csv", *QUICK, "-o", folder / "model", "--cv", 3, "--json")
    )
    return folder


def test_fit_says_what_it_read_and_gives_the_librarys_model(folder, table):
    report, X = json.loads((folder / "report.json").read_text()), table.drop(columns="late")
    kinds = ["number", "category", "number", "category", "number", "category", "date", "category"]
    assert [(x["kind"], x["missing"]) for x in report["columns"]] == list(zip(kinds, X.isna().sum(), strict=True))
    assert (report["rows"], report["task"]) == (300, "classification") and 0.7 < report["score"]["auc"] < 0.97
    expected = fasttree.GradientBoostingClassifier(8).fit(X, table.late)
    assert np.array_equal(fasttree.load(folder / "model").predict_proba(X), expected.predict_proba(X))


def test_predict_matches_columns_by_name_and_keeps_text_text(folder, table, tmp_path):
    rows = table[table.code == "007"].iloc[:, ::-1]
    rows.rename(columns=str.upper).to_csv(tmp_path / "new.tsv.gz", sep="\t", index=False)
    found = pd.read_csv(
        io.StringIO(call("predict", folder / "model", tmp_path / "new.tsv.gz", "--proba", "--keep", "code")), dtype=str
    )
    model, X = fasttree.load(folder / "model"), rows.drop(columns="late")
    assert list(found) == ["code", "prediction", "proba_=yes()", "proba_否"] and set(found.code) == {"007"}
    assert found.prediction.tolist() == [label.replace("=", "'=") for label in model.predict(X)]
    assert found.iloc[:, 2:].astype(float).to_numpy() == pytest.approx(model.predict_proba(X))
    rows.to_parquet(tmp_path / "new.parquet")
    call("predict", folder / "model", tmp_path / "new.parquet", "-o", tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet").prediction.tolist() == model.predict(X).tolist()


def test_evaluate_agrees_with_scikit_learn(folder, table):
    report, model = (
        json.loads(call("evaluate", folder / "model", folder / "clean.csv", "--json")),
        fasttree.load(folder / "model"),
    )
    labels, probabilities = model.predict(table.iloc[:, :-1]), model.predict_proba(table.iloc[:, :-1])[:, 1]
    assert report["confusion_matrix"] == metrics.confusion_matrix(table.late, labels).tolist()
    assert [x["f1"] for x in report["classes"]] == pytest.approx(metrics.f1_score(table.late, labels, average=None))
    assert report["auc"] == pytest.approx(metrics.roc_auc_score(table.late, probabilities))
    assert report["log_loss"] == pytest.approx(metrics.log_loss(table.late, probabilities))


def test_show_and_export(folder, tmp_path):
    model = fasttree.load(folder / "model")
    assert "trees: 8" in call("show", folder / "model")
    assert call("show", folder / "model", "--format", "rules", "--tree", 2) == str(fasttree.export_rules(model, tree=2))
    call("show", folder / "model", "--tree", 0, "--max-depth", 2, "-o", tmp_path / "tree.png")
    call("export", folder / "model", "-o", tmp_path / "model.onnx")
    assert (tmp_path / "tree.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "model.onnx").read_bytes() == fasttree.to_onnx(model).SerializeToString()


def fit_here(content, name, tmp_path, *flags):
    (tmp_path / name).write_bytes(content)
    run_fit(
        make_parser().parse_args(
            ["fit", str(tmp_path / name), *QUICK, "--holdout=0", "-o", str(tmp_path / "model"), *flags]
        )
    )
    return fasttree.load(tmp_path / "model")


def csv(table, **options):
    return table.to_csv(**{"index": False} | options)


VARIANTS = {
    "semicolons and decimal commas": lambda x: csv(x, sep=";", decimal=","),
    "quoted decimal commas": lambda x: csv(x, decimal=","),
    "byte-order mark and CRLF": lambda x: "\ufeff" + csv(x, lineterminator="\r\n"),
    "blank rows": lambda x: "\n" + csv(x).replace("\n", "\n\n,,,,,,,,\n  \n", 5),
    "title": lambda x: "Orders, 2024\n\n" + csv(x),
    "padded title": lambda x: "Orders;;;;;;;;\n;;;;;;;;\n" + csv(x, sep=";"),
    "Excel's hint": lambda x: "sep=|\n" + csv(x, sep="|"),
    "NA": lambda x: csv(x, na_rep="NA"),
    "question marks and spaces": lambda x: csv(x, na_rep="?").replace(",", " , "),
    "a stored index read back": lambda x: "Unnamed: 0" + csv(x, index=True),
    **{
        form: lambda x, form=form: csv(x, date_format=form)
        for form in ("%Y/%m/%d", "%d %b %Y", "%d.%m.%Y", "%m/%d/%Y %I:%M %p", "%B %d, %Y", "%d-%b-%Y %H:%M:%S.%f")
    },
    "letter case": lambda x: csv(x.rename(columns={"late": "Late"})).replace("True", "TRUE"),
    "index and trailing separator": lambda x: csv(x, index=True).replace("\n", ",\n"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_files_as_people_save_them_give_the_clean_files_model(variant, folder, table, tmp_path):
    found, X = fit_here(gzip.compress(VARIANTS[variant](table).encode()), "table.csv.gz", tmp_path), table.iloc[:, :-1]
    assert np.array_equal(found.predict_proba(X), fasttree.load(folder / "model").predict_proba(X))


@pytest.mark.parametrize(
    ("write", "words", "flags"),
    [
        (lambda x: csv(x).replace("否", "北京很好").encode("gb18030"), "--encoding", ["--encoding", "gb18030"]),
        (
            lambda x: csv(x, na_rep="unknown").encode(),
            "column 'a' holds numbers, but row .* --na 'unknown'",
            ["--na", "unknown"],
        ),
        (lambda x: csv(x, sep=";", float_format="%.3f", decimal=",").encode().replace(b"0,", b"9,"), "--decimal", None),
        (lambda x: ("a,b,c,d,e,f\n" + csv(x)).encode(), "--skip-rows", ["--skip-rows", "1"]),
        (lambda x: csv(x, sep=":").encode(), "--sep", ["--sep", ":"]),
        (lambda x: csv(x, date_format="%d/%m/%y").encode(), "--date-format", ["--date-format", "%d/%m/%y"]),
        (lambda x: csv(x).encode() + b"1,2\n", "Expected 9 columns", None),
        (lambda x: csv(x[:0]).encode(), "no rows", None),
        (lambda x: b"", "no header", None),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(write, words, flags, folder, table, tmp_path):
    with pytest.raises(ValueError, match=words):
        fit_here(write(table), "table.csv", tmp_path)
    if flags:
        found, X = fit_here(write(table), "table.csv", tmp_path, *flags), table.iloc[:, :-1]
        assert np.array_equal(found.predict_proba(X), fasttree.load(folder / "model").predict_proba(X))


def test_look_alike_categories_are_named(table, tmp_path):
    with pytest.warns(UserWarning, match="'colour' has both 'Red' and 'red'"):
        fit_here(csv(table).replace("red", "Red", 1).encode(), "table.csv", tmp_path)


def test_errors_are_one_line_and_leave_no_output(folder, table, tmp_path):
    (tmp_path / "bad.csv").write_text(
        csv(table) + csv(table, header=False) * 200 + csv(table.assign(c="oops"), header=False)
    )
    assert "row 60301 has 'oops'" in call(
        "predict", folder / "model", tmp_path / "bad.csv", "-o", tmp_path / "out.csv", status=1
    )
    assert "No such file" in call("evaluate", folder / "model", tmp_path / "absent.csv", status=1)
    assert "not a fasttree model" in call("show", folder / "clean.csv", status=1)
    assert "Invalid parameter 'dept'" in call(
        "fit", folder / "clean.csv", *QUICK, "--set", "dept=1", "-o", tmp_path / "m", status=1
    )
    assert "replace an input" in call("fit", tmp_path / "bad.csv", *QUICK, "-o", tmp_path / "bad.csv", status=1)
    assert "--target" in call("fit", folder / "clean.csv", "-o", tmp_path / "m", status=2)
    assert os.listdir(tmp_path) == ["bad.csv"]


def test_help_has_examples_and_loads_no_library():
    code = "import sys, atexit; atexit.register(lambda: print('numpy' in sys.modules))"
    text = run_python(f"{code}; from fasttree.cli.main import main; main()", "fit", "--help")
    assert "examples:\n  fasttree fit" in text and text.endswith("False\n")


def test_demo_and_warmup():
    assert float(call("demo", "--rows", 20_000, "--trees", 10).split()[-1]) > 0.7
    assert "classic: ready" in call("warmup", "classic")


def test_weights_and_offsets_reach_the_fit_the_prediction_and_the_score(tmp_path):
    X, y, weights = mixed(200, 0)
    table = X.assign(claims=np.exp(y / 3).round(), w=weights, exposure=np.log(weights[::-1]))
    table.to_csv(data := tmp_path / "data.csv", index=False)
    flags = "--target claims --model boosting --weight w --offset exposure --set loss=poisson"
    call("fit", data, *flags.split(), "-o", model := tmp_path / "model")
    truth = fasttree.GradientBoostingRegressor(loss="poisson").fit(X, table.claims, weights, base_margin=table.exposure)
    expected = truth.predict(X, base_margin=table.exposure)
    assert pd.read_csv(io.StringIO(call("predict", model, data))).prediction.to_numpy() == pytest.approx(expected)
    r2 = metrics.r2_score(table.claims, expected, sample_weight=weights)
    assert json.loads(call("evaluate", model, data, "--json"))["r2"] == pytest.approx(r2)
    table.drop(columns="exposure").to_csv(data, index=False)
    assert "no column 'exposure', which --offset names" in call("predict", model, data, status=1)


def test_groups_are_queries_for_boosting_and_folds_for_auto(tmp_path):
    X, y, _ = mixed(300, 4)
    X.assign(relevance=y, query=[f"q{k // 10}" for k in range(300)]).to_csv(data := tmp_path / "data.csv", index=False)
    flags = ["--target", "relevance", "--group", "query", "--json", "-o", model := tmp_path / "model"]
    assert json.loads(call("fit", data, *flags, "--model", "boosting"))["score"]["ndcg@10"] > 0.8
    expected = fasttree.load(model).score(X, y, qid=np.arange(300) // 10)
    assert json.loads(call("evaluate", model, data, "--json"))["ndcg@10"] == pytest.approx(expected)
    report = json.loads(call("fit", data, *flags, "--model", "auto"))
    assert report["chosen"] == fasttree.load(model).best_params_ and report["score"]["accuracy"] > 0.4


def test_svmlight_files(tmp_path, capsys):
    X, y = sparse_counts(has_missing=False)
    dump_svmlight_file(X, 2 * y - 1, data := str(tmp_path / "words.svm"))
    (tmp_path / "short.svm").write_text("1 0:2.5\n-1 1:1 5000:3\n")
    (tmp_path / "bad.svm").write_text("a,b\n1,2\n")
    assert (
        main(["fit", data, "--model", "boosting", "--set", "n_estimators=5", "-o", model := str(tmp_path / "m")]) == 0
    )
    expected = fasttree.GradientBoostingClassifier(5).fit(X, 2 * y - 1)
    capsys.readouterr()
    assert main(["evaluate", model, data, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == pytest.approx(expected.score(X, 2 * y - 1))
    assert main(["predict", model, str(tmp_path / "short.svm"), "-o", str(tmp_path / "out.csv")]) == 0
    rows = np.zeros((2, X.shape[1]))
    rows[0, 0], rows[1, 1] = 2.5, 1
    assert np.array_equal(np.loadtxt(tmp_path / "out.csv", skiprows=1), expected.predict(rows))
    assert main(["predict", model, str(tmp_path / "bad.svm")]) == 1 and "no SVMlight file" in capsys.readouterr().err
    assert main(["fit", data, "--drop", "3", "-o", model]) == 1 and "--drop names a column" in capsys.readouterr().err
