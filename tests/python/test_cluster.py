"""A cluster's settings, failures and security, with real processes on loopback."""

import signal
import subprocess

import pytest
from processes import attempt, cluster, running, sql

DATA = """COPY (SELECT value AS n, '2024-03-0' || (value % 9 + 1) || ' 20:00:00' AS t FROM range(4000))
          TO 'data.parquet'"""
TOTAL = "SELECT sum(n) FROM (SELECT n % 10 AS k, sum(n) AS n FROM 'data.parquet' GROUP BY k)"


@pytest.fixture
def folder(tmp_path):
    sql(tmp_path, DATA)
    return tmp_path


def test_executors_follow_the_settings_and_read_csv_as_the_client_does(folder):
    (folder / "csv").mkdir()
    (folder / "csv/a.csv").write_text("Sales\n\nshop;price\nA;1,5\n;\n")
    (folder / "csv/b.csv").write_text("price,shop\n2,B\nNA,B\n")
    (folder / "bytes.csv").write_text("n\n1\n")
    times = [
        "to_timestamp(CAST(t AS TIMESTAMP))",
        "CAST(t AS TIMESTAMPTZ)",
        "date_trunc('day', to_timestamp_seconds(n))",
        "from_unixtime(n)",
    ]
    columns = ", ".join(f"min({time}) AS c{index}" for index, time in enumerate(times))
    zoned = (
        f"SELECT {columns}, sum(to_unixtime(t)), max(date_part('hour', to_timestamp(n))) FROM 'data.parquet'"
    )
    with cluster(folder) as (url, scheduler, _):
        for jobs, script in enumerate(
            [
                f"SET datafusion.execution.time_zone = '+09:00'; {zoned}",
                f"SET datafusion.execution.time_zone = 'America/New_York'; {zoned}",
                zoned,
                "SET datafusion.sql_parser.default_null_ordering = 'nulls_first'; "
                "SELECT nullif(n % 3, 1) AS k FROM 'data.parquet' GROUP BY k ORDER BY k",
                "SET datafusion.sql_parser.parse_float_as_decimal = true; "
                "SELECT sum(n * 0.1) FROM 'data.parquet'",
                "SET datafusion.catalog.has_header = false; SELECT count(column_1) FROM 'bytes.csv'",
                "SELECT shop, sum(price * 2) FROM 'cs*/*.csv' GROUP BY shop ORDER BY shop",
            ],
            start=1,
        ):
            assert sql(folder, script, "--cluster", url) == sql(folder, script), script
            assert scheduler.count("Job queued") == jobs, script


@pytest.mark.parametrize("paused", ["executor", "scheduler"])
def test_an_executor_joins_again_after_a_pause(folder, paused):
    with cluster(folder) as (url, scheduler, [executor]):
        child = executor.child if paused == "executor" else scheduler.child
        child.send_signal(signal.SIGSTOP)
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(13)
        child.send_signal(signal.SIGCONT)
        with pytest.raises(subprocess.TimeoutExpired):
            executor.child.wait(2)
        assert sql(folder, TOTAL, "--cluster", url) == [(7_998_000,)]
        executor.child.terminate()
        assert executor.child.wait(30) == 0


def test_a_cancelled_statement_cancels_its_job(folder):
    endless = "SELECT max(a.n * b.n % 7 + c.n) FROM 'data.parquet' a, 'data.parquet' b, 'data.parquet' c"
    with cluster(folder) as (url, scheduler, [executor]):
        with running(folder / "client.log", "--cluster", url, "-c", endless) as client:
            executor.logged("Execute task")
            client.child.send_signal(signal.SIGINT)
            assert client.child.wait(30) == 1
        scheduler.logged("cancellation request")
        assert sql(folder, TOTAL, "--cluster", url) == [(7_998_000,)]


@pytest.mark.parametrize("role", ["scheduler", "executor"])
def test_an_open_address_without_tls_is_refused_before_it_is_bound(tmp_path, role):
    done = attempt(tmp_path, role, "--listen", "0.0.0.0:0")
    assert done.returncode == 1
    assert "needs mutual TLS" in done.stderr and "--allow-plaintext" in done.stderr


def certify(folder, name):
    """Makes an authority, and a certificate that it signs."""
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for options in [
        f"-subj /CN={name}-ca -keyout {name}-ca.key -out {name}-ca.pem",
        f"-subj /CN={name} -keyout {name}.key -out {name}.pem -CA {name}-ca.pem -CAkey {name}-ca.key "
        "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
    ]:
        subprocess.run(f"{request} {options}".split(), cwd=folder, check=True, capture_output=True)


def test_mutual_tls_admits_only_the_authoritys_certificates(folder):
    certify(folder, "own")
    certify(folder, "other")

    def flags(prefix, name):
        return [f"--{prefix}-cert={name}.pem", f"--{prefix}-key={name}.key", f"--{prefix}-ca=own-ca.pem"]

    with cluster(folder, *flags("tls", "own"), size=2) as (url, _, executors):
        assert sql(folder, TOTAL, "--cluster", url, *flags("cluster", "own")) == [(7_998_000,)]
        assert all(executor.count("Execute task") for executor in executors)
        for stranger in [
            ["-c", TOTAL, "--cluster", url],
            ["-c", TOTAL, "--cluster", url, *flags("cluster", "other")],
            ["executor", "--scheduler", url, *flags("tls", "other")],
        ]:
            assert "cannot reach the scheduler" in attempt(folder, *stranger).stderr

        for address in executors[0].logged("Executor listening on ").split(",")[0].split(" and "):
            client = f"openssl s_client -connect {address} -CAfile own-ca.pem -ign_eof"
            refused = subprocess.run(client.split(), cwd=folder, capture_output=True, text=True, input="")
            assert "certificate required" in refused.stderr
