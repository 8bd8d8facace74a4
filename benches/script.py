"""Runs a file with one query to a line on a folder of Parquet tables, with and without cubes."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from common import Row, Synopsis, flags, parquet_table, print_table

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


def main() -> None:
    parser = flags(__doc__)
    parser.add_argument("queries", type=Path)
    parser.add_argument("fit", help="a call that makes the cubes, such as \"cube_fit(events, name => 'e')\"")
    options = parser.parse_args()
    lines = options.queries.read_text().splitlines()
    queries = [line.rstrip("; ") for line in lines if line.strip() and not line.startswith("--")]
    tables = [parquet_table(path.stem, path.resolve()) for path in sorted(options.data.glob("*.parquet"))]
    synopsis = Synopsis(options)

    setup = [*tables, f"SELECT count(*) FROM {options.fit}", "SELECT sum(bytes) AS bytes FROM cubes()"]
    setup.append(f"SET synopsis.max_error = {MAX_ERROR}")
    each = [sql for query in queries for sql in [f"EXPLAIN FORMAT INDENT {query}", *[query] * REPEATS]]
    cubes, exact = synopsis.run([*setup, *each]), synopsis.run([*tables, *queries])
    results, rows, times = cubes.results(), [], []
    for i, (truth, exact_seconds) in enumerate(
        zip(exact.results(), exact.seconds[len(tables) :], strict=True)
    ):
        first = i * (1 + REPEATS)
        plan, seconds = str(results[2 + first]), min(cubes.seconds[len(setup) + first + 1 :][:REPEATS])
        is_answered = "CubeScan" in plan and "ExactAnswer" not in plan
        times += [seconds] * is_answered
        reason = plan.partition("ExactAnswer: ")[2].partition("\\n")[0][:150]
        outcome = f"{error(results[3 + first], truth):.4f}" if is_answered else reason
        rows.append([i + 1, f"{seconds * 1e3:.1f}", f"{exact_seconds * 1e3:.0f}", outcome])
    print_table(["Query", "ms", "ms on the tables", "Error, or why no cube answers"], rows)
    print(f"{len(times)} of {len(queries)} answered, in a median of {statistics.median(times) * 1e3:.1f} ms.")
    size, fit_seconds = results[1][0]["bytes"], cubes.seconds[len(tables)]
    print(f"{size} bytes, fitted in {fit_seconds:.1f} s and {cubes.peak_mb:.0f} MB.")


if __name__ == "__main__":
    main()
