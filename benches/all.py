"""Runs every benchmark but the cluster's, and prints the tables of docs/performance.md."""

import subprocess
import sys
from pathlib import Path

from common import flags

BENCHMARKS = [
    "queries",
    "shapes",
    "accuracy",
    "ranges",
    "trust",
    "bars",
    "contract",
    "nmf",
    "loglinear",
    "lca",
    "squash",
    "squash_models",
    "flight",
]


def main() -> None:
    flags(__doc__).parse_args()
    for name in BENCHMARKS:
        print(f"## {name}\n", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *sys.argv[1:]], check=True)


if __name__ == "__main__":
    main()
