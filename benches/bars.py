"""Checks error bars and `max_error` by kind of query, on real tables and on one with planted anomalies."""

import statistics
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
from accuracy import CENSUS_DIMENSIONS
from common import FLIGHT_DIMENSIONS, Row, Synopsis, data_file, flags, parquet_table, print_table, quoted
from kinds import Asked, Kinds, Subject

MAX_ERROR = 0.05
AGGREGATES = ["count", "sum", "avg"]
SUBJECTS = [
    Subject(
        "flights", FLIGHT_DIMENSIONS[:2], FLIGHT_DIMENSIONS[2:], "delay",
        f"[{', '.join(FLIGHT_DIMENSIONS)}], measures => [delay], ", "month",
    ),
    Subject(
        "census", CENSUS_DIMENSIONS[1:], CENSUS_DIMENSIONS[:1], "weeks_worked",
        f"[{', '.join(CENSUS_DIMENSIONS)}], measures => [weeks_worked], max_bytes => 50000, ", "age_band",
    ),
    Subject(
        "events", ["origin", "destination"], ["delay", "distance"], "delay", "", '"date"',
        [f"date_trunc('{period}', \"date\")" for period in ("week", "month")],
    ),
    Subject(
        "planted", ["store", "product", "channel"], ["day", "hour"], "price",
        "[store, product, channel, day, hour], measures => [price], max_bytes => 60000, ", "day",
    ),
]  # fmt: skip
# Stores that open late, products that sell in one season, and a store's outage.
PLANTED = """
WITH u AS (SELECT list_transform(range(7), lambda k: hash(i, k) % 1000000 / 1e6) AS r
           FROM range(1500000) t(i)),
drawn AS (
    SELECT floor(60 * r[1] ** 2)::INT AS s, floor(80 * r[2] ** 2)::INT AS p, floor(90 * r[3])::INT AS day,
           floor(8 + 6 * (r[4] + r[5]))::INT AS hour, r FROM u)
SELECT 's' || s AS store, 'p' || p AS product, 'c' || floor(3 * r[6] ** (1 + s % 3))::INT AS channel,
       day, hour, round((5 + p % 17) * (1 + s % 5 / 10) * (0.5 + r[7]))::INT AS price
FROM drawn
WHERE (s % 7 <> 3 OR day >= s) AND (p % 9 <> 4 OR abs(day - p) < 15) AND NOT (s = 1 AND day BETWEEN 40 AND 43)
"""


@dataclass
class Score:
    """Of the estimated groups of one kind of query."""

    bars: list[float] = field(default_factory=list)
    misses: list[float] = field(default_factory=list)

    def __str__(self) -> str:
        if not self.bars:
            return "exact"
        held = statistics.mean(miss <= bar + 1e-9 for miss, bar in zip(self.misses, self.bars, strict=True))
        return f"{held:.1%}, {sum(self.bars) / (sum(self.misses) or 1e-9):.1f}"


def sql(asked: Asked, table: str, measure: str, with_bars: bool = False) -> str:
    keys = [f"({key})::VARCHAR" for key in asked.query.groups]
    calls = [f"{name}({'*' if name == 'count' else measure})" for name in AGGREGATES]
    columns = [f"{key} AS k{index}" for index, key in enumerate(keys)]
    columns += [f'{call} AS "{name}"' for name, call in zip(AGGREGATES, calls, strict=True)]
    if with_bars:
        columns += [
            f"{call.replace('(', '_error(')} AS bar_{name}"
            for name, call in zip(AGGREGATES, calls, strict=True)
        ]
    return grouped(asked, columns, table)


def grouped(asked: Asked, columns: Sequence[str], table: str) -> str:
    groups = f" GROUP BY {', '.join(asked.query.groups)}" if asked.query.groups else ""
    return f"SELECT {', '.join(columns)} FROM {table} WHERE {' AND '.join(asked.query.filters)}{groups}"


def counts(asked: Asked) -> str:
    keys = [f"({key})::VARCHAR AS k{index}" for index, key in enumerate(asked.query.groups)]
    return grouped(asked, [*keys, 'count(*) AS "count"'], "t")


def by_key(rows: Sequence[Row]) -> dict[str, Row]:
    return {str([row.get(key) for key in ("k0", "k1")]): row for row in rows}


def add(scores: Sequence[Score], asked: Asked, answer: list[Row], exact: list[Row]) -> None:
    truth, shown = by_key(exact), sorted(answer, key=lambda row: -row["count"])[: asked.largest]
    for name, score in zip(AGGREGATES, scores, strict=True):
        for key, row in by_key(shown).items() if any(row.get(f"bar_{name}") for row in answer) else []:
            # An invented group has no average to compare with.
            value = truth.get(key, {}).get(name, None if name == "avg" else 0)
            if value is not None and row.get(name) is not None:
                score.bars.append(row[f"bar_{name}"])
                score.misses.append(abs(row[name] - value))


def count_error(answer: list[Row], exact: list[Row]) -> float:
    found, truth = ({key: row["count"] for key, row in by_key(rows).items()} for rows in (answer, exact))
    missed = sum(abs(found.get(key, 0) - truth.get(key, 0)) for key in found | truth)
    return float(missed / (sum(truth.values()) or 1))


def examine(synopsis: Synopsis, subject: Subject, path: Path, each: int, seed: int) -> list[list[str]]:
    db = duckdb.connect()
    db.execute(f"CREATE TABLE t AS FROM {quoted(path)}")
    asked = [(kind, draw()) for kind, draw in Kinds(db, subject, seed).all().items() for _ in range(each)]
    [(last,)] = db.sql(f"SELECT quantile_disc({subject.time}, 0.8)::VARCHAR FROM t").fetchall()
    table, queries = parquet_table("t", path), [query for _, query in asked]

    # The updated cube is fitted on the first four fifths of the time, and is asked a fifth of each kind.
    early, late = (f"(SELECT * FROM t WHERE {subject.time} {sign} '{last}')" for sign in ("<", ">="))
    again = [index for index in range(len(asked)) if index % each < each // 5]
    statements = [table, f"SELECT 1 FROM cube_fit(t, {subject.fit}name => 'c')"]
    statements += [
        f"SELECT 1 FROM cube_fit({early}, {subject.fit}name => 'u')",
        f"SELECT 1 FROM cube_update(u, {late})",
    ]
    statements += [sql(query, "c", subject.measure, True) for query in queries]
    statements += [sql(queries[index], "u", subject.measure, True) for index in again]
    statements += [
        f"SET synopsis.max_error = {MAX_ERROR}",
        *(f"EXPLAIN FORMAT INDENT {counts(query)}" for query in queries),
    ]
    results = synopsis.run(statements).results()[3:]
    answers, updated, plans = results[: len(asked)], results[len(asked) : -len(asked)], results[-len(asked) :]
    exact = synopsis.run([table, *(sql(query, "t", subject.measure) for query in queries)]).results()

    scores: dict[str, list[Score]] = defaultdict(lambda: [Score() for _ in AGGREGATES])
    errors: dict[str, list[float]] = defaultdict(list)
    for (kind, query), answer, truth, plan in zip(asked, answers, exact, plans, strict=True):
        add(scores[kind], query, answer, truth)
        errors[kind] += [count_error(answer, truth)] * ("CubeScan" in str(plan))
    for index, answer in zip(again, updated, strict=True):
        add(scores["After an update"], queries[index], answer, exact[index])

    def kept(own: Sequence[float]) -> str:
        return f"{sum(error <= MAX_ERROR for error in own)} of {len(own)}, {max(own):.3f}" if own else ""

    return [[subject.name, kind, *map(str, own), kept(errors[kind])] for kind, own in scores.items()]


def main() -> None:
    parser = flags(__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--each", type=int, default=60, help="queries of each kind")
    parser.add_argument("--only", nargs="+", default=[subject.name for subject in SUBJECTS])
    options = parser.parse_args()
    synopsis, rows = Synopsis(options), []
    with tempfile.TemporaryDirectory() as folder:
        for subject in (subject for subject in SUBJECTS if subject.name in options.only):
            path = Path(folder, "planted.parquet")
            if subject.name == "planted":
                duckdb.execute(f"COPY ({PLANTED}) TO {quoted(path)}")
            else:
                path = data_file(options, f"{subject.name}.parquet")
            rows += examine(synopsis, subject, path, options.each, options.seed)
    print(
        "The groups that their bars hold, and the mean bar over the mean error. Then the queries that a cube"
    )
    print(f"answers at {MAX_ERROR} and that keep it, and their worst error:")
    print_table(["Table", "Kind", *(f"`{name}`" for name in AGGREGATES), "`max_error`"], rows)


if __name__ == "__main__":
    main()
