"""Scores cube_fit on the accuracy workload, beside a uniform sample whose Parquet file is as large."""

import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb
import workload
from common import FLIGHT_DIMENSIONS, Row, Synopsis, data_file, flags, parquet_table, print_table, quoted

CENSUS_DIMENSIONS = [
    *["age_band", "class_of_worker", "education", "marital_status", "industry", "occupation"],
    *["race", "sex", "citizenship", "high_income"],
]
# An answer this close is one that `synopsis.max_error = 0.05` can be sure of.
CLOSE = 0.015


@dataclass
class Case:
    file: str
    dimensions: Sequence[str]
    kib: int
    measures: Sequence[str] = ()

    def aggregates(self, scale: float = 1) -> str:
        counts = [
            f"count({measure}) AS n_{measure}, avg({measure}) AS {measure}" for measure in self.measures
        ]
        return ", ".join([f"count(*) * {scale} AS n", *counts])


CASES = [
    Case("flights.parquet", FLIGHT_DIMENSIONS, 100),
    Case("census.parquet", CENSUS_DIMENSIONS, 32),
    Case("flights.parquet", FLIGHT_DIMENSIONS, 200, ["delay", "distance"]),
    Case("census.parquet", CENSUS_DIMENSIONS, 100, ["wage_per_hour", "dividends"]),
]


def errors(case: Case, query: workload.Query, answer: list[Row], exact: list[Row]) -> list[float]:
    """Σ |estimate - exact| / Σ |exact| for the count, and for each average, weighted by the exact counts."""
    estimated, observed = (
        {tuple(row[g] for g in query.groups): row for row in rows} for rows in (answer, exact)
    )

    def value(rows: dict[tuple[object, ...], Row], group: tuple[object, ...], column: str) -> float:
        return float(rows.get(group, {}).get(column) or 0)

    def error(column: str) -> float:
        missed = size = 0.0
        for group in estimated.keys() | observed.keys():
            weight = 1 if column == "n" else value(observed, group, f"n_{column}")
            missed += weight * abs(value(estimated, group, column) - value(observed, group, column))
            size += weight * abs(value(observed, group, column))
        return missed / size if size else 0

    return [error(column) for column in ["n", *case.measures]]


def draw_sample(db: duckdb.DuckDBPyConnection, case: Case, facts: int, size: int, seed: int) -> int:
    """Makes the largest table `sample` whose sorted, compressed file has at most `size` bytes."""

    def file_size(rows: int) -> int:
        db.execute(
            f"CREATE OR REPLACE TABLE sample AS FROM (FROM shuffled WHERE place <= {rows}) "
            f"SELECT * EXCLUDE place ORDER BY ALL"
        )
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "sample.parquet")
            db.execute(f"COPY sample TO {quoted(file)} (COMPRESSION zstd, COMPRESSION_LEVEL 19)")
            return file.stat().st_size

    columns = ", ".join([*case.dimensions, *case.measures])
    place = f"row_number() OVER (ORDER BY hash(rowid + {seed})) AS place"
    db.execute(f"CREATE TABLE shuffled AS SELECT {columns}, {place} FROM t")
    fits, too_many = 1, min(facts + 1, 8 * size)
    while too_many - fits > max(1, fits // 100):
        middle = (fits + too_many) // 2
        fits, too_many = (middle, too_many) if file_size(middle) <= size else (fits, middle)
    file_size(fits)
    return fits


def score(synopsis: Synopsis, case: Case, path: Path, seed: int) -> list[list[object]]:
    queries = workload.generate(path, case.dimensions, seed)
    columns = f"[{', '.join(case.dimensions)}], measures => [{', '.join(case.measures)}]"
    fit = f"SELECT * FROM cube_fit(t, {columns}, max_bytes => {case.kib * 1024}, name => 'c')"
    run = synopsis.run(
        [parquet_table("t", path), fit, *(query.sql("c", case.aggregates()) for query in queries)]
    )
    [cube], *answers = run.results()
    print(f"{case.file}: {cube['model']}; {cube['bytes']} bytes, fitted in {run.seconds[1]:.2f} s.")

    db = duckdb.connect()
    db.execute(f"CREATE TABLE t AS FROM {quoted(path)}")
    rows = draw_sample(db, case, int(cube["facts"]), case.kib * 1024, seed)

    def ask(table: str, scale: float) -> list[list[Row]]:
        sql = (query.sql(table, case.aggregates(scale)) for query in queries)
        return [db.sql(query).to_arrow_table().to_pylist() for query in sql]

    exact = ask("t", 1)
    of_cube, of_sample = (
        list(zip(*(errors(case, *each) for each in zip(queries, estimates, exact, strict=True)), strict=True))
        for estimates in (answers, ask("sample", cube["facts"] / rows))
    )
    table: list[list[object]] = []
    names = ["count(*)", *(f"avg({measure})" for measure in case.measures)]
    for name, ours, theirs in zip(names, of_cube, of_sample, strict=True):
        error, baseline = statistics.mean(ours), statistics.mean(theirs)
        close = sum(error <= CLOSE for error in ours) / len(ours)
        ratio = f"{baseline / error:.1f}" if error else "exact"
        sample = f"{baseline:.4f} ({rows:,} rows)"
        table.append([path.stem, case.kib, f"`{name}`", f"{error:.4f}", sample, ratio, f"{close:.0%}"])
    return table


def main() -> None:
    parser = flags(__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--file", help="a Parquet file in the data folder, to score instead of the usual ones"
    )
    parser.add_argument("--dimensions", nargs="+", default=[])
    parser.add_argument("--measures", nargs="+", default=[])
    parser.add_argument("--kib", type=int, default=100)
    options = parser.parse_args()
    synopsis = Synopsis(options)
    cases = [Case(options.file, options.dimensions, options.kib, options.measures)] if options.file else CASES
    rows = [
        row for case in cases for row in score(synopsis, case, data_file(options, case.file), options.seed)
    ]
    print()
    print_table(["Table", "KiB", "Aggregate", "Cube", "Sample", "Times better", "Within 1.5%"], rows)


if __name__ == "__main__":
    main()
