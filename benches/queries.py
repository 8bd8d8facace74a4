"""Times the accuracy workload on cubes of flights, beside DuckDB on flights repeated."""

import statistics
from dataclasses import replace
from functools import partial
from itertools import compress

import duckdb
import workload
from common import FLIGHT_DIMENSIONS, Synopsis, data_file, flags, parquet_table, print_table, quoted, timed

SMALL_ANSWER = 100
FITS = {
    "NMF, M = 64": "nmf_fit({}, M => 64)",
    "Decomposable log-linear": "loglinear_fit({}, formula => 'origin*destination*hour, month*weekday*hour')",
    "cube_fit, 100 KiB": "cube_fit({}, max_bytes => 102400)",
}


def main() -> None:
    parser = flags(__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--copies", type=int, default=10, help="of the 3 million flights")
    options = parser.parse_args()
    synopsis, flights = Synopsis(options), data_file(options, "flights.parquet")
    queries = workload.generate(flights, FLIGHT_DIMENSIONS, options.seed)

    db = duckdb.connect()
    db.execute(f"CREATE TABLE flights AS SELECT f.* FROM range({options.copies}), {quoted(flights)} f")
    peer = statistics.mean(timed(partial(fetch, db, query.sql("flights"))) for query in queries)
    db.close()

    # The engine's floor for a query: to parse and plan it, find that it has no rows, and run no operator.
    empty = [replace(query, filters=[*query.filters, "false"]).sql("t") for query in queries]
    declare = f"CREATE TABLE t AS SELECT * FROM {quoted(flights)} LIMIT 1"
    floors = synopsis.run([declare, *empty], "csv").seconds[1:]
    print(f"DuckDB {duckdb.__version__}: {peer * 1e3:.1f} ms a query.\n")

    rows = []
    table = f"(SELECT flights.* FROM range({options.copies}), flights)"
    for name, call in FITS.items():
        fit = call.format(f"{table}, [{', '.join(FLIGHT_DIMENSIONS)}], name => 'c'")
        statements = [parquet_table("flights", flights), f"SELECT count(*) FROM {fit}"]
        statements += [query.sql("c") for query in queries]
        seconds = synopsis.run(statements, "csv").seconds[2:]
        is_small = [len(answer) <= SMALL_ANSWER for answer in synopsis.run(statements).results()[1:]]
        small, floor = (statistics.median(compress(times, is_small)) for times in (seconds, floors))
        mean = statistics.mean(seconds)
        rows.append(
            [name, f"{mean * 1e3:.3f}", f"{peer / mean:.0f}", f"{small * 1e3:.3f}", f"{small / floor:.2f}"]
        )
    print_table(["Cube", "Mean, ms", "Times faster than DuckDB", "Small answers, ms", "Over the floor"], rows)


def fetch(db: duckdb.DuckDBPyConnection, sql: str) -> None:
    db.sql(sql).to_arrow_table()


if __name__ == "__main__":
    main()
