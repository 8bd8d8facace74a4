"""Times the accuracy workload on cubes of flights, beside DuckDB on flights repeated to 30 million rows."""

import statistics
from functools import partial

import duckdb
import workload
from common import FLIGHT_DIMENSIONS, Synopsis, data_file, flags, parquet_table, print_table, quoted, timed

COPIES = 10
SMALL_ANSWER = 100
FITS = {
    "NMF, M = 64": "nmf_fit({}, M => 64)",
    "Decomposable log-linear": "loglinear_fit({}, formula => 'origin*destination*hour, month*weekday*hour')",
    "cube_fit, 100 KiB": "cube_fit({}, max_bytes => 102400)",
}
# The least that DataFusion can do for a query of this form: its filter is folded away, and no operator runs.
FLOOR = "SELECT k, count(*) AS n FROM tiny WHERE v IN (1, 2) AND false GROUP BY k"


def main() -> None:
    parser = flags(__doc__)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    synopsis, flights = Synopsis(options), data_file(options, "flights.parquet")
    queries = workload.generate(flights, FLIGHT_DIMENSIONS, options.seed)

    db = duckdb.connect()
    db.execute(f"CREATE TABLE flights AS SELECT f.* FROM range({COPIES}), {quoted(flights)} f")
    peer = statistics.mean(timed(partial(fetch, db, query.sql("flights"))) for query in queries)
    db.close()

    tiny = "CREATE TABLE tiny (k VARCHAR, v INT) AS VALUES ('a', 1), ('b', 2), ('c', 3)"
    floor = statistics.median(synopsis.run([tiny, *[FLOOR] * 200], "csv").seconds[1:])
    print(
        f"DuckDB {duckdb.__version__}: {peer * 1e3:.1f} ms a query. Planning floor: {floor * 1e3:.3f} ms.\n"
    )

    rows = []
    table = f"(SELECT flights.* FROM range({COPIES}), flights)"
    for name, call in FITS.items():
        fit = call.format(f"{table}, [{', '.join(FLIGHT_DIMENSIONS)}], name => 'c'")
        statements = [parquet_table("flights", flights), f"SELECT count(*) FROM {fit}"]
        statements += [query.sql("c") for query in queries]
        seconds = synopsis.run(statements, "csv").seconds[2:]
        sizes = map(len, synopsis.run(statements).results()[1:])
        small = statistics.median(s for s, size in zip(seconds, sizes, strict=True) if size <= SMALL_ANSWER)
        mean = statistics.mean(seconds)
        rows.append(
            [name, f"{mean * 1e3:.3f}", f"{peer / mean:.0f}", f"{small * 1e3:.3f}", f"{small / floor:.2f}"]
        )
    print_table(["Cube", "Mean, ms", "Times faster than DuckDB", "Small answers, ms", "Over the floor"], rows)


def fetch(db: duckdb.DuckDBPyConnection, sql: str) -> None:
    db.sql(sql).to_arrow_table()


if __name__ == "__main__":
    main()
