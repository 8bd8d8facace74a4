"""Times nmf_fit on flights, beside DataFusion's exact GROUP BY, StepMix and pyttb's cp_apr."""

import statistics
import tempfile
from pathlib import Path
from time import perf_counter

import duckdb
import numpy as np
import pyttb
from common import FLIGHT_DIMENSIONS, Synopsis, data_file, flags, parquet_table, print_table, quoted, timed
from stepmix.stepmix import StepMix

DIMENSIONS = ", ".join(FLIGHT_DIMENSIONS)
PEER_COMPONENTS, PEER_ITERATIONS = 16, 10
STEPMIX_ROWS = 30_000
LIKELIHOOD = "SELECT log_likelihood / facts AS per_fact FROM cubes()"


def fit(synopsis: Synopsis, setup: list[str], table: str, options: str) -> tuple[float, float, float]:
    """The median seconds, the log-likelihood per fact, and the process's peak memory."""
    call = f"SELECT count(*) FROM nmf_fit({table}, [{DIMENSIONS}], {options}, name => 'c')"
    runs = [synopsis.run([*setup, call, LIKELIHOOD]) for _ in range(3)]
    seconds = statistics.median(run.seconds[-2] for run in runs)
    return seconds, runs[0].results()[-1][0]["per_fact"], max(run.peak_mb for run in runs)


def fit_peer(flights: Path) -> tuple[float, float]:
    """cp_apr's seconds from the cells, and its log-likelihood per fact."""
    cells = duckdb.execute(
        f"SELECT {DIMENSIONS}, count(*) AS n FROM {quoted(flights)} GROUP BY ALL"
    ).fetchnumpy()
    codes = np.column_stack([np.unique(cells[d], return_inverse=True)[1] for d in FLIGHT_DIMENSIONS])
    counts = cells["n"].astype(float)
    tensor = pyttb.sptensor(codes, counts[:, None], tuple(int(n) for n in codes.max(axis=0) + 1))
    np.random.seed(0)
    start = perf_counter()
    model, _, _ = pyttb.cp_apr(tensor, PEER_COMPONENTS, maxiters=PEER_ITERATIONS, printitn=0)
    seconds = perf_counter() - start

    expected, total = model.weights, model.weights
    for factor, members in zip(model.factor_matrices, codes.T, strict=True):
        expected, total = expected * factor[members], total * factor.sum(axis=0)
    return seconds, float(counts @ np.log(expected.sum(axis=1) / total.sum()) / counts.sum())


def race_stepmix(synopsis: Synopsis, flights: Path) -> None:
    """StepMix holds every member of every row in memory, so both get a sample of the rows."""
    sample = f"SELECT {DIMENSIONS} FROM {quoted(flights)} USING SAMPLE {STEPMIX_ROWS} (reservoir, 1)"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.parquet")
        duckdb.execute(f"COPY ({sample}) TO {quoted(path)}")
        rows = duckdb.execute(f"FROM {quoted(path)}").fetchnumpy()
        seconds, likelihood, _ = fit(synopsis, [parquet_table("t", path)], "t", f"M => {PEER_COMPONENTS}")
    codes = np.column_stack([np.unique(rows[d], return_inverse=True)[1] for d in FLIGHT_DIMENSIONS])
    model = StepMix(PEER_COMPONENTS, measurement="categorical", max_iter=100, random_state=0, progress_bar=0)
    peer_seconds = timed(lambda: model.fit(codes))
    print(
        f"On {STEPMIX_ROWS:,} rows at M = {PEER_COMPONENTS}, StepMix reaches {model.score(codes):.3f} in "
        f"{peer_seconds:.1f} s, and nmf_fit {likelihood:.3f} in {seconds:.2f} s."
    )


def main() -> None:
    parser = flags(__doc__)
    parser.add_argument("--no-peer", action="store_true", help="skip StepMix and pyttb, which take minutes")
    options = parser.parse_args()
    synopsis, flights = Synopsis(options), data_file(options, "flights.parquet")
    setup = [parquet_table("flights", flights)]

    group_by = synopsis.group_by_seconds(flights)
    print(f"Exact GROUP BY: {group_by * 1e3:.0f} ms.\n")
    rows = []
    for arguments in ["M => 16", "M => 64", "M => 64, measures => [delay]", "M => 256"]:
        seconds, likelihood, memory = fit(synopsis, setup, "flights", arguments)
        rows.append(
            [arguments, f"{seconds:.2f}", f"{seconds / group_by:.1f}", f"{likelihood:.3f}", f"{memory:.0f}"]
        )
    print_table(["Options", "Seconds", "GROUP BYs", "Log-likelihood per fact", "Peak MB"], rows)
    if options.no_peer:
        return

    race_stepmix(synopsis, flights)
    peer_seconds, target = fit_peer(flights)
    print(f"pyttb {pyttb.__version__} cp_apr, M = {PEER_COMPONENTS}: {target:.3f} in {peer_seconds:.1f} s.")
    setup.append(
        f"CREATE TABLE cells AS SELECT {DIMENSIONS}, count(*) AS n FROM flights GROUP BY {DIMENSIONS}"
    )
    for iterations in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256):
        arguments = f"M => {PEER_COMPONENTS}, weight => n, max_iterations => {iterations}"
        seconds, likelihood, _ = fit(synopsis, setup, "cells", arguments)
        if likelihood >= target:
            break
    ratio = peer_seconds / seconds
    print(f"nmf_fit, {arguments}: {likelihood:.3f} in {seconds:.3f} s, {ratio:.0f} times sooner.")


if __name__ == "__main__":
    main()
