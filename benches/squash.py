"""Measures squash and glm_fit: accuracy beside samples and statsmodels, and speed beside PyRecombine."""

import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import Synopsis, data_file, flags, parquet_table, print_table, quoted, timed

SEEDS = range(5)
FLIGHT_NUMBERS = ["delay", "distance", "hour", "month"]
METHODS = ["moments", "subset", "likelihood", "reweighted", "empirical_likelihood", "stratified", "random"]


@dataclass
class Case:
    """A logistic regression of y on the table's other columns."""

    name: str
    table: str
    predictors: str

    @property
    def model(self) -> str:
        return f"y, [{self.predictors}], family => 'binomial'"


CASES = [
    Case("Flights", "SELECT delay > 15 AS y, distance, hour, month FROM flights", "distance, hour, month"),
    Case(
        "Census",
        "SELECT high_income AS y, sex, age, wage_per_hour, capital_gains, dividends, weeks_worked "
        "FROM census",
        "sex, age, wage_per_hour, capital_gains, dividends, weeks_worked",
    ),
    Case("Sharp", "SELECT sharp AS y, a, b, c, d FROM planted", "a, b, c, d"),
    Case("Oblique", "SELECT oblique AS y, a, b, c, d FROM planted", "a, b, c, d"),
]


def write_planted(path: Path, rows: int = 300_000) -> None:
    """Two responses that one predictor, or one combination of them, nearly separates."""
    rng = np.random.default_rng(2)
    a, b, c, d = *rng.normal(size=(3, rows)), rng.lognormal(size=rows)
    sharp = rng.logistic(size=rows) < 20 * a + b - c + d / 2
    oblique = rng.logistic(size=rows) < 8 * a + 6 * b - 5 * c + d / 2 - 8
    pq.write_table(pa.table({"a": a, "b": b, "c": c, "d": d, "sharp": sharp, "oblique": oblique}), path)


def errors(synopsis: Synopsis, setup: Sequence[str], case: Case, method: str) -> str:
    extra = "response => y, family => 'binomial', " if method == "likelihood" else ""
    try:
        options = f"points => 3000, method => '{method}', {extra}"
        return summary(scores(synopsis, setup, case.table, options, case.model)[1])
    except SystemExit as failure:
        if "points are too few" not in str(failure):
            raise
        return "no match"


def regressions(synopsis: Synopsis, setup: Sequence[str]) -> None:
    print(f"Mean squared error of coefficients on 3,000 points: median (worst) of {len(SEEDS)} seeds.\n")
    rows = [[f"`{method}`", *(errors(synopsis, setup, case, method) for case in CASES)] for method in METHODS]
    print_table(["Method", *(case.name for case in CASES)], rows)


def scores(
    synopsis: Synopsis, setup: Sequence[str], table: str, options: str, model: str
) -> tuple[list[float], list[float]]:
    """For each seed, the points of a squash of `table` and its coefficients' mean squared error."""
    statements = [
        *setup,
        f"CREATE TABLE t AS {table}",
        f"CREATE TABLE whole AS SELECT * FROM glm_fit(t, {model})",
    ]
    for seed in SEEDS:
        statements += [
            f"CREATE OR REPLACE TABLE small AS SELECT * FROM squash(t, 3, {options}seed => {seed})",
            "SELECT avg(pow((part.estimate - whole.estimate) / whole.std_error, 2)) AS error, "
            "(SELECT count(*) FROM small) AS points "
            f"FROM whole JOIN glm_fit(small, {model}, weight => weight) AS part USING (term)",
        ]
    found = [rows[0] for rows in synopsis.run(statements).results() if rows and "error" in rows[0]]
    return [row["points"] for row in found], [row["error"] for row in found]


def summary(mse: Sequence[float]) -> str:
    return f"{statistics.median(mse):.2g} ({max(mse):.2g})"


def ordinary(synopsis: Synopsis, setup: Sequence[str]) -> None:
    print("Logistic regressions of high_income on census: median (worst) error.\n")
    amounts = ["wage_per_hour", "capital_gains", "dividends"]
    nine = ["high_income", "sex", "race", "marital_status", "age", "weeks_worked", *amounts]
    logarithms = [*nine[1:6], *(f"ln(1 + {amount})" for amount in amounts)]
    factors = ["sex", "race", "marital_status", "education", "occupation", "age", "weeks_worked"]
    rows = []
    for name, columns, points, predictors in [
        ("Nine columns, default points", nine, "", logarithms),
        ("All 17 columns, 3,000 points", ["*"], "points => 3000, ", factors),
    ]:
        table = f"SELECT {', '.join(columns)} FROM census"
        model = f"high_income, [{', '.join(predictors)}], family => 'binomial'"
        found = [scores(synopsis, setup, table, points + m, model) for m in ("", "method => 'random', ")]
        rows.append([name, *(summary(mse) for _, mse in found)])
    print_table(["Squashed", "Default", "`random`"], rows)

    rows = []
    for table, order, count in [("census", 3, 3000), ("randhie", 2, 2000)]:
        sizes = "count(*) AS points, pow(sum(weight), 2) / sum(weight * weight) AS effective"
        run = synopsis.run([*setup, f"SELECT {sizes} FROM squash({table}, {order}, points => {count})"])
        size = run.results()[-1][0]
        rows.append([table, str(order), size["points"], f"{size['effective']:.0f}", f"{run.seconds[-1]:.1f}"])
    print_table(["All of", "Order", "Points", "Effective sample size", "Seconds"], rows)


def regions(synopsis: Synopsis, setup: Sequence[str]) -> None:
    print("Each scheme of regions with at most 3,000 points: median points, and median (worst) error.\n")
    rows = []
    for scheme in ["adaptive", "rectangles", "spheres", "wavelet", "none"]:
        options = f"points => 3000, regions => '{scheme}', "
        found = [scores(synopsis, setup, case.table, options, case.model) for case in CASES[:3]]
        rows.append([f"`{scheme}`", *(f"{statistics.median(n):,.0f}: {summary(mse)}" for n, mse in found)])
    print_table(["Regions", *(case.name for case in CASES[:3])], rows)

    densities = {
        "Flat": "random() AS x, random() AS y",
        "Normal": "sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random()) AS x, random() AS y",
        "Flat, with a peak 1% wide": "random() / s + 0.3 * (1 - 1 / s) AS x, "
        "random() / s + 0.6 * (1 - 1 / s) AS y",
    }
    scales = "SELECT CASE WHEN value % 5 = 0 THEN 100.0 ELSE 1.0 END AS s FROM range(200000)"
    calls = [
        f"SELECT count(*) AS points FROM squash((SELECT {columns} FROM ({scales})), 3, regions => 'wavelet')"
        for columns in densities.values()
    ]
    found_points = [rows[0]["points"] for rows in synopsis.run(calls).results()]
    print_table(["Density", "Points by `wavelet`"], list(zip(densities, found_points, strict=True)))


def tails(synopsis: Synopsis, setup: Sequence[str]) -> None:
    print("Errors on 3,000 points of flights (delay, distance, hour), in standard deviations.\n")
    wanted = [("moments of order 3", None), *((f"quantile {p}", "delay") for p in (0.001, 0.01, 0.99, 0.999))]
    variants = [f"method => '{method}'" for method in METHODS if method != "likelihood"]
    variants += [
        "method => 'likelihood', response => delay",
        "regions => 'rectangles'",
        "regions => 'spheres'",
        "regions => 'wavelet'",
    ]
    variants += ["basis => 'fourier'", "transform => 'log'", "transform => 'rank'"]
    small = "SELECT * FROM squash(flights, 3, columns => [delay, distance, hour], points => 3000, {})"
    reports = [f"SELECT * FROM squash_report(flights, ({small.format(variant)}))" for variant in variants]
    rows = []
    for variant, report in zip(
        variants, synopsis.run([*setup, *reports]).results()[-len(variants) :], strict=True
    ):
        found = {(line["statistic"], line.get("column_name")): line["squashed"] for line in report}
        rows.append([f"`{variant}`", *(f"{found[key]:.2g}" for key in wanted)])
    print_table(
        ["Options", "Third moments", *(f"`delay` at {key[0].split()[1]}" for key in wanted[1:])], rows
    )


def glm_agreement(synopsis: Synopsis, setup: Sequence[str], census: Path) -> None:
    import statsmodels.api as sm

    frame = pq.read_table(census).to_pandas()
    design = sm.add_constant(frame[["age", "dividends"]].assign(male=frame["sex"] == "Male").astype(float))
    worst = 0.0
    for family, response in [
        ("Gaussian", "wage_per_hour"),
        ("Binomial", "high_income"),
        ("Poisson", "weeks_worked"),
    ]:
        for weights in (None, frame["survey_weight"]):
            model = sm.GLM(
                frame[response].astype(float), design, getattr(sm.families, family)(), freq_weights=weights
            )
            peer = model.fit(tol=1e-11, tol_criterion="params")
            options = f"family => '{family}'" + ("" if weights is None else ", weight => survey_weight")
            call = f"SELECT * FROM glm_fit(census, {response}, [age, dividends, sex], {options})"
            ours = np.array(
                [[term["estimate"], term["std_error"]] for term in synopsis.run([*setup, call]).results()[-1]]
            )
            worst = max(worst, np.abs(ours / np.column_stack([peer.params, peer.bse]) - 1).max())
    print(f"glm_fit against statsmodels on census, six models: largest relative difference {worst:.1g}.\n")


def call(table: str, columns: Sequence[str], options: str, order: int = 3) -> str:
    arguments = f"{table}, {order}, columns => [{', '.join(columns)}], {options}"
    return f"SELECT count(*) AS points FROM squash({arguments})"


def speed(synopsis: Synopsis, setup: Sequence[str], flights: Path) -> None:
    import pyrecombine

    group_by = synopsis.group_by_seconds(flights)
    print(f"Flights from Parquet. The exact GROUP BY takes {group_by * 1e3:.0f} ms.\n")
    subset = call("flights", FLIGHT_NUMBERS, "method => 'subset', regions => 'none'")
    statements = {
        "3 columns to 3,000 points": call("flights", FLIGHT_NUMBERS[:3], "points => 3000"),
        "5 columns to 3,000 points": call("flights", [*FLIGHT_NUMBERS, "weekday"], "points => 3000"),
        "`subset`, 4 columns, one region": subset,
        "`glm_fit`, logistic, 3 predictors": "SELECT * FROM "
        "glm_fit(flights, delay > 15, [distance, hour, month], family => 'binomial')",
    }
    seconds = {statement: synopsis.median(setup, statement) for statement in statements.values()}
    rows = [
        [name, f"{seconds[sql]:.3f}", f"{seconds[sql] / group_by:.1f}"] for name, sql in statements.items()
    ]
    print_table(["Work, at order 3", "Seconds", "GROUP BYs"], rows)

    values = pq.read_table(flights, columns=FLIGHT_NUMBERS).to_pandas().to_numpy(dtype=float)
    values = np.ascontiguousarray((values - values.mean(axis=0)) / values.std(axis=0))
    peer = min(timed(lambda: pyrecombine.recombine(values, degree=3)) for _ in range(2))
    print(
        f"PyRecombine, from memory: {peer:.2f} s, {peer / seconds[subset]:.0f} times as long as `subset`.\n"
    )


def width(synopsis: Synopsis, folder: Path, rows: int = 1_000_000) -> None:
    names = [f"x{column}" for column in range(20)]
    path = folder / "wide.parquet"
    normals = ", ".join(f"sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random()) AS {x}" for x in names)
    synopsis.run([f"COPY (SELECT {normals} FROM range({rows})) TO {quoted(path)}"])
    table = []
    for columns, order in [(20, 2), (10, 3)]:
        run = synopsis.run(
            [
                parquet_table("wide", path),
                call("wide", names[:columns], "seed => 1", order),
            ]
        )
        table.append(
            [columns, order, run.results()[-1][0]["points"], f"{run.seconds[-1]:.1f}", f"{run.peak_mb:.0f}"]
        )
    print(f"{rows:,} rows of normal columns, default options.\n")
    print_table(["Columns", "Order", "Points", "Seconds", "Peak MB"], table)


def scale(synopsis: Synopsis, flights: Path, folder: Path) -> None:
    rows = []
    for copies in (1, 10, 34):
        files = folder / str(copies)
        files.mkdir()
        for copy in range(copies):
            (files / f"{copy}.parquet").symlink_to(flights)
        run = synopsis.run([parquet_table("many", files), call("many", FLIGHT_NUMBERS[:3], "points => 3000")])
        rows.append([f"{3 * copies} million", f"{run.seconds[-1]:.2f}", f"{run.peak_mb:.0f}"])
    print_table(["Rows", "Seconds", "Peak MB"], rows)


def main() -> None:
    parser = flags(__doc__)
    parser.add_argument("--large", action="store_true", help="also squash 100 million rows")
    options = parser.parse_args()
    synopsis = Synopsis(options)
    flights, census = data_file(options, "flights.parquet"), data_file(options, "census.parquet")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tables = {"flights": flights, "census": census, "planted": folder / "planted.parquet"}
        tables["randhie"] = data_file(options, "randhie.parquet")
        setup = [parquet_table(table, path) for table, path in tables.items()]
        # A child's peak memory starts from this process's, so these come before the peers are loaded.
        if options.large:
            scale(synopsis, flights, folder)
        width(synopsis, folder)
        write_planted(tables["planted"])
        speed(synopsis, setup, flights)
        regressions(synopsis, setup)
        ordinary(synopsis, setup)
        regions(synopsis, setup)
        tails(synopsis, setup)
        glm_agreement(synopsis, setup, census)


if __name__ == "__main__":
    main()
