"""The Python package, as a user imports it."""

import datetime as dt
import io
import os
import re
import signal
import subprocess
import sys
import threading
from decimal import Decimal
from pathlib import Path

import datafusion_synopsis
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from datafusion_synopsis import Error

ROOT = Path(__file__).parents[2]
ENDLESS = "SELECT * FROM nmf_fit((SELECT value % 2 AS k FROM range(1000000000000000)), [k], 1)"


@pytest.fixture
def session():
    return datafusion_synopsis.connect()


def rows(result):
    return [tuple(row.values()) for row in result.to_arrow().to_pylist()]


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    names = {}
    exec("\n".join(blocks), names)
    late = names["frame"].query("hour >= 18").groupby("origin").size()
    assert names["result"].to_pandas().set_index("origin")["n"].to_dict() == pytest.approx(
        late.to_dict(), 0.05
    )
    assert (tmp_path / "kinds.svg").read_text().startswith("<svg")


def test_the_command_comes_with_it():
    command = [sys.executable, "-m", "datafusion_synopsis", "--format", "csv", "-c"]
    assert subprocess.run([*command, "SELECT 1 AS n"], capture_output=True, text=True).stdout == "n\n1\n"
    assert subprocess.run([*command, "SELEKT"], capture_output=True).returncode == 1


def test_any_frame_or_file_is_a_table(session, tmp_path):
    data = {"k": ["a", "b", "a"], "x": [1, 2, 4]}
    file = tmp_path / "it's.csv"
    file.write_text("k;x\na;1\nb;2\na;4\n")
    categorical = pd.DataFrame(data).astype({"k": "category"})
    for source in [pd.DataFrame(data), categorical, pl.DataFrame(data), pa.table(data), file, str(file)]:
        session.register("t", source)
        session.sql("SELECT * FROM cube_fit(t, [k], measures => [x], name => 'c', replace => true)")
        result = session.sql("SELECT k, sum(x) AS x FROM c GROUP BY k ORDER BY k")
        assert rows(result) == result.to_polars().rows() == [("a", 5), ("b", 2)]
        assert result.to_pandas()["x"].tolist() == [5, 2] and not result.estimated
    for name, source, error in [
        ("c", file, Error),
        ("u", tmp_path / "none.csv", Error),
        ("u", data, TypeError),
    ]:
        with pytest.raises(error):
            session.register(name, source)
    session.register("empty", pa.table(data).slice(0, 0))
    assert rows(session.sql("SELECT count(*) FROM empty")) == [(0,)]


def test_a_frame_is_not_copied_and_a_write_to_its_memory_makes_its_cube_stale(session):
    values = np.arange(200_000) % 3
    session.register("t", pa.table({"k": values}))
    returned = session.sql("SELECT k FROM t").to_arrow()["k"].chunks
    assert all(np.shares_memory(chunk.to_numpy(), values) for chunk in returned)

    session.sql("SELECT * FROM cube_fit(t, [k], name => 'c')")
    session.sql("SET synopsis.max_error = 0.05")
    assert rows(session.sql("SELECT fresh FROM cubes()")) == [(True,)]
    values[-1] = 7
    assert rows(session.sql("SELECT fresh FROM cubes()")) == [(False,)]
    assert rows(session.sql("SELECT count(*) FROM t WHERE k = 7")) == [(1,)]


def test_an_edit_in_pandas_does_not_reach_the_table(session):
    frame = pd.DataFrame({"k": ["a"], "x": [1]})
    session.register("t", frame)
    frame.loc[0, "x"], frame.loc[0, "k"] = 2, "b"
    assert rows(session.sql("SELECT * FROM t")) == [("a", 1)]


def test_a_stored_cube_knows_the_same_frame_in_a_later_session(tmp_path):
    first = datafusion_synopsis.connect(store=tmp_path)
    first.register("t", pa.table({"k": [1, 2]}))
    first.sql("SELECT * FROM cube_fit(t, [k], name => 'c')")
    later = datafusion_synopsis.connect(store=tmp_path, memory_limit="1g")
    for values, fresh in [([1, 2], True), ([1, 3], False)]:
        later.register("t", pa.table({"k": values}))
        assert rows(later.sql("SELECT fresh FROM cubes()")) == [(fresh,)]


def test_parameters_arrive_unchanged(session):
    at = dt.datetime(2024, 3, 1, 12, 0, 0, 1)
    for value in ["' OR true --", 2**53 + 1, 2.5, True, None, Decimal("1.10"), at, at.date(), b"\0"]:
        assert rows(session.sql("SELECT ? AS x", [value])) == [(value,)]
    assert rows(session.sql("SELECT value FROM range(5) WHERE value > $1 ORDER BY 1 LIMIT $2", (2.5, 1))) == [
        (3,)
    ]
    with pytest.raises(Error, match="1 parameters, but 2"):
        session.sql("SELECT ?", [1, 2])
    with pytest.raises(TypeError):
        session.sql("SELECT ?", "a")


def test_errors_and_warnings_are_the_command_lines(session, tmp_path):
    for sql, words in [
        ("SELECT cube_fit(1)", "goes after FROM"),
        ("SELECT 1" + " + 1" * 100_000, "too long a chain"),
        ("SELECT 1; SELECT 2", "one at a time"),
    ]:
        with pytest.raises(Error, match=words):
            session.sql(sql)
    assert rows(session.sql("SELECT 1" + " ::INT" * 1000 + " AS n")) == [(1,)]
    with pytest.raises(Error, match="exhausted"):
        datafusion_synopsis.connect(memory_limit=1000).sql("SELECT array_agg(value) FROM range(100000)")
    (tmp_path / "x.csv").write_text("n\n1\nabout 2\n")
    with pytest.warns(UserWarning, match="about 2"):
        session.register("t", tmp_path / "x.csv")


def test_ctrl_c_cancels_a_fit_that_shows_its_progress(session, monkeypatch):
    shown = threading.Event()

    class Terminal(io.StringIO):
        def isatty(self):
            shown.set()
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    # A job in the background starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # This thread gets to run only if the GIL is released.
    threading.Thread(target=lambda: shown.wait(60) and os.kill(os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        session.sql(ENDLESS)
    assert re.search(r"rows read|working", sys.stderr.getvalue())
    assert rows(session.sql("SELECT 1")) == [(1,)]


def test_displays_escape_text_and_mark_estimates(session):
    session.register("t", pa.table({"<b>": ["<script>", "\x1b[2J", "<script>"], "n": [1, 2, 3]}))
    session.sql("SELECT * FROM nmf_fit(t, [\"<b>\", n], 1, name => 'c')")
    result = session.sql('SELECT "<b>", n, count(*) FROM c GROUP BY 1, 2')
    assert result.estimated and result.cubes == ["c"]
    for markup in [result._repr_html_(), session.plot("c")._repr_svg_()]:
        assert "&lt;script&gt;" in markup and "<script>" not in markup and "<b>" not in markup
    assert all(
        "estimated by the cube c" in text and "\x1b" not in text
        for text in [repr(result), result._repr_html_()]
    )
    assert repr(session.sql("SELECT * FROM range(50)")).endswith("20 of 50 rows")
