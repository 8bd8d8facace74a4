"""What the benchmarks share: the binary, the data, and timing statements inside one process."""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
FLIGHT_DIMENSIONS = ["origin", "destination", "month", "weekday", "hour"]

Row = dict[str, Any]


def flags(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=ROOT / "data", help="the folder with flights.parquet")
    parser.add_argument("--binary", type=Path, help="the synopsis to time (default: build it)")
    return parser


def quoted(path: Path) -> str:
    """A path as a SQL string."""
    return "'" + str(path).replace("'", "''") + "'"


def data_file(options: argparse.Namespace, name: str) -> Path:
    path: Path = options.data / name
    if not path.exists():
        raise SystemExit(f"{path} is missing. docs/performance.md says where the data comes from.")
    return path.resolve()


def parquet_table(name: str, path: Path) -> str:
    return f"CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION {quoted(path)}"


@dataclass
class Run:
    """One process that ran some statements."""

    seconds: list[float]
    """For each statement, from parsing it to printing its last row."""
    output: str
    peak_mb: float

    def results(self) -> list[list[Row]]:
        """The rows of each statement that returns columns."""
        return [json.loads(line) for line in self.output.splitlines()]


class Synopsis:
    def __init__(self, options: argparse.Namespace, features: str = "") -> None:
        self.binary: Path = options.binary or build("--bin=synopsis", f"--features={features}")

    def run(
        self, statements: Sequence[str], output_format: str = "json", arguments: Sequence[str] = ()
    ) -> Run:
        with tempfile.TemporaryDirectory() as folder:
            script, output, errors = (Path(folder, name) for name in ("script.sql", "output", "errors"))
            script.write_text("".join(f"{statement};\n" for statement in statements))
            command = [str(self.binary), *arguments, "--timing", "--format", output_format, "-f", str(script)]
            with output.open("w") as stdout, errors.open("w") as stderr:
                process = subprocess.Popen(command, stdout=stdout, stderr=stderr)
                _, status, usage = os.wait4(process.pid, 0)
            if status != 0:
                raise SystemExit(errors.read_text()[-2000:])
            seconds = [float(ms) / 1e3 for ms in re.findall(r" in ([\d.]+) ms$", errors.read_text(), re.M)]
            return Run(seconds, output.read_text(), usage.ru_maxrss / 1024)

    def median(self, setup: Sequence[str], statement: str, repeats: int = 5) -> float:
        """The statement's median time in seconds."""
        return statistics.median(self.run([*setup, *[statement] * repeats]).seconds[len(setup) :])

    def group_by_seconds(self, flights: Path) -> float:
        """The yardstick for fits: DataFusion's exact GROUP BY of the five dimensions of flights."""
        dimensions = ", ".join(FLIGHT_DIMENSIONS)
        cells = f"SELECT {dimensions}, count(*) AS n FROM flights GROUP BY {dimensions}"
        return self.median([parquet_table("flights", flights)], f"SELECT count(*), sum(n) FROM ({cells})", 9)


def build(target: str, *arguments: str) -> Path:
    """Builds a target such as `--bin=synopsis`, and gives its executable."""
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", target, *arguments]
    messages = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    built = (message for message in map(json.loads, messages.splitlines()) if message.get("executable"))
    return next(Path(m["executable"]) for m in built if m["target"]["name"] == target.split("=")[1])


def timed(work: Callable[[], object]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Prints a Markdown table, ready for the docs."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
