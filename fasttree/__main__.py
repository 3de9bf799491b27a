"""`python -m fasttree`."""

import argparse

parser = argparse.ArgumentParser(prog="fasttree")
demo = parser.add_subparsers(required=True).add_parser("demo", help="train on a generated table")
demo.add_argument("--rows", type=int, default=1_000_000)
demo.add_argument("--trees", type=int, default=20)
arguments = parser.parse_args()

from .demo import run  # noqa: E402

run(arguments.rows, arguments.trees)
