"""Measurements other than the speed benchmark. Each prints a table.

python -m bench studies startup records
python -m bench studies            # all of them
FASTTREE_BENCH_TINY=1 python -m bench studies   # at a tiny size, only to see that they run
"""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from pathlib import Path
from unittest import mock

from fasttree.kernels.jit import count_threads

from . import clusters, comparisons, many_cores, objectives, on_dask, ported, raw, report

STUDIES = {
    "startup": comparisons.startup,
    "classes": comparisons.classes,
    "records": comparisons.records,
    "cores-check": many_cores.check,
    "cores": many_cores.project,
    "ported": ported.on_the_suite,
    "settings": ported.settings_on_the_suite,
    "tuning": ported.tuning,
    "imported": ported.imported_speed,
    "ranks": clusters.ranks,
    "folder": clusters.folder_by_command,
    "dask": on_dask.against_peers,
    "tls": on_dask.encryption,
    "lost-worker": on_dask.lost_worker,
    "unseen": objectives.unseen_tables,
    "raw": raw.raw_tables,
    "raw-row": raw.raw_row,
    "intervals": objectives.intervals,
    "losses": objectives.other_losses,
    "survival": objectives.survival,
    "survival-memory": objectives.survival_memory,
    "isolation": objectives.isolation,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=", ".join(STUDIES))
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    arguments = parser.parse_args()
    if unknown := set(arguments.studies) - set(STUDIES):
        parser.error(f"there is no study {unknown.pop()!r}")
    warnings.simplefilter("ignore")
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.studies:
        rows = []
        with mock.patch.dict(os.environ):  # Dask holds the process to one thread.
            for row in STUDIES[name]():
                rows.append([f"{x:.4g}" if isinstance(x, float) else str(x) for x in row])
                print(*rows[-1], sep="; ", file=sys.stderr)  # Some studies take many minutes.
        text = f"{name}: {report.hardware(count_threads(None))}\n\n{report.markdown(rows[0], rows[1:])}\n"
        (arguments.out / f"{name}.md").write_text(text, encoding="utf-8")
        print(text, flush=True)


if __name__ == "__main__":
    main()
