"""Scores cube_fit on ANDed ranges of numbers, beside a uniform sample whose Parquet file is as large."""

import random
import statistics
from collections.abc import Sequence
from pathlib import Path

import duckdb
from accuracy import Case, draw_sample
from common import FLIGHT_DIMENSIONS, Row, Synopsis, data_file, flags, parquet_table, print_table, quoted
from workload import QUERIES, literal

KIB = 100
AGGREGATES = ["count", "avg", "median", "stddev"]
# Each file's continuous columns, and its others.
TABLES = {
    "flights.parquet": (["delay", "distance"], FLIGHT_DIMENSIONS),
    "nycflights13.parquet": (
        ["dep_time", "dep_delay", "arr_delay", "air_time", "distance"],
        ["carrier", "origin", "dest", "month"],
    ),
    "weather.parquet": (
        ["temp", "dewp", "humid", "wind_dir", "wind_speed", "precip", "pressure", "visib"],
        ["origin", "month", "hour"],
    ),
}


def generate(rows: Sequence[Row], continuous: Sequence[str], rng: random.Random) -> tuple[str, str]:
    """A column to aggregate, and one to five predicates with the values of a random row."""
    row = rng.choice(rows)
    first = rng.choice([column for column in continuous if row[column] is not None] or continuous)
    others = [column for column, value in row.items() if value is not None and column != first]
    columns = [first, *rng.sample(others, min(rng.randint(0, 4), len(others)))]
    signs = ["=" if isinstance(row[column], str) else rng.choice(["<=", ">="]) for column in columns]
    values = ["NULL" if row[column] is None else literal(row[column]) for column in columns]
    return rng.choice(continuous), " AND ".join(map(" ".join, zip(columns, signs, values, strict=True)))


def score(
    synopsis: Synopsis, path: Path, continuous: Sequence[str], others: Sequence[str], seed: int
) -> list[list[str]]:
    columns, db, rng = ", ".join([*others, *continuous]), duckdb.connect(), random.Random(seed)
    db.execute(f"CREATE TABLE t AS SELECT {columns} FROM {quoted(path)}")
    rows = db.sql(f"FROM t ORDER BY hash(rowid + {seed}) LIMIT 5000").to_arrow_table().to_pylist()
    queries = [generate(rows, continuous, rng) for _ in range(QUERIES)]

    def sql(table: str, name: str, query: tuple[str, str], bar: bool = False) -> str:
        argument = {"count": "*", "median": f"{query[0]}::DOUBLE"}.get(name, query[0])
        error = f"quantile_error({argument}, 0.5)" if name == "median" else f"{name}_error({argument})"
        return f"SELECT {name}({argument}) AS x, {error if bar else 0} AS bar FROM {table} WHERE {query[1]}"

    fit = f"SELECT facts FROM cube_fit((SELECT {columns} FROM t), max_bytes => {KIB * 1024}, name => 'c')"
    asked = [sql("c", name, query, bar=True) for name in AGGREGATES for query in queries]
    run = synopsis.run([parquet_table("t", path), fit, *asked])
    [cube], *answers = run.results()
    ms = statistics.median(run.seconds[2:]) * 1e3
    print(f"{path.name}: fitted in {run.seconds[1]:.1f} s; a query takes {ms:.1f} ms.")
    scale = cube["facts"] / draw_sample(
        db, Case(path.name, [*others, *continuous], KIB), int(cube["facts"]), KIB * 1024, seed
    )

    table = []
    for index, name in enumerate(AGGREGATES):
        ours, theirs, held = [], [], []
        for query, [answer] in zip(queries, answers[index * QUERIES :], strict=False):
            exact, sampled = (db.sql(sql(source, name, query)).fetchall()[0][0] for source in ("t", "sample"))
            if exact:
                missed = abs((answer.get("x") or 0) - exact)
                ours.append(missed / abs(exact))
                theirs.append(abs((sampled or 0) * (scale if name == "count" else 1) / exact - 1))
                held.append(missed <= (answer.get("bar") or 0) + 1e-9 * abs(exact))
        errors = [f"{statistics.median(own):.2%}" for own in (ours, theirs)]
        table.append([path.stem, f"`{name}`", *errors, f"{statistics.mean(held):.0%}"])
    return table


def main() -> None:
    parser = flags(__doc__)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    synopsis = Synopsis(options)
    rows = [
        row
        for file, columns in TABLES.items()
        for row in score(synopsis, data_file(options, file), *columns, options.seed)
    ]
    print_table(["Table", "Aggregate", "Cube", "Sample", "Bars held"], rows)


if __name__ == "__main__":
    main()
