"""Times the installed Python package beside the Rust library, and a fit of a frame beside one of its file."""

import statistics
import subprocess
import tempfile
from pathlib import Path

import datafusion_synopsis
import pyarrow.parquet
from common import FLIGHT_DIMENSIONS, build, data_file, flags, parquet_table, print_table, timed

QUERY = "SELECT weekday, count(*) FROM c WHERE origin = 'SFO' GROUP BY weekday"
REPEATS = 2000


def main() -> None:
    parser = flags(__doc__)
    parser.add_argument("--library", type=Path, help="the built benches/library.rs (default: build it)")
    options = parser.parse_args()
    flights, session = data_file(options, "flights.parquet"), datafusion_synopsis.connect()
    session.register("file", str(flights))
    session.register("frame", pyarrow.parquet.read_table(flights))

    def fit(table: str) -> str:
        dimensions = ", ".join(FLIGHT_DIMENSIONS)
        return f"SELECT 1 FROM cube_fit({table}, [{dimensions}], name => 'c', replace => true)"

    def median(sql: str, repeats: int) -> float:
        return statistics.median(timed(lambda: session.sql(sql).to_arrow()) for _ in range(repeats))

    fits = [median(fit(table), 7) for table in ("frame", "file")]
    with tempfile.NamedTemporaryFile("w") as script:
        print(
            parquet_table("file", flights), fit("file"), *[QUERY] * REPEATS, sep="\n", file=script, flush=True
        )
        library = options.library or build("--bench=library")
        seconds = subprocess.run([library, script.name], check=True, stdout=subprocess.PIPE).stdout.split()
    queries = [median(QUERY, REPEATS), statistics.median(map(float, seconds[2:]))]
    print_table(
        ["Query in Python, ms", "In Rust", "Fit of a frame, ms", "Of its file"],
        [[f"{own * 1e3:.2f}" for own in (*queries, *fits)]],
    )


if __name__ == "__main__":
    main()
