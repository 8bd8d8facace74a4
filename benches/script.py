"""Runs a file with one query to a line on a folder of Parquet tables, with and without cubes."""

import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import duckdb
from common import Row, Synopsis, flags, parquet_table, print_table, quoted, timed

MAX_ERROR = 0.05
REPEATS = 3


def error(answer: Sequence[Row], exact: Sequence[Row]) -> float:
    """The worst column's error. Rows are matched on the columns that are the same in both results."""
    columns = list(dict.fromkeys(column for row in [*exact, *answer] for column in row))

    def differs(column: str) -> bool:
        found, truth = ([row.get(column) for row in rows] for rows in (answer, exact))
        is_number = all(isinstance(value, int | float | None) for value in found + truth)
        return is_number and not set(found) <= set(truth)

    estimated = [column for column in columns if differs(column)]

    def of(column: str) -> float:
        found, truth = (
            {str([row.get(c) for c in columns if c not in estimated]): row.get(column) or 0 for row in rows}
            for rows in (answer, exact)
        )
        missed = sum(abs(found.get(key, 0) - truth.get(key, 0)) for key in found | truth)
        return float(missed / (sum(map(abs, truth.values())) or 1))

    return max(map(of, estimated), default=0.0)


def read_queries(path: Path) -> list[str]:
    return [
        line.rstrip("; ")
        for line in path.read_text().splitlines()
        if line.strip() and not line.startswith("--")
    ]


def quickest(seconds: Sequence[float]) -> list[float]:
    """The least time of each query, which ran several times in a row."""
    return [min(seconds[first : first + REPEATS]) for first in range(0, len(seconds), REPEATS)]


def peer_seconds(files: Sequence[Path], queries: Sequence[str]) -> list[float | None]:
    """DuckDB's time for each query on the same files, if it runs there."""
    db = duckdb.connect()
    for file in files:
        db.execute(f'CREATE VIEW "{file.stem}" AS FROM {quoted(file)}')

    def seconds(query: str) -> float | None:
        try:
            return min(timed(lambda: db.sql(query).to_arrow_table()) for _ in range(2))
        except duckdb.Error:
            return None

    return list(map(seconds, queries))


def main() -> None:
    parser = flags(__doc__)
    parser.add_argument("queries", type=Path)
    parser.add_argument("fit", help="a call that makes the cubes, such as \"cube_fit(events, name => 'e')\"")
    options = parser.parse_args()
    queries, files = (
        read_queries(options.queries),
        [path.resolve() for path in sorted(options.data.glob("*.parquet"))],
    )
    synopsis, tables = Synopsis(options), [parquet_table(path.stem, path) for path in files]
    repeated, explained = (
        [query for query in queries for _ in range(REPEATS)],
        [f"EXPLAIN FORMAT INDENT {query}" for query in queries],
    )
    with tempfile.TemporaryDirectory() as store:
        fit = synopsis.run([*tables, f"SELECT count(*) FROM {options.fit}"], arguments=["--store", store])
        size = sum(file.stat().st_size for file in Path(store).rglob("*.cube"))
        setup = [*tables, f"SET synopsis.max_error = {MAX_ERROR}"]
        cubes = synopsis.run([*setup, *repeated, *explained], arguments=["--store", store])
    exact = synopsis.run([*tables, *repeated])
    ours, plain = (
        quickest(cubes.seconds[len(setup) :][: len(repeated)]),
        quickest(exact.seconds[len(tables) :]),
    )
    results, truths = cubes.results(), exact.results()[::REPEATS]
    plans = list(map(str, results[len(repeated) :]))
    answered = [index for index, plan in enumerate(plans) if "CubeScan" in plan]
    peer = dict(zip(answered, peer_seconds(files, [queries[index] for index in answered]), strict=True))

    def outcome(index: int) -> str:
        if index in peer:
            return f"{error(results[index * REPEATS], truths[index]):.4f}"
        return plans[index].partition("ExactAnswer: ")[2].partition("\\n")[0][:150]

    def ms(seconds: float | None) -> str:
        return f"{seconds * 1e3:.1f}" if seconds else ""

    rows = [[i + 1, ms(ours[i]), ms(plain[i]), ms(peer.get(i)), outcome(i)] for i in range(len(queries))]
    print_table(["Query", "ms", "On the tables", "DuckDB", "Error, or why no cube answers"], rows)
    ratio = statistics.median(seconds / ours[index] for index, seconds in peer.items() if seconds)
    median = ms(statistics.median(ours[index] for index in answered))
    print(f"{len(answered)} of {len(queries)} answered, in a median of {median} ms,")
    print(f"and {ratio:.0f} times faster than DuckDB. {size} bytes, fitted in {fit.seconds[-1]:.1f} s")
    print(f"({fit.seconds[-1] / sum(plain):.1f} exact runs) and {fit.peak_mb:.0f} MB.")


if __name__ == "__main__":
    main()
