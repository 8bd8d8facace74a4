"""Times `synopsis serve` through the ADBC driver: small queries, queries during a fit, and 64 clients."""

import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from time import perf_counter, sleep

import adbc_driver_flightsql.dbapi as flight_sql
from common import FLIGHT_DIMENSIONS, Synopsis, data_file, flags, parquet_table, print_table, timed

DIMENSIONS = f"[{', '.join(FLIGHT_DIMENSIONS)}]"
SMALL_QUERY = "SELECT weekday, count(*) FROM c WHERE origin = 'SFO' AND hour >= {} GROUP BY weekday"
LARGE_FIT = f"SELECT count(*) FROM nmf_fit((SELECT flights.* FROM range(10), flights), {DIMENSIONS}, 64)"
SMALL_FIT = f"SELECT count(*) FROM nmf_fit(flights, {DIMENSIONS}, 64, name => 'c')"
CLIENTS = 64


@contextmanager
def serve(
    binary: Path, statements: Sequence[str], arguments: Sequence[str] = ()
) -> Iterator[tuple[str, int]]:
    """Gives the URI and the process id of a server that has run the statements."""
    with tempfile.NamedTemporaryFile("w") as init:
        print(*statements, sep=";\n", file=init, flush=True)
        command = [str(binary), "serve", "--listen", "127.0.0.1:0", "--init", init.name, *arguments]
        server = subprocess.Popen(
            command, env={}, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        try:
            for line in server.stderr or []:
                if line.startswith("Serving"):
                    yield line.split()[-1], server.pid
                    return
            raise SystemExit("The server did not start.")
        finally:
            server.terminate()
            server.wait()


@contextmanager
def client(uri: str) -> Iterator[Callable[[str], float]]:
    """Gives a function that prepares, runs and fetches a statement, and returns the milliseconds."""
    login = {"username": "bench", "password": "none"}
    with flight_sql.connect(uri, db_kwargs=login, autocommit=True) as db:

        def fetch(sql: str) -> None:
            with db.cursor() as cursor:
                cursor.execute(sql)
                cursor.fetch_arrow_table()

        yield lambda sql: timed(partial(fetch, sql)) * 1e3


def small_queries(run: Callable[[str], float], done: Callable[[], bool]) -> list[float]:
    times: list[float] = []
    hours = count()
    while not done():
        times.append(run(SMALL_QUERY.format(next(hours) % 24)))
    return times


def summary(name: str, times: list[float]) -> list[object]:
    percentiles = statistics.quantiles(times, n=100)
    return [name, len(times), f"{percentiles[49]:.2f}", f"{percentiles[98]:.2f}"]


def resident_mb(pid: int) -> int:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) // 1024


def crowd(uri: str, pid: int, seconds: int) -> tuple[list[float], list[int]]:
    """Every query's time, and the server's memory after each sixth of the run. Any error ends the run."""
    end = perf_counter() + seconds

    def one_client() -> list[float]:
        with client(uri) as run:
            run("SET synopsis.max_error = 0.1")
            return small_queries(run, lambda: perf_counter() > end)

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(one_client) for _ in range(CLIENTS)]
        memory = []
        for sixths_left in reversed(range(6)):
            sleep(max(0, end - perf_counter() - sixths_left * seconds / 6))
            memory.append(resident_mb(pid))
        return [time for each in clients for time in each.result()], memory


def main() -> None:
    parser = flags(__doc__)
    parser.add_argument("--soak", action="store_true", help="keep the 64 clients going for 60 s, not 3 s")
    options = parser.parse_args()
    flights = parquet_table("flights", data_file(options, "flights.parquet"))
    server = serve(Synopsis(options).binary, [flights, SMALL_FIT])
    with server as (uri, pid), client(uri) as run, client(uri) as fitter, ThreadPoolExecutor() as pool:
        # In turns, so that both meet the same noise.
        pairs = [(run("SELECT 1"), run(SMALL_QUERY.format(n % 24))) for n in range(500)]
        floor, small = map(list, zip(*pairs, strict=True))
        crowded, memory = crowd(uri, pid, 60 if options.soak else 3)
        fit = pool.submit(fitter, LARGE_FIT)
        during_fit = small_queries(run, fit.done)
    rows = [
        summary("`SELECT 1`", floor),
        summary("Small cube query", small),
        summary(f"The same, from {CLIENTS} clients", crowded),
        summary(f"The same, during a fit of {fit.result() / 1e3:.1f} s", during_fit),
    ]
    print_table(["", "Queries", "Median, ms", "99th percentile, ms"], rows)
    print(
        f"A small cube query takes {statistics.median(small) / statistics.median(floor):.2f} times SELECT 1."
    )
    print(f"The server's memory under {CLIENTS} clients, MB: {', '.join(map(str, memory))}")


if __name__ == "__main__":
    main()
