"""Checks that `max_error` bounds the rows that statements return, and counts those that cubes answer."""

import random
from collections.abc import Sequence
from pathlib import Path

import workload
from accuracy import CENSUS_DIMENSIONS
from common import FLIGHT_DIMENSIONS, Row, Synopsis, data_file, flags, parquet_table, print_table

MAX_ERROR = 0.05
EACH_KIND = 40
# The file, its dimensions, and the expression that orders its periods.
TABLES = [
    ("flights.parquet", FLIGHT_DIMENSIONS, "month"),
    ("census.parquet", CENSUS_DIMENSIONS, "age_band"),
    ("events.parquet", ["origin", "destination", "delay", "distance"], "date_trunc('month', \"date\")"),
]


def statements(query: workload.Query, period: str, rng: random.Random) -> dict[str, str]:
    """One statement of each kind. Each has its estimates in the column n."""
    groups, counts = ", ".join(query.groups), query.sql("t")
    half = f"count(*) FILTER (WHERE {query.filters[0] if query.filters else 'true'})"
    rest = workload.Query(query.groups, query.filters[1:])
    periods = (
        f"SELECT {period} AS p, count(*) AS n FROM t WHERE {' AND '.join(query.filters) or 'true'} GROUP BY 1"
    )
    return {
        "Plain": counts,
        "`HAVING`": f"{counts} HAVING count(*) > {rng.choice([100, 1000, 5000])}",
        "Top 5": f"{counts} ORDER BY n DESC, {groups} LIMIT 5",
        "Difference": rest.sql("t", f"count(*) - 2 * {half} AS n"),
        "Ratio": rest.sql("t", f"{half} * 1.0 / count(*) AS n"),
        "Growth": f"SELECT p, n * 1.0 / lag(n) OVER (ORDER BY p) - 1 AS n FROM ({periods})",
        "Count of groups": f"SELECT count(*) AS n FROM ({counts})",
    }


def error(answer: Sequence[Row], exact: Sequence[Row]) -> float:
    def by_key(rows: Sequence[Row]) -> dict[str, float]:
        return {str([v for k, v in row.items() if k != "n"]): row.get("n") or 0 for row in rows}

    found, truth = by_key(answer), by_key(exact)
    missed = sum(abs(found.get(key, 0) - truth.get(key, 0)) for key in found | truth)
    return missed / (sum(map(abs, truth.values())) or 1e-9)


def examine(synopsis: Synopsis, path: Path, dimensions: Sequence[str], period: str) -> dict[str, str]:
    rng, asked = random.Random(1), list[tuple[str, str]]()
    for query in workload.generate(path, dimensions, seed=11)[:EACH_KIND]:
        asked += statements(query, period, rng).items()
    listed = "" if path.name == "events.parquet" else f"[{', '.join(dimensions)}], "
    setup = [parquet_table("t", path), f"SELECT bytes FROM cube_fit(t, {listed}name => 'c')"]
    sqls = [sql for _, sql in asked]
    explained = [f"EXPLAIN FORMAT INDENT {sql}" for sql in sqls]
    results = synopsis.run([*setup, f"SET synopsis.max_error = {MAX_ERROR}", *explained, *sqls]).results()
    plans, answers = results[1 : 1 + len(sqls)], results[1 + len(sqls) :]
    answered = [i for i, plan in enumerate(plans) if "CubeScan" in str(plan)]
    exact = synopsis.run([setup[0], *(sqls[i] for i in answered)]).results()
    kept: dict[str, list[bool]] = {kind: [] for kind, _ in asked}
    for i, truth in zip(answered, exact, strict=True):
        kept[asked[i][0]].append(error(answers[i], truth) <= MAX_ERROR)
    return {kind: f"{sum(own)} of {len(own)}" for kind, own in kept.items()}


def main() -> None:
    options = flags(__doc__).parse_args()
    synopsis = Synopsis(options)
    rows = {
        file: examine(synopsis, data_file(options, file), listed, period) for file, listed, period in TABLES
    }
    kinds = list(next(iter(rows.values())))
    print(f"Of {EACH_KIND} statements of each kind, those that a cube answered, and how many kept the bound:")
    print_table(["Table", *kinds], [[file, *row.values()] for file, row in rows.items()])


if __name__ == "__main__":
    main()
