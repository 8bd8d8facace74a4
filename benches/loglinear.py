"""Times loglinear_fit on flights, beside DataFusion's exact GROUP BY and R's loglin."""

import itertools
import statistics
import subprocess
import tempfile
from pathlib import Path

from common import FLIGHT_DIMENSIONS, Synopsis, data_file, flags, parquet_table, print_table, quoted

DIMENSIONS = ", ".join(FLIGHT_DIMENSIONS)
ALL_PAIRS = ", ".join(map("*".join, itertools.combinations(FLIGHT_DIMENSIONS, 2)))
DECOMPOSABLE = "origin*destination*hour, month*weekday*hour"
PEER_SWEEPS = 6
PEER = f"""
cells <- xtabs(n ~ ., read.csv(commandArgs(TRUE)[1]))
pairs <- combn(length(dim(cells)), 2, simplify = FALSE)
time <- system.time(fit <- suppressWarnings(loglin(cells, pairs, iter = {PEER_SWEEPS}, print = FALSE)))
cat(time[["elapsed"]], format(fit$lrt, digits = 12))
"""


def fit(synopsis: Synopsis, flights: Path, arguments: str) -> tuple[float, float, float]:
    """The median seconds, G², and the process's peak memory."""
    call = f"loglinear_fit(flights, [{DIMENSIONS}], {arguments}, name => 'c', replace => true)"
    fits = [f"SELECT count(*) FROM {call}"] * 3
    run = synopsis.run([parquet_table("flights", flights), *fits, "SELECT g2 FROM cubes()"])
    return statistics.median(run.seconds[1:-1]), run.results()[-1][0]["g2"], run.peak_mb


def fit_peer(synopsis: Synopsis, flights: Path) -> tuple[float, float]:
    """loglin's seconds from the dense table, and its G²."""
    with tempfile.TemporaryDirectory() as folder:
        cells = Path(folder, "cells.csv")
        query = f"SELECT {DIMENSIONS}, count(*) AS n FROM flights GROUP BY {DIMENSIONS}"
        synopsis.run([parquet_table("flights", flights), f"COPY ({query}) TO {quoted(cells)}"])
        output = subprocess.run(["Rscript", "-e", PEER, cells], check=True, capture_output=True, text=True)
    seconds, g2 = map(float, output.stdout.split())
    return seconds, g2


def main() -> None:
    parser = flags(__doc__)
    parser.add_argument("--no-peer", action="store_true", help="skip R")
    options = parser.parse_args()
    synopsis, flights = Synopsis(options), data_file(options, "flights.parquet")

    group_by = synopsis.group_by_seconds(flights)
    print(f"Exact GROUP BY: {group_by * 1e3:.0f} ms.\n")
    rows = []
    for name, arguments in [
        (DECOMPOSABLE, f"'{DECOMPOSABLE}'"),
        ("all pairs", f"'{ALL_PAIRS}'"),
        ("backward search", "search => 'backward'"),
        ("forward search", "search => 'forward'"),
    ]:
        seconds, g2, memory = fit(synopsis, flights, arguments)
        rows.append([name, f"{seconds:.2f}", f"{seconds / group_by:.1f}", f"{g2:,.0f}", f"{memory:.0f}"])
    print_table(["Model", "Seconds", "GROUP BYs", "G²", "Peak MB"], rows)
    if options.no_peer:
        return

    peer_seconds, target = fit_peer(synopsis, flights)
    print(f"R's loglin, all pairs, {PEER_SWEEPS} sweeps: G² {target:,.0f} in {peer_seconds:.1f} s.")
    for sweeps in range(1, 100):
        seconds, g2, _ = fit(synopsis, flights, f"'{ALL_PAIRS}', max_iterations => {sweeps}")
        if g2 <= target:
            break
    ratio = peer_seconds / seconds
    print(f"loglinear_fit, {sweeps} sweeps: G² {g2:,.0f} in {seconds:.2f} s, {ratio:.0f} times sooner.")


if __name__ == "__main__":
    main()
