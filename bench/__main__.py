"""`python -m bench speed | everyday | serving | accuracy | release | studies`. Each has its own `--help`."""

import importlib
import sys

COMMANDS = {"speed": "benchmark"} | {name: name for name in ("everyday", "serving", "accuracy", "release", "studies")}

if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
    raise SystemExit(f"usage: python -m bench {{{','.join(COMMANDS)}}} ...")
importlib.import_module(f".{COMMANDS[sys.argv.pop(1)]}", __package__).main()
