"""Tables and cubes in S3, on a mock on loopback. Every process gets its endpoint and dummy keys."""

import sys
import uuid
from contextlib import ExitStack
from types import SimpleNamespace

import adbc_driver_flightsql.dbapi as flight_sql
import boto3
import pytest
from processes import attempt, cluster, connect, rows, running, serving, sql

KEY, SECRET = "dummy-key-id", "dummy-secret-key"
FIT = "SELECT facts, fresh FROM cube_fit(sales, [day, shop], name => 'c')"


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    log = tmp_path_factory.mktemp("moto") / "log"
    with running(log, "-m", "moto.server", "-H", "127.0.0.1", "-p", "0", program=sys.executable) as mock:
        yield mock.logged("Running on ")


@pytest.fixture
def lake(endpoint, tmp_path):
    """A new bucket with 100 sales."""
    environment = {
        "AWS_ENDPOINT": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
    }
    client = boto3.client(
        "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET
    )
    bucket = uuid.uuid4().hex
    client.create_bucket(Bucket=bucket)
    url = f"s3://{bucket}"

    def run(script, *flags):
        return sql(tmp_path, script, *flags, environment=environment)

    def add(year):
        sales = "SELECT value % 7 AS day, value % 3 AS shop FROM range(100)"
        run(f"COPY ({sales}) TO '{url}/sales/year={year}/0.parquet'")

    add(2023)
    table = f"CREATE EXTERNAL TABLE sales STORED AS PARQUET LOCATION '{url}/sales/';"
    return SimpleNamespace(
        url=url, bucket=bucket, client=client, environment=environment, run=run, add=add, table=table
    )


@pytest.mark.parametrize("through", ["command line", "server", "cluster"])
def test_a_cube_is_stored_found_stale_and_refreshed(lake, tmp_path, through):
    flags = ["--store", f"{lake.url}/cubes"]
    with ExitStack() as stack:
        if through == "cluster":
            url, scheduler, _ = stack.enter_context(cluster(tmp_path, environment=lake.environment))
            flags += ["--cluster", url]
        if through == "server":
            uri, _ = stack.enter_context(serving(tmp_path, lake.table, *flags, environment=lake.environment))
            db = stack.enter_context(connect(uri))

        def run(statement):
            return rows(db, statement) if through == "server" else lake.run(lake.table + statement, *flags)

        assert run(FIT) == [(100, True)]
        assert run("SELECT fresh FROM cubes()") == [(True,)]
        lake.add(2024)
        assert run("SELECT fresh FROM cubes()") == [(False,)]
        assert run("SELECT facts, fresh FROM cube_refresh(c)") == [(200, True)]
        assert through != "cluster" or scheduler.count("Job queued") >= 2

    assert lake.run("SELECT count(*) FROM c", *flags[:2]) == [(200,)]
    stored = lake.client.get_object(Bucket=lake.bucket, Key="cubes/c.cube")["Body"].read()
    assert KEY.encode() not in stored and SECRET.encode() not in stored
    assert lake.run("DROP TABLE c; SELECT count(*) FROM cubes()", *flags[:2]) == [(0,)]
    assert lake.client.list_objects_v2(Bucket=lake.bucket, Prefix="cubes")["KeyCount"] == 0
    assert not (tmp_path / "s3:").exists()


def test_two_writers_lose_no_update(lake, tmp_path):
    store = ["--store", f"{lake.url}/cubes"]
    update = "SELECT facts FROM cube_update(c, (SELECT 1 AS day, 1 AS shop))"
    lake.run(lake.table + FIT, *store)
    with serving(tmp_path, "", *store, environment=lake.environment) as (uri, _), connect(uri) as db:
        assert rows(db, update) == [(101,)]
        assert lake.run(update, *store) == [(102,)]
        with pytest.raises(flight_sql.Error, match="another process has changed the cube c"):
            rows(db, update)
    assert lake.run("SELECT count(*) FROM c", *store) == [(102,)]


def test_cube_files_patterns_and_csv(lake):
    lake.add(2024)
    lake.client.put_object(Bucket=lake.bucket, Key="a b.csv", Body="shop;price\nA;1,5\nB;2\n")
    file = f"{lake.url}/saved/c.cube"
    lake.run(f"{lake.table} {FIT}; SELECT * FROM cube_save(c, '{file}')")
    for script, expected in [
        (f"CREATE EXTERNAL TABLE d STORED AS CUBE LOCATION '{file}'; SELECT count(*) FROM d", 200),
        (f"SELECT count(*) FROM '{file}'", 200),
        (f"SELECT count(*) FROM '{lake.url}/sales' WHERE year = '2024'", 100),
        (f"SELECT count(DISTINCT year) FROM '{lake.url}/sales/*/*.parquet'", 2),
        (f"SELECT count(*) FROM '{lake.url}/sales/*3/*.parquet'", 100),
        (f"SELECT sum(price) FROM '{lake.url}/*.csv'", 3.5),
    ]:
        assert lake.run(script) == [(expected,)], script


def test_http_reads_a_public_file(lake, endpoint):
    lake.client.put_object(Bucket=lake.bucket, Key="open.csv", Body="n\n1\n2\n", ACL="public-read")
    assert lake.run(f"SELECT sum(n) FROM '{endpoint}/{lake.bucket}/open.csv'") == [(3,)]


def test_errors_name_the_cause_and_no_credential(lake, endpoint, tmp_path):
    with_password = endpoint.replace("//", f"//me:{SECRET}@")
    for arguments, words in [
        (["-c", f"SELECT * FROM '{with_password}/x.csv'"], "cannot have a user, a password"),
        (["-c", f"SELECT * FROM '{endpoint}/x.csv?signature={SECRET}'"], "cannot have a user, a password"),
        (["-c", "SELECT 1", "--store", "s3://no-such-bucket/cubes"], "NoSuchBucket"),
        (["-c", "SELECT 1", "--store", "s4://lake/cubes"], "s4:// is not a kind of storage"),
    ]:
        error = attempt(tmp_path, *arguments, environment=lake.environment).stderr
        assert words in error and SECRET not in error and KEY not in error, error
    assert list(tmp_path.iterdir()) == []


def test_clients_reach_only_the_allowed_prefixes(lake, endpoint, tmp_path):
    allowed = ["--allow-dir", f"{lake.url}/open"]
    with (
        serving(tmp_path, lake.table, *allowed, environment=lake.environment) as (uri, _),
        connect(uri) as db,
    ):
        assert rows(db, FIT) == [(100, True)]
        rows(db, f"COPY sales TO '{lake.url}/open/a/copy.parquet'")
        rows(db, f"SELECT * FROM cube_save(c, '{lake.url}/open/c.cube')")
        assert rows(db, f"SELECT count(*) FROM '{lake.url}/open/*/*.parquet'") == [(100,)]
        for statement in [
            f"SELECT * FROM '{lake.url}/sales/year=2023/0.parquet'",
            f"SELECT * FROM '{lake.url}/open/../sales/'",
            f"SELECT * FROM '{lake.url}/*/*/*.parquet'",
            f"SELECT * FROM '{endpoint}/{lake.bucket}/open/a/copy.parquet'",
            f"COPY sales TO '{lake.url}/opened/copy.parquet'",
            f"SELECT * FROM cube_save(c, '{lake.url}/c.cube')",
            "INSERT INTO sales SELECT * FROM sales",
        ]:
            with pytest.raises(flight_sql.Error, match="outside the folders"):
                rows(db, statement)
