"""Times cube_fit on a table whose rows all differ, beside one exact aggregate of the same columns."""

import tempfile
from pathlib import Path

import duckdb
from common import Synopsis, flags, parquet_table, print_table, quoted

NUMBERS = 10
ROWS_PER_FILE = 10_000_000


def write(folder: Path, rows: int) -> None:
    """A timestamp, four categories, and numbers of which each follows a category and the number before it."""
    uniform = [f"(hash(i, {k}) % 1000003 / 1000003)" for k in range(5 + NUMBERS)]
    columns = [f"TIMESTAMP '2024-01-01' + to_microseconds(i * {366 * 86_400_000_000 // rows}) AS sold_at"]
    columns += [
        f"floor({members} * {uniform[k]} ** 2)::INT AS c{k}_id" for k, members in enumerate([5, 20, 50, 200])
    ]
    for k in range(NUMBERS):
        before = f"x{k - 1} / 2" if k else "0"
        columns.append(f"round({before} + c{k % 4}_id % 7 * 10 - 100 * ln(1 - {uniform[5 + k]}), 2) AS x{k}")
    for first in range(0, rows, ROWS_PER_FILE):
        part = f"SELECT {', '.join(columns)} FROM range({first}, {min(rows, first + ROWS_PER_FILE)}) t(i)"
        duckdb.execute(f"COPY ({part}) TO {quoted(folder / f'{first}.parquet')}")


def main() -> None:
    parser = flags(__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    options = parser.parse_args()
    synopsis = Synopsis(options)
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), options.rows)
        table, sums = parquet_table("t", Path(folder)), ", ".join(f"sum(x{k})" for k in range(NUMBERS))
        aggregate = f"SELECT c0_id, c1_id, c2_id, max(c3_id), max(sold_at), {sums} FROM t GROUP BY 1, 2, 3"
        exact = synopsis.median([table], aggregate, 3)
        fit = synopsis.run([table, "SELECT bytes FROM cube_fit(t, name => 'c')"])
    seconds, [[cube]] = fit.seconds[1], fit.results()
    print_table(
        ["Rows", "Seconds", "Exact aggregates", "Peak MB", "Bytes"],
        [
            [
                f"{options.rows:,}",
                f"{seconds:.1f}",
                f"{seconds / exact:.1f}",
                f"{fit.peak_mb:.0f}",
                cube["bytes"],
            ]
        ],
    )


if __name__ == "__main__":
    main()
