"""The accuracy workload: random queries that group by 1 or 2 dimensions and filter on up to 2 others."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb
from common import quoted

QUERIES = 200
# A dimension with fewer members is taken to be ordered, and is filtered by a range.
FEW_MEMBERS = 30


@dataclass
class Query:
    groups: list[str]
    filters: list[str]

    def sql(self, table: str, aggregates: str = "count(*) AS n") -> str:
        groups = ", ".join(self.groups)
        where = " WHERE " + " AND ".join(self.filters) if self.filters else ""
        return f"SELECT {groups}, {aggregates} FROM {table}{where} GROUP BY {groups}"


def literal(member: object) -> str:
    return "'" + member.replace("'", "''") + "'" if isinstance(member, str) else str(member)


def generate(path: Path, dimensions: Sequence[str], seed: int) -> list[Query]:
    """A filter takes the member of one random fact, and is widened half of the time."""
    rng = random.Random(seed)
    db = duckdb.connect(config={"threads": 1})
    db.execute(f"CREATE VIEW t AS FROM {quoted(path)}")
    sample = f"SELECT {', '.join(dimensions)} FROM t USING SAMPLE reservoir(10000 ROWS) REPEATABLE ({seed})"
    facts = [dict(zip(dimensions, row, strict=True)) for row in db.execute(sample).fetchall()]
    members = {
        d: [row[0] for row in db.execute(f"SELECT DISTINCT {d} FROM t ORDER BY 1").fetchall()]
        for d in dimensions
    }

    def condition(dimension: str, member: object) -> str:
        kept, ordered = [member], members[dimension]
        if rng.random() < 0.5:
            if len(ordered) < FEW_MEMBERS:
                start = ordered.index(member)
                kept = ordered[start : start + 1 + len(ordered) // 3]
            else:
                kept += [fact[dimension] for fact in rng.sample(facts, 3)]
        return f"{dimension} IN ({', '.join(map(literal, dict.fromkeys(kept)))})"

    def query() -> Query:
        grouped, filtered = rng.randint(1, 2), rng.randint(0, 2)
        touched = rng.sample(dimensions, min(grouped + filtered, len(dimensions)))
        fact = rng.choice(facts)
        return Query(touched[:grouped], [condition(d, fact[d]) for d in touched[grouped:]])

    return [query() for _ in range(QUERIES)]
