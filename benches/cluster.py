"""Fits and squashes flights, repeated in many Parquet files, locally and on a cluster on this machine."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from common import FLIGHT_DIMENSIONS, Synopsis, data_file, flags, parquet_table, print_table

DIMENSIONS = ", ".join(FLIGHT_DIMENSIONS)
# Each ends in figures that must not depend on where it ran.
WORK = {
    "Exact `GROUP BY` of the five dimensions": "SELECT count(*) AS cells, sum(n) AS facts "
    f"FROM (SELECT count(*) AS n FROM flights GROUP BY {DIMENSIONS})",
    "`nmf_fit`, M = 64": "SELECT max(weight) AS heaviest, sum(probability * probability) AS squares "
    f"FROM nmf_fit(flights, [{DIMENSIONS}], 64, measures => [delay])",
    "`squash`, order 3": "SELECT sum(weight) AS facts, sum(weight * delay * distance * hour) AS moment "
    "FROM squash(flights, 3, columns => [delay, distance, hour], points => 3000)",
    "`glm_fit`, Gaussian": "SELECT sum(estimate) AS total FROM glm_fit(flights, delay, [distance, hour])",
}


@contextmanager
def server(binary: Path, arguments: Sequence[str]) -> Iterator[str]:
    """Runs a scheduler or an executor, and gives the line with which it announces itself."""
    with subprocess.Popen([binary, *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr is not None
            yield process.stderr.readline()
        finally:
            process.terminate()


@contextmanager
def cluster(binary: Path, executors: int, cores: int) -> Iterator[str]:
    with ExitStack() as servers:
        announced = servers.enter_context(server(binary, ["scheduler", "--listen", "127.0.0.1:0"]))
        url = re.search(r"df://\S+", announced)
        if url is None:
            raise SystemExit(announced)
        for _ in range(executors):
            servers.enter_context(server(binary, ["executor", "--scheduler", url[0], "--cores", str(cores)]))
        yield url[0]


def main() -> None:
    parser = flags(__doc__)
    parser.add_argument("--copies", type=int, default=34, help="of flights, each a file of 3 million rows")
    parser.add_argument("--executors", type=int, default=2)
    parser.add_argument("--cores", type=int, default=1, help="of each executor")
    options = parser.parse_args()
    synopsis, flights = Synopsis(options, features="cluster"), data_file(options, "flights.parquet")

    rows = []
    with (
        tempfile.TemporaryDirectory() as folder,
        cluster(synopsis.binary, options.executors, options.cores) as url,
    ):
        for copy in range(options.copies):
            shutil.copyfile(flights, Path(folder, f"{copy}.parquet"))
        for name, sql in WORK.items():
            statements = [parquet_table("flights", Path(folder)), sql]
            local, remote = synopsis.run(statements), synopsis.run(statements, arguments=["--cluster", url])
            expected, found = local.results()[0][0], remote.results()[0][0]
            difference = max(abs(found[column] / value - 1) for column, value in expected.items())
            figures = [f"{run.seconds[1]:.1f}" for run in (local, remote)]
            figures += [f"{run.peak_mb:.0f}" for run in (local, remote)]
            rows.append([name, *figures, f"{difference:.0e}"])
    print_table(["Work", "Local, s", "Cluster, s", "Local, MB", "Client, MB", "Relative difference"], rows)


if __name__ == "__main__":
    main()
