"""Times lca_fit beside R's poLCA, standard errors included, on a simulated survey with missing answers."""

import resource
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import Synopsis, flags, print_table, quoted

PEOPLE, ITEMS, ANSWERS, CLASSES, MISSING = 100_000, 12, 4, 4, 0.06
NAMES = [f"q{item}" for item in range(1, ITEMS + 1)]
REPEATS = 5


def write_survey(path: Path) -> None:
    """Classes of unequal size, whose answer probabilities are drawn from a Dirichlet distribution."""
    rng = np.random.default_rng(0)
    shares = np.arange(CLASSES, 2 * CLASSES)
    classes = rng.choice(CLASSES, PEOPLE, p=shares / shares.sum())
    cumulative = rng.dirichlet(np.full(ANSWERS, 2.0), (CLASSES, ITEMS)).cumsum(axis=2)[classes]
    answers = 1 + (rng.random((PEOPLE, ITEMS, 1)) > cumulative[:, :, :-1]).sum(axis=2)
    texts = np.where(rng.random(answers.shape) < MISSING, "", answers.astype(str))
    path.write_text("".join(",".join(row) + "\n" for row in [NAMES, *texts]))


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fit(synopsis: Synopsis, survey: Path, options: str) -> tuple[float, float, float]:
    """The median seconds of the statement, those of CPU for its whole process, and the log-likelihood."""
    statements = [
        f"CREATE TABLE survey AS SELECT * FROM {quoted(survey)}",
        f"SELECT * FROM lca_fit(survey, [{', '.join(NAMES)}], {CLASSES}, name => 'c'{options})",
        "SELECT log_likelihood FROM cubes()",
    ]
    before = children_cpu_seconds()
    runs = [synopsis.run(statements) for _ in range(REPEATS)]
    cpu = (children_cpu_seconds() - before) / REPEATS
    return statistics.median(run.seconds[1] for run in runs), cpu, runs[0].results()[-1][0]["log_likelihood"]


def main() -> None:
    parser = flags(__doc__)
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has the package poLCA")
    parser.add_argument("--no-peer", action="store_true", help="skip poLCA, which takes about a minute")
    options = parser.parse_args()
    synopsis = Synopsis(options)
    with tempfile.TemporaryDirectory() as folder:
        survey = Path(folder, "survey.csv")
        write_survey(survey)
        results = {
            "lca_fit": fit(synopsis, survey, ""),
            "lca_fit, restarts => 1": fit(synopsis, survey, ", restarts => 1"),
        }
        if not options.no_peer:
            command = [options.rscript, str(Path(__file__).with_suffix(".R")), str(survey), str(CLASSES)]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
            seconds, cpu, likelihood, iterations = map(float, output.split())
            results[f"poLCA, one start, {iterations:.0f} iterations"] = seconds, cpu, likelihood
    rows = [[name, f"{wall:.3f}", f"{cpu:.3f}", f"{ll:.3f}"] for name, (wall, cpu, ll) in results.items()]
    print_table(["Fit", "Seconds", "CPU seconds", "Log-likelihood"], rows)


if __name__ == "__main__":
    main()
