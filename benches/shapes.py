"""Times every function and query shape through the library, the command line and Flight, beside DuckDB."""

import statistics
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import duckdb
from common import (
    FLIGHT_DIMENSIONS,
    Synopsis,
    build,
    data_file,
    flags,
    parquet_table,
    print_table,
    quoted,
    timed,
)

import flight

REPEATS = 5


@dataclass
class Case:
    name: str
    rows: str
    """DuckDB's SQL for the table, which has a measure x."""
    dimensions: Sequence[str]
    queries: dict[str, str]
    """`{}` stands for the table. `lookup` maps each key, a member of the first dimension, to a part."""
    functions: dict[str, str] = field(default_factory=dict)


def cases(flights: Path, folder: Path) -> list[Case]:
    queries = {
        "one dimension": "SELECT origin, count(*) FROM {} GROUP BY origin",
        "dice": "SELECT weekday, count(*), sum(x) FROM {} WHERE origin = 'SFO' AND hour >= 18 GROUP BY 1",
        "`OR`": "SELECT month, count(*) FROM {} WHERE origin = 'SFO' OR hour < 6 GROUP BY month",
        "`FILTER`": "SELECT month, count(*), count(*) FILTER (WHERE hour > 18) FROM {} GROUP BY month",
        "`CUBE`": "SELECT month, weekday, hour, count(*) FROM {} GROUP BY CUBE (month, weekday, hour)",
        "join": "SELECT part, month, count(*) FROM {} JOIN lookup ON origin = key GROUP BY 1, 2",
    }
    fit = f"t, [{', '.join(FLIGHT_DIMENSIONS)}], measures => [x], replace => true"
    calls = {
        "`nmf_fit`, M = 16": f"nmf_fit({fit}, name => 'n', M => 16)",
        "`loglinear_fit`, search": f"loglinear_fit({fit}, name => 'l')",
        "`cubes`": "cubes()",
        "`cube_profiles`": "cube_profiles(n)",
        "`cube_effects`": "cube_effects(l)",
        "`cube_search`": "cube_search(l)",
        "`cube_cells`, 3 dimensions": "cube_cells(n, [origin, destination, hour])",
        "`cube_check`": "cube_check(n, t)",
        "`cube_outliers`": "cube_outliers(n, t, top => 100)",
        "`cube_assign`": "cube_assign(n, t)",
        "`cube_save`": f"cube_save(c, {quoted(folder / 'saved.cube')}, replace => true)",
        "`cube_refresh`, unchanged": "cube_refresh(c)",
        "`cube_update`, a seventh": "cube_update(n, (SELECT * FROM t WHERE weekday = 1))",
        "`squash`": "squash(t, 3, columns => [x, distance, hour])",
        "`glm_fit`": "glm_fit(t, x, [distance, hour])",
        "`squash_report`": "squash_report(t, (SELECT * FROM squash(t, 3, columns => [x, distance, hour])))",
    }
    functions = {name: f"SELECT count(*) FROM {call}" for name, call in calls.items()}
    table = f"SELECT *, delay AS x FROM {quoted(flights)}"

    def die(sides: int, salt: int) -> str:
        return f"CAST(hash(i, {salt}) % {sides} AS INT)"

    catalog = f"""SELECT product, (product % 10 * 5 + {die(15, 1)}) % 50 AS shop, {die(30, 2)} AS day,
        product % 90 + {die(9, 3)} AS x
        FROM (SELECT i, CAST(pow({die(10**6, 0)} / 1e6, 2) * 99999 AS INT) AS product
              FROM range(3000000) r(i))"""
    answers = (f"(kind * {d % 4} + {die(5, d)} // (1 + {die(3, -d)})) % 5 AS q{d}" for d in range(1, 21))
    survey = f"""SELECT {", ".join(answers)}, kind AS x
        FROM (SELECT i, {die(7, 0)} AS kind FROM range(1000000) r(i))"""
    any_of_six = " OR ".join(f"q{d} = 4" for d in range(2, 8))
    all_of_four = "q3 = 1 AND q5 < 3 AND q7 > 0 AND q9 < 2"
    return [
        Case(
            "Flights, 10,000 rows",
            f"{table} USING SAMPLE 10000 (reservoir, 1)",
            FLIGHT_DIMENSIONS,
            queries,
            functions,
        ),
        Case("Flights, 3 million rows", table, FLIGHT_DIMENSIONS, queries, functions),
        Case(
            "100,000 products, 3 million rows",
            catalog,
            ["product", "shop", "day"],
            {
                "one product": "SELECT day, count(*) FROM {} WHERE product = 77 GROUP BY day",
                "100,000 groups": "SELECT product, count(*), sum(x) FROM {} GROUP BY product",
                "a million groups": "SELECT product, shop, count(*) FROM {} GROUP BY product, shop",
                "join": "SELECT part, day, count(*) FROM {} JOIN lookup ON product = key GROUP BY 1, 2",
            },
        ),
        Case(
            "20 dimensions, a million rows",
            survey,
            [f"q{d}" for d in range(1, 21)],
            {
                "dice of 6": f"SELECT q1, q2, count(*) FROM {{}} WHERE {all_of_four} GROUP BY q1, q2",
                "`OR` of 6": f"SELECT q1, count(*) FROM {{}} WHERE {any_of_six} GROUP BY q1",
            },
        ),
    ]


def interfaces(
    synopsis: Synopsis, library: Path, folder: Path
) -> list[Callable[[Sequence[str]], list[float]]]:
    """Each runs statements in a new process, and gives their seconds."""

    def in_library(statements: Sequence[str]) -> list[float]:
        script = folder / "script.sql"
        script.write_text("\n".join(statements))
        return list(
            map(float, subprocess.run([library, script], check=True, stdout=subprocess.PIPE).stdout.split())
        )

    def over_flight(statements: Sequence[str]) -> list[float]:
        with (
            flight.serve(synopsis.binary, [], ["--allow-dir", str(folder)]) as (uri, _),
            flight.client(uri) as run,
        ):
            return [run(statement) / 1e3 for statement in statements]

    return [in_library, lambda statements: synopsis.run(statements, "csv").seconds, over_flight]


def duckdb_seconds(db: duckdb.DuckDBPyConnection, query: str) -> list[float]:
    """On the table, on its cells, and on a 1% sample, all in memory."""
    on_cells = query.format("cells").replace("count(*)", "sum(n)")

    def fetch(sql: str) -> None:
        db.sql(sql).to_arrow_table()

    variants = [query.format("t"), on_cells, query.format("sample")]
    return [statistics.median(timed(partial(fetch, sql)) for _ in range(REPEATS)) for sql in variants]


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:.2f}" if seconds < 0.01 else f"{seconds * 1e3:,.0f}"


def ratio(times: float) -> str:
    return f"{times:.2f}x" if times < 0.1 else f"{times:.1f}x"


def measure(case: Case, synopsis: Synopsis, library: Path, folder: Path) -> None:
    table, lookup, cube = (folder / name for name in ("t.parquet", "lookup.parquet", "c.cube"))
    dimensions = ", ".join(case.dimensions)
    db = duckdb.connect()
    db.execute(f"""CREATE TABLE t AS {case.rows};
        CREATE TABLE sample AS FROM t USING SAMPLE 1% (bernoulli, 1);
        CREATE TABLE cells AS SELECT {dimensions}, count(*) AS n, sum(x) AS x FROM t GROUP BY ALL;
        CREATE TABLE lookup AS SELECT DISTINCT {case.dimensions[0]} AS key, hash(key) % 9 AS part FROM t;
        COPY t TO {quoted(table)}; COPY lookup TO {quoted(lookup)}""")
    peers = [duckdb_seconds(db, query) for query in case.queries.values()]
    db.close()

    fit = f"SELECT kind, bytes FROM cube_fit(t, [{dimensions}], measures => [x], name => 'c')"
    save = f"SELECT * FROM cube_save(c, {quoted(cube)}, replace => true)"
    fitted = synopsis.run([parquet_table("t", table), fit, save])
    [row] = fitted.results()[0]
    print(f"**{case.name}.** `cube_fit`: {fitted.seconds[1]:.1f} s, `{row['kind']}`, {row['bytes']:,} B.\n")

    setup = [
        parquet_table("t", table),
        parquet_table("lookups", lookup),
        "CREATE TABLE lookup AS SELECT * FROM lookups",
    ]
    setup.append(f"CREATE EXTERNAL TABLE c STORED AS CUBE LOCATION {quoted(cube)}")
    queries = [query.format("c") for query in case.queries.values() for _ in range(REPEATS)]
    runs = [
        run([*setup, *queries, *case.functions.values()])[len(setup) :]
        for run in interfaces(synopsis, library, folder)
    ]

    rows = []
    for index, (name, theirs) in enumerate(zip(case.queries, peers, strict=True)):
        ours = [statistics.median(run[index * REPEATS :][:REPEATS]) for run in runs]
        rows.append([name, *map(ms, ours), *(f"{ms(peer)} ({ratio(peer / ours[0])})" for peer in theirs)])
    print_table(["Query, ms", "Library", "CLI", "Flight", "DuckDB", "on its cells", "on a 1% sample"], rows)
    if case.functions:
        rows = [
            [name, *(ms(run[index]) for run in runs)]
            for index, name in enumerate(case.functions, len(queries))
        ]
        print_table(["Function, ms", "Library", "CLI", "Flight"], rows)


def main() -> None:
    parser = flags(__doc__)
    parser.add_argument("--library", type=Path, help="the build of library.rs to time (default: build it)")
    options = parser.parse_args()
    synopsis, library = Synopsis(options), options.library or build("--bench=library")
    print(subprocess.run([library], check=True, stdout=subprocess.PIPE, text=True).stdout)
    start = statistics.median(timed(partial(synopsis.run, ["SELECT 1"])) for _ in range(20))
    print(f"A process that runs `SELECT 1` takes {ms(start)} ms.\n")
    with tempfile.TemporaryDirectory() as folder:
        for case in cases(data_file(options, "flights.parquet"), Path(folder)):
            measure(case, synopsis, library, Path(folder))


if __name__ == "__main__":
    main()
