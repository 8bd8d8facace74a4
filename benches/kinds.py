"""Kinds of query for checking error bars. They share no code and no rule with the fit's own probes."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import duckdb
from workload import Query, literal


@dataclass
class Subject:
    """A table, and how to fit and ask it."""

    name: str
    categories: Sequence[str]
    ordered: Sequence[str]
    measure: str
    fit: str
    """The arguments of cube_fit after the table."""
    time: str
    """The column along which rows arrive."""
    periods: Sequence[str] = ()
    """Expressions that roll the time up."""


@dataclass
class Asked:
    query: Query
    largest: int | None = None
    """How many of the answer's largest groups are looked at, if not all."""


class Kinds:
    """Draws queries over the table t."""

    def __init__(self, db: duckdb.DuckDBPyConnection, subject: Subject, seed: int) -> None:
        self.subject, self.rng = subject, random.Random(seed)
        self.columns = [*subject.categories, *subject.ordered]
        columns = list(dict.fromkeys([*self.columns, subject.time]))
        drawn = f"SELECT {', '.join(columns)} FROM t ORDER BY hash(rowid + {seed}) LIMIT 2000"
        self.rows = [dict(zip(columns, row, strict=True)) for row in db.sql(drawn).fetchall()]

        def members(column: str, order: str) -> list[object]:
            return [
                row[0] for row in db.sql(f"SELECT {column} FROM t GROUP BY 1 ORDER BY {order}, 1").fetchall()
            ]

        self.by_size = {column: members(column, "count(*)") for column in subject.categories}
        place = (
            f"epoch({subject.time})" if subject.periods else f"dense_rank() OVER (ORDER BY {subject.time})"
        )
        db.execute(f"CREATE OR REPLACE TABLE placed AS SELECT *, {place} AS place FROM t")
        narrowest = "SELECT {0} FROM placed GROUP BY 1 ORDER BY stddev_pop(place), 1"
        self.by_span = {
            c: [row[0] for row in db.sql(narrowest.format(c)).fetchall()] for c in subject.categories
        }

    def all(self) -> dict[str, Callable[[], Asked]]:
        return {
            "Rare members": lambda: self.among_first(self.by_size, 2, self.others),
            "Single cells": lambda: Asked(Query([], self.equal(self.pick(self.rng.randint(3, 4))))),
            "Three or four filters": self.many_filters,
            "Wide ranges": lambda: self.filtered(self.rng.choice(self.subject.ordered), self.wide),
            "Exclusions": lambda: self.filtered(self.rng.choice(self.subject.categories), self.excluding),
            "Time ranges": lambda: self.filtered(self.subject.time, self.between),
            "Roll-ups of time": self.roll_up,
            "The largest five groups": self.largest,
            "Late or seasonal members": lambda: self.among_first(self.by_span, 5, self.over_time),
        }

    def pick(self, count: int, *taken: str) -> list[str]:
        others = [column for column in self.columns if column not in taken]
        return self.rng.sample(others, min(count, len(others)))

    def others(self, taken: str) -> list[str]:
        return self.pick(2, taken)

    def over_time(self, taken: str) -> list[str]:
        return [self.period(), *self.pick(1, taken, self.subject.time)]

    def period(self) -> str:
        return self.rng.choice(self.subject.periods or [self.subject.time])

    def values(self, column: str, count: int) -> list[str]:
        values = sorted(row[column] for row in self.rng.sample(self.rows, count))
        return [literal(value if isinstance(value, int | float) else str(value)) for value in values]

    def equal(self, columns: Sequence[str]) -> list[str]:
        row = self.rng.choice(self.rows)
        return [f"{column} = {literal(row[column])}" for column in columns]

    def between(self, column: str) -> str:
        return "{} BETWEEN {} AND {}".format(column, *self.values(column, 2))

    def wide(self, column: str) -> str:
        low, *_, high = self.values(column, 5)
        return f"{column} BETWEEN {low} AND {high}"

    def excluding(self, column: str) -> str:
        return f"{column} NOT IN ({', '.join(self.values(column, self.rng.randint(1, 3)))})"

    def any_filter(self, column: str) -> str:
        return self.between(column) if column in self.subject.ordered else self.equal([column])[0]

    def grouped(self, groups: Sequence[str], filters: list[str]) -> Query:
        """A number with many values is grouped by its hundreds."""
        many = {c for c in self.subject.ordered if len({row[c] for row in self.rows}) > 100}
        return Query([f"floor({g} / 100.0)" if g in many else g for g in groups], filters)

    def filtered(self, column: str, condition: Callable[[str], str]) -> Asked:
        *groups, other = self.pick(self.rng.randint(2, 3), column)
        return Asked(self.grouped(groups, [condition(column), self.any_filter(other)]))

    def many_filters(self) -> Asked:
        group, *filtered = self.pick(self.rng.randint(4, 5))
        return Asked(self.grouped([group], [self.any_filter(column) for column in filtered]))

    def roll_up(self) -> Asked:
        group, other = self.pick(2, self.subject.time)
        return Asked(self.grouped([self.period(), group], [self.any_filter(other)]))

    def largest(self) -> Asked:
        *groups, first, second = self.pick(self.rng.randint(3, 4))
        return Asked(self.grouped(groups, [self.any_filter(first), self.any_filter(second)]), largest=5)

    def among_first(
        self, ranked: dict[str, list[object]], part: int, groups: Callable[[str], list[str]]
    ) -> Asked:
        column = self.rng.choice(self.subject.categories)
        member = self.rng.choice(ranked[column][: 1 + len(ranked[column]) // part])
        return Asked(self.grouped(groups(column), [f"{column} = {literal(member)}"]))
