"""The commands and their flags."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import __version__

MODELS = {
    "forest": "RandomForest",
    "extra-trees": "ExtraTrees",
    "boosting": "GradientBoosting",
    "auto": "AutoBoost",
    "cart": "DecisionTree",
    "c45": "C45",
    "id3": "ID3",
    "isolation": "IsolationForest",
}
WARMUP_GROUPS = (
    "forest",
    "extra-trees",
    "boosting",
    "cart",
    "classic",
    "sparse",
    "options",
    "tools",
    "survival",
    "isolation",
)
EXAMPLES = {
    "fit": [
        "fit sales.csv --target churned -o churn.model",
        "fit sales.csv --target price --model boosting --set max_depth=8 --drop id --cv 5 -o price.model",
    ],
    "predict": ["predict churn.model new.csv --proba --keep id -o scores.csv"],
    "evaluate": ["evaluate churn.model test.csv --json"],
    "show": ["show churn.model", "show tree.model --format rules", "show churn.model --tree 0 -o tree.png"],
    "export": ["export churn.model -o churn.onnx", "export churn.model -o lightgbm.txt"],
    "import": ["import xgboost.json -o churn.model", "import lightgbm.txt -o churn.model"],
    "warmup": ["warmup forest boosting"],
    "demo": ["demo --rows 5000000"],
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fasttree: error: {message} (see {self.prog} --help)\n")


def _epilog(lines: list[str]) -> dict[str, Any]:
    text = "examples:\n" + "\n".join(f"  fasttree {line}" for line in lines)
    return {"epilog": text, "formatter_class": argparse.RawDescriptionHelpFormatter}


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 0")
    return int(text)


def _add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        help="a CSV, TSV, Parquet, Arrow or SVMlight file; or a folder, a URI or a quoted glob of any but the last",
    )
    parser.add_argument("--filter", action="append", default=[], metavar="TEST", help="such as 'month<=6'; repeatable")
    parser.add_argument(
        "--key-type", action="append", default=[], metavar="KEY=TYPE", help="a folder key's type, as in store=string"
    )
    group = parser.add_argument_group("reading text files")
    group.add_argument("--encoding", help="such as cp1251 or gb18030 (default: UTF-8, UTF-16 or Windows-1252)")
    group.add_argument("--sep", help="the separator, or 'tab' (default: the one that fits the first rows)")
    group.add_argument("--skip-rows", type=_count, metavar="N", help="lines above the header")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,")
    marks = [",", ".", " ", "'", "_"]
    group.add_argument("--thousands", choices=marks, metavar="MARK", help="the thousands mark: , . ' _ or a space")
    group.add_argument(
        "--date-format", action="append", default=[], metavar="FORMAT", help="such as %%d/%%m/%%Y; may be repeated"
    )
    group.add_argument("--multiline", action="store_true", help="accept quoted cells whose lines look like rows")
    group.add_argument(
        "--na", action="append", default=[], metavar="TEXT", help="a further spelling of a missing value"
    )
    group.add_argument("--no-default-na", action="store_true", help="read NA, N/A, NaN, null and ? as plain text")


def _add_columns(parser: argparse.ArgumentParser, flag: str, purpose: str) -> None:
    parser.add_argument(flag, action="append", default=[], metavar="COLUMN", help=f"{purpose}; may be repeated")


def _add_fit(parser: argparse.ArgumentParser) -> None:
    _add_data(parser)
    parser.add_argument("--target", metavar="COLUMN", help="the column to predict; an SVMlight file has its own")
    parser.add_argument("--model", choices=MODELS, default="forest", help="the learner (default: forest)")
    parser.add_argument("-o", "--output", required=True, metavar="MODEL", help="the model file to write")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="any parameter of the learner")
    _add_columns(parser, "--drop", "a column to leave out")
    _add_columns(parser, "--categorical", "a column to read as categories")
    parser.add_argument("--task", choices=["classification", "regression", "ranking"], help="default: inferred")
    parser.add_argument("--weight", metavar="COLUMN", help="the rows' weights")
    parser.add_argument(
        "--offset", metavar="COLUMN", help="boosting's first raw scores, such as the log of an exposure"
    )
    parser.add_argument("--group", metavar="COLUMN", help="rows that are held out together; for boosting, the queries")
    parser.add_argument("--event", metavar="COLUMN", help="for survival: 1 where the target is an event's time, else 0")
    scoring = parser.add_mutually_exclusive_group()
    scoring.add_argument("--holdout", type=float, default=0.2, metavar="SHARE", help="rows to score on (0.2; 0: none)")
    scoring.add_argument("--cv", type=_count, metavar="FOLDS", help="score by cross-validation instead")
    parser.add_argument("--holdout-by", metavar="COLUMN", help="hold out the latest rows by this date or number")


def make_parser() -> argparse.ArgumentParser:
    about = "Decision trees, random forests and gradient boosting."
    parser = _Parser(prog="fasttree", description=about, **_epilog([lines[0] for lines in EXAMPLES.values()]))
    parser.add_argument("--version", action="version", version=f"fasttree {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, has_model: bool = True, has_json: bool = True) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=purpose, description=purpose, **_epilog(EXAMPLES[name]))
        if has_model:
            own.add_argument("model", metavar="MODEL", help="a model file")
        if has_json:
            own.add_argument("--json", action="store_true", help="print JSON, for scripts")
        return own

    _add_fit(command("fit", "score a learner on held-out rows, then fit it on all rows and save it", has_model=False))

    _add_data(predict := command("predict", "write a prediction for each row"))
    predict.add_argument("-o", "--output", metavar="OUT", help=".csv, .tsv, .gz, .jsonl, .parquet or .feather")
    predict.add_argument("--proba", action="store_true", help="add each class's probability")
    predict.add_argument("--interval", type=float, metavar="COVERAGE", help="add bounds, such as for 0.9 of the rows")
    predict.add_argument("--offset", metavar="COLUMN", help="default: that of the fit")
    _add_columns(predict, "--keep", "a column to copy to the output")

    _add_data(evaluate := command("evaluate", "measure a model on rows whose target is known"))
    for flag in "--target", "--weight", "--offset", "--group", "--event":
        evaluate.add_argument(flag, metavar="COLUMN", help="default: that of the fit")

    show = command("show", "describe a model, or write out one of its trees")
    show.add_argument("--format", choices=["summary", "text", "rules", "dot", "picture"], help="default: summary")
    show.add_argument("--tree", type=_count, metavar="N", help="which tree of an ensemble, from 0")
    show.add_argument("--max-depth", type=_count, metavar="N", help="levels to show")
    show.add_argument("--details", action="store_true", help="add each node's impurity, gain and class counts")
    show.add_argument("-o", "--output", metavar="OUT", help="a file to write; .png, .svg and .pdf give a picture")

    export = command("export", "convert a model for ONNX, LightGBM, XGBoost or Treelite, or to C source")
    export.add_argument("-o", "--output", required=True, metavar="OUT", help=".onnx, .txt, .json, .treelite or .zip")
    export.add_argument(
        "--format", choices=["onnx", "lightgbm", "xgboost", "treelite", "c"], help="default: by the name of OUT"
    )
    export.add_argument("--opset", type=_count, metavar="N", help="ONNX's operator set, from 15 (default: 21)")
    export.add_argument("--named-inputs", action="store_true", help="give ONNX an input for each column")
    export.add_argument(
        "--gaps", choices=["exact", "nan"], default="exact", help="nan: fractional missing values predict NaN"
    )

    convert = command("import", "convert a model file of XGBoost or LightGBM", has_model=False)
    convert.add_argument("source", metavar="FILE", help="XGBoost's JSON or UBJSON, or LightGBM's text")
    convert.add_argument("-o", "--output", required=True, metavar="MODEL", help="the model file to write")

    warmup = command("warmup", "compile the kernels now, for an image or a cluster", False, False)
    warmup.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(WARMUP_GROUPS)} (default: all)")

    demo = command("demo", "train on a generated table, and show the score and the timings", False, False)
    demo.add_argument("--rows", type=_count, default=1_000_000)
    demo.add_argument("--trees", type=_count, default=20)
    return parser


def is_svmlight(path: str) -> bool:
    return path.lower().removesuffix(".gz").removesuffix(".bz2").endswith((".svm", ".svmlight", ".libsvm"))


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    arguments = make_parser().parse_args(argv)
    if (
        arguments.command == "fit"
        and arguments.target is None
        and not (is_svmlight(arguments.data) or arguments.model == "isolation")
    ):
        _Parser(prog="fasttree fit").error("the following arguments are required: --target")
    return arguments
