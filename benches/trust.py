"""Checks error bars, `max_error` and refreshed cubes against exact answers, on the accuracy workload."""

import shutil
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import duckdb
import workload
from accuracy import CENSUS_DIMENSIONS, Case, errors
from common import FLIGHT_DIMENSIONS, Row, Synopsis, data_file, flags, parquet_table, print_table, quoted

FLIGHTS = Case("flights.parquet", FLIGHT_DIMENSIONS, 100, ["delay"])
CENSUS = Case("census.parquet", CENSUS_DIMENSIONS, 32)
FORMULAS = {
    FLIGHTS.file: "formula => 'origin*destination*hour, month*weekday*hour'",
    CENSUS.file: "criterion => 'bic'",
}
MAX_ERRORS = (0.01, 0.05, 0.2)

Answers = Sequence[list[Row]]


def fits(case: Case) -> dict[str, str]:
    """For each kind of cube, a statement that fits t as c."""
    arguments = f"t, [{', '.join(case.dimensions)}], measures => [{', '.join(case.measures)}], name => 'c'"
    calls = {
        "`nmf_fit`": f"nmf_fit({arguments}, M => 64)",
        "`loglinear_fit`": f"loglinear_fit({arguments}, {FORMULAS[case.file]})",
        "`cube_fit`": f"cube_fit({arguments}, max_bytes => {case.kib * 1024})",
    }
    return {kind: f"SELECT count(*) FROM {call}" for kind, call in calls.items()}


class Exam:
    """A workload, and its exact answers."""

    def __init__(self, case: Case, path: Path, seed: int) -> None:
        self.case, self.queries = case, workload.generate(path, case.dimensions, seed)
        self.columns = {"n": "count(*)"}
        for measure in case.measures:
            self.columns |= {f"sum_{measure}": f"sum({measure})", measure: f"avg({measure})"}
        self.aggregates = case.aggregates() + "".join(f", sum({m}) AS sum_{m}" for m in case.measures)
        db = duckdb.connect()
        db.execute(f"CREATE TABLE t AS FROM {quoted(path)}")
        self.exact = [db.sql(q.sql("t", self.aggregates)).to_arrow_table().to_pylist() for q in self.queries]

    def with_bars(self) -> list[str]:
        bars = "".join(f", {sql.replace('(', '_error(')} AS bar_{name}" for name, sql in self.columns.items())
        return [query.sql("c", self.aggregates + bars) for query in self.queries]

    def count_errors(self, answers: Answers) -> list[float]:
        return [errors(self.case, *each)[0] for each in zip(self.queries, answers, self.exact, strict=True)]

    def coverage(self, answers: Answers, column: str) -> tuple[float, float]:
        """The share of estimated groups whose bar holds the truth, and the mean bar over the mean error."""
        bars, misses = [], []
        for query, answer, exact in zip(self.queries, answers, self.exact, strict=True):
            truth = {tuple(row[g] for g in query.groups): row[column] for row in exact}
            for row in answer if any(row["bar_n"] for row in answer) else []:
                # An invented group has no average to compare with.
                value = truth.get(
                    tuple(row[g] for g in query.groups), None if column in self.case.measures else 0
                )
                if value is not None and row[column] is not None:
                    bars.append(row[f"bar_{column}"])
                    misses.append(abs(row[column] - float(value)))
        held = statistics.mean(miss <= bar for miss, bar in zip(misses, bars, strict=True))
        return held, sum(bars) / sum(misses)


def check_bars(synopsis: Synopsis, exam: Exam, path: Path) -> list[list[str]]:
    rows = []
    for kind, fit in fits(exam.case).items():
        answers = synopsis.run([parquet_table("t", path), fit, *exam.with_bars()]).results()[1:]
        for column, sql in exam.columns.items():
            held, width = exam.coverage(answers, column)
            rows.append([path.stem, kind, f"`{sql}`", f"{held:.1%}", f"{width:.1f}"])
    return rows


def check_max_error(synopsis: Synopsis, exam: Exam, path: Path) -> list[list[str]]:
    case = Case(exam.case.file, exam.case.dimensions, exam.case.kib)
    statements = [parquet_table("t", path), fits(case)["`cube_fit`"]]
    for limit in MAX_ERRORS:
        statements.append(f"SET synopsis.max_error = {limit}")
        statements += [prefix + query.sql("t") for query in exam.queries for prefix in ("EXPLAIN ", "")]
    run = synopsis.run(statements)
    results, rows, each = run.results()[1:], [], 2 * len(exam.queries)
    for index, limit in enumerate(MAX_ERRORS):
        mine, seconds = results[index * each :][:each], run.seconds[4 + index * (each + 1) :][:each:2]
        scored = zip(exam.queries, mine[::2], mine[1::2], exam.exact, seconds, strict=True)
        rewritten = [
            (errors(case, q, answer, exact)[0], s)
            for q, plan, answer, exact, s in scored
            if "CubeScan" in str(plan)
        ]
        kept = statistics.mean(error <= limit for error, _ in rewritten)
        time = statistics.median(s for _, s in rewritten)
        rows.append(
            [
                path.stem,
                str(limit),
                f"{len(rewritten) / len(exam.queries):.0%}",
                f"{kept:.1%}",
                f"{time * 1e3:.2f}",
            ]
        )
    return rows


def check_refresh(synopsis: Synopsis, exam: Exam, path: Path) -> list[list[str]]:
    """Flights arrives a month at a time, and the last one or five months come by refresh."""
    rows = []
    with tempfile.TemporaryDirectory() as name:
        months, table, cube = Path(name, "months"), Path(name, "table"), Path(name, "store")
        months.mkdir()
        counts = duckdb.execute(f"SELECT month FROM {quoted(path)} GROUP BY 1 ORDER BY 1").fetchall()
        # The data ends on the first day of its last month, so that goes with the month before.
        parts = [f"month = {month}" for (month,) in counts[:-2]] + [f"month >= {counts[-2][0]}"]
        for index, part in enumerate(parts):
            duckdb.execute(
                f"COPY (FROM {quoted(path)} WHERE {part}) TO {quoted(months / f'{index}.parquet')}"
            )
        files = sorted(months.iterdir())

        def run(statements: Sequence[str], arrived: Sequence[Path]) -> tuple[float, list[list[Row]]]:
            for file in arrived:
                (table / file.name).hardlink_to(file)
            done = synopsis.run([parquet_table("t", table), *statements], arguments=["--store", str(cube)])
            return done.seconds[1], done.results()[1:]

        for kind, fit in fits(exam.case).items():
            figures = []
            for refreshes in (0, 1, 5):
                for folder in (table, cube):
                    shutil.rmtree(folder, ignore_errors=True)
                    folder.mkdir()
                seconds, _ = run([fit], files[: len(files) - refreshes])
                for file in files[len(files) - refreshes :]:
                    seconds, _ = run(["SELECT count(*) FROM cube_refresh(c)"], [file])
                _, answers = run(["SELECT 1", *exam.with_bars()], [])
                figures.append(
                    (seconds, statistics.mean(exam.count_errors(answers)), exam.coverage(answers, "n")[0])
                )
            (refit, refit_error, _), *refreshed = figures
            for refreshes, (seconds, error, held) in zip((1, 5), refreshed, strict=True):
                rows.append(
                    [
                        kind,
                        str(refreshes),
                        f"{seconds:.2f}",
                        f"{refit / seconds:.1f}",
                        f"{error / refit_error:.2f}",
                        f"{held:.1%}",
                    ]
                )
    return rows


def main() -> None:
    parser = flags(__doc__)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    synopsis = Synopsis(options)
    paths = [data_file(options, case.file) for case in (FLIGHTS, CENSUS)]
    exams = [
        (Exam(case, path, options.seed), path) for case, path in zip((FLIGHTS, CENSUS), paths, strict=True)
    ]
    print_table(
        ["Table", "Cube", "Aggregate", "Held", "Bar over error"],
        [r for e in exams for r in check_bars(synopsis, *e)],
    )
    print_table(
        ["Table", "`max_error`", "Rewritten", "Kept", "Median ms"],
        [r for e in exams for r in check_max_error(synopsis, *e)],
    )
    print_table(
        ["Cube", "Refreshes", "Seconds", "Times faster", "Error over a refit's", "Held"],
        check_refresh(synopsis, *exams[0]),
    )


if __name__ == "__main__":
    main()
