"""Drives `synopsis serve` with the real ADBC driver."""

import signal
import subprocess
import threading

import adbc_driver_flightsql.dbapi as flight_sql
import pandas as pd
import pyarrow as pa
import pytest
from adbc_driver_flightsql import ConnectionOptions, DatabaseOptions
from processes import LOGIN, connect, rows, serving

COOKIES = {DatabaseOptions.WITH_COOKIE_MIDDLEWARE.value: "true"}
BEARER = {DatabaseOptions.AUTHORIZATION_HEADER.value: "Bearer secret"}
INIT = """
COPY (SELECT value % 7 AS day, 'shop ' || (value % 21) AS shop, value % 10 * 1.5 AS price FROM range(2100))
  TO 'sales.parquet';
CREATE EXTERNAL TABLE sales STORED AS PARQUET LOCATION 'sales.parquet';
SELECT count(*) FROM nmf_fit(sales, [day, shop], 7, measures => [price], name => 'sales_cube');
SET synopsis.max_cells = 5000;
"""


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), INIT) as (uri, _):
        yield uri


@pytest.fixture
def db(uri):
    with connect(uri) as db:
        yield db


def test_statements_take_effect_though_nobody_reads_their_results(db):
    with db.cursor() as cursor:
        cursor.execute("CREATE TABLE many AS SELECT value % 5 AS k FROM range(500000)")
        cursor.execute("INSERT INTO many SELECT * FROM many")
        cursor.execute("SELECT * FROM nmf_fit(many, [k], 1, name => 'many_cube')")
        cursor.execute("SELECT count(*) FROM many_cube WHERE k = 2")
        assert cursor.fetchall() == [(200_000,)]


def test_a_cube_and_its_parquet_source_read_into_pandas(db):
    sql = "SELECT shop, count(*) AS n, avg(price) AS price FROM {} GROUP BY shop ORDER BY shop"
    exact, cube = (frame(db, sql.format(table)) for table in ("sales", "sales_cube"))
    assert len(exact) == 21
    pd.testing.assert_frame_equal(cube, exact)


def frame(db, sql):
    with db.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetch_df()


def test_estimates_are_marked(db):
    with db.cursor() as cursor:
        cursor.execute("SELECT shop, count(*) FROM sales_cube WHERE day = 3 GROUP BY shop")
        marks = cursor.fetch_arrow_table().schema.metadata
    assert marks == {b"synopsis.estimated": b"true", b"synopsis.cubes": b"sales_cube"}


@pytest.mark.parametrize("mark", ["$1", "?"])
def test_parameters_are_bound(db, mark):
    with db.cursor() as cursor:
        for shop, count in [("shop 3", 100), ("' OR true --", 0), (None, 0)]:
            cursor.execute(f"SELECT count(*) FROM sales_cube WHERE shop = {mark}", (shop,))
            assert cursor.fetchall() == [(count,)]


def test_an_update_runs_for_each_row_of_parameters(db):
    values = [(1, "a", 0.5), (2, None, 2.0), (None, "c", None)]
    with db.cursor() as cursor:
        cursor.execute("CREATE TABLE notes (id INT, note VARCHAR, score REAL)")
        cursor.executemany("INSERT INTO notes VALUES (?, ?, ?)", values)
        assert cursor.rowcount == 3
        cursor.execute("UPDATE notes SET id = ? WHERE note = ?", (3, "c"))
        cursor.execute("UPDATE notes SET score = id * ? WHERE id = 3", (1.5,))
        cursor.execute("INSERT INTO notes SELECT ? + 1, ?, score FROM notes WHERE id = 1", (3, "d"))
    assert rows(db, "SELECT * FROM notes ORDER BY id") == [*values[:2], (3, "c", 4.5), (4, "d", 0.5)]


def test_a_frame_is_uploaded(db):
    with db.cursor() as cursor:
        assert cursor.adbc_ingest("up", pa.table({"n": [1, 2], "word": ["a", None]})) == 2
        cursor.adbc_ingest("up", pa.table({"word": ["c"], "n": pa.array([3], pa.int8())}), mode="append")
        assert rows(db, "SELECT * FROM up ORDER BY n") == [(1, "a"), (2, None), (3, "c")]
        for table, mode, words in [
            ("up", "create", "exists"),
            ("up", "append", "has no column other"),
            ("absent", "append", "there is no table"),
        ]:
            with pytest.raises(flight_sql.Error, match=words):
                cursor.adbc_ingest(table, pa.table({"other": [1]}), mode=mode)
    pd.DataFrame({"x": [0.5, 1.5]}).to_sql("up", db, if_exists="replace", index=False)
    assert rows(db, "SELECT * FROM up") == [(0.5,), (1.5,)]


def test_a_batch_with_a_few_long_rows_is_split_by_its_bytes(db):
    text = "repeat('x', CASE WHEN value < 20 THEN 1000000 ELSE 1 END)"
    for column in [text, f"make_array({text})"]:
        assert len(rows(db, f"SELECT {column} FROM range(8000)")) == 8000


def test_session_options_are_settings(uri):
    with connect(uri, BEARER | COOKIES) as db:
        option = ConnectionOptions.OPTION_SESSION_OPTION_PREFIX.value + "synopsis.max_cells"
        db.adbc_connection.set_options(**{option: "10"})
        assert rows(db, "SHOW synopsis.max_cells")[0][1] == "10"
        assert db.adbc_current_catalog == "datafusion"
        with pytest.raises(flight_sql.Error):
            db.adbc_connection.set_options(**{option: "5001"})


def test_tables_are_listed_with_their_columns(db):
    [catalog] = db.adbc_get_objects(table_name_filter="sales%").read_all().to_pylist()
    [schema] = catalog["catalog_db_schemas"]
    columns = {
        t["table_name"]: [c["column_name"] for c in t["table_columns"]] for t in schema["db_schema_tables"]
    }
    assert columns == {"sales": ["day", "shop", "price"], "sales_cube": ["day", "shop", "price"]}
    assert db.adbc_get_table_schema("sales").field("shop").type == "string"
    assert db.adbc_get_table_types() == ["TABLE", "VIEW"]
    assert db.adbc_get_info()["vendor_name"] == "datafusion-synopsis"


@pytest.mark.parametrize("options", [LOGIN, BEARER | COOKIES])
def test_set_belongs_to_one_client(uri, db, options):
    with connect(uri, options) as own:
        rows(own, "SET synopsis.max_cells = 10")
        assert [rows(each, "SHOW synopsis.max_cells")[0][1] for each in (own, db)] == ["10", "5000"]


def test_refusals_reach_the_caller(uri, db):
    for options in [{}, LOGIN | {"password": "wrong"}]:
        with (
            pytest.raises(flight_sql.Error, match="token is missing or wrong"),
            connect(uri, options) as other,
        ):
            rows(other, "SELECT 1")
    with connect(uri, BEARER) as other, pytest.raises(flight_sql.Error, match="keeps no session"):
        other.cursor().execute("SET synopsis.max_cells = 10")
    with pytest.raises(flight_sql.Error, match="outside the folders"):
        rows(db, "SELECT * FROM 'sales.parquet'")


def test_a_long_chain_does_not_overflow_the_stack(db):
    with pytest.raises(flight_sql.Error, match="too long a chain"):
        rows(db, "SELECT 1" + " + 1" * 100_000)
    assert rows(db, "SELECT 1" + " ::INT" * 1000 + " AS n") == [(1,)]


def test_read_only_starts_after_the_init_script(tmp_path):
    with serving(tmp_path, INIT, "--read-only", "--allow-dir", ".") as (uri, _), connect(uri) as db:
        assert rows(db, "SELECT count(*) FROM sales_cube") == rows(db, "SELECT count(*) FROM 'sales.parquet'")
        for sql in ["DROP TABLE sales_cube", "SELECT * FROM nmf_fit(sales, [day], 1, name => 'c')"]:
            with pytest.raises(flight_sql.Error, match="read-only"):
                rows(db, sql)
        with db.cursor() as cursor, pytest.raises(flight_sql.Error, match="read-only"):
            cursor.adbc_ingest("more", pa.table({"n": [1]}))


def test_tls(tmp_path):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    subprocess.run([*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    trust = {DatabaseOptions.TLS_ROOT_CERTS.value: (tmp_path / "cert.pem").read_text()}
    with serving(tmp_path, INIT, "--tls-cert", "cert.pem", "--tls-key", "key.pem") as (uri, _):
        with connect(uri, LOGIN | trust) as db:
            assert rows(db, "SELECT count(*) FROM sales_cube") == [(2100,)]
        with pytest.raises(flight_sql.Error):
            connect(uri.replace("+tls", ""))


# The driver cannot close its statement once the server is gone, and complains of that.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_sigterm_cancels_what_does_not_finish(tmp_path):
    with serving(tmp_path, INIT) as (uri, process), connect(uri) as db:
        threading.Timer(0.5, process.child.send_signal, [signal.SIGTERM]).start()
        with pytest.raises(flight_sql.Error):
            rows(db, "SELECT * FROM nmf_fit((SELECT value % 2 AS k FROM range(1000000000000000)), [k], 1)")
        assert process.child.wait(30) == 0
        assert process.log.read_text().endswith(f"{uri}\n")
