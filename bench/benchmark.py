"""Time fasttree against the installed peers, and write a table and a chart.

python -m bench speed forest                       # the four shared workloads, or else generated tables
python -m bench speed forest physics --rows 200000
python -m bench speed leaves255 friedman flights   # other settings; --help lists them
python -m bench speed boosting words --libraries fasttree XGBoost
python -m bench speed boosting my.csv --target price
"""

from __future__ import annotations

import argparse
import json
import pickle
import sys
import tempfile
from pathlib import Path

from fasttree.kernels.jit import count_threads

from . import repeat, report, tables
from .libraries import BENCHMARKS, usual_trees


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("learner", nargs="?", default="forest", choices=BENCHMARKS)
    parser.add_argument("tables", nargs="*", default=tables.default_names(), help="workloads, or CSV or Parquet files")
    parser.add_argument("--rows", type=int, help="training rows (default: the workload's own)")
    parser.add_argument("--target", help="a file's target column (default: the last)")
    parser.add_argument("--trees", type=int, help="trees or rounds (default: 20 in a forest, 100 rounds)")
    parser.add_argument("--threads", type=int, default=count_threads(None))
    parser.add_argument("--repeats", type=int, default=1, help="turns per library, taken alternately; the best counts")
    parser.add_argument("--libraries", nargs="+", help="default: all that are installed")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    arguments = parser.parse_args()
    if unknown := set(arguments.libraries or ()) - set(BENCHMARKS[arguments.learner]):
        parser.error(f"{', '.join(unknown)} is not among {', '.join(BENCHMARKS[arguments.learner])}")
    return arguments


def run_on(name: str, libraries: list[str], arguments: argparse.Namespace) -> dict[str, dict[str, float]]:
    best: dict[str, dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "table.pickle"
        file.write_bytes(pickle.dumps(tuple(tables.load(name, arguments.rows, arguments.target))))
        trees = arguments.trees or usual_trees(arguments.learner, name)
        job = {"learner": arguments.learner, "file": str(file), "trees": trees, "threads": arguments.threads}
        for library in libraries * arguments.repeats:
            try:
                figures = repeat.run(job | {"library": library})
            except RuntimeError as error:
                if library == "fasttree":
                    raise
                print(f"{name}: {library} failed and is left out: {error}", file=sys.stderr)
                continue
            print(f"{name}: {library} fits in {figures['fit']:.3g} s", file=sys.stderr)
            best[library] = {key: min(x, best.get(library, figures)[key]) for key, x in figures.items()}
    return best


def main() -> None:
    arguments = parse_arguments()
    libraries = arguments.libraries or [
        name for name, library in BENCHMARKS[arguments.learner].items() if library.is_installed
    ]
    results = {Path(name).name: run_on(name, libraries, arguments) for name in arguments.tables}
    title = f"{arguments.learner}: {report.hardware(arguments.threads)}"
    text = f"{title}\n\n{report.as_table(results)}\n"
    stem = arguments.out / (f"{arguments.learner}-{arguments.rows}" if arguments.rows else arguments.learner)
    print(text)
    arguments.out.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".md").write_text(text, encoding="utf-8")
    stem.with_suffix(".json").write_text(json.dumps(results, indent=1))
    report.draw_chart(results, title, stem.with_suffix(".png"))
    print(f"Wrote {stem}.md, .json and .png")


if __name__ == "__main__":
    main()
