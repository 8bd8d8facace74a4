"""Drives `synopsis serve` with Arrow's JDBC driver, whose jars JDBC_CLASSPATH names."""

import os
import subprocess
from pathlib import Path

import pytest
from processes import serving


@pytest.mark.skipif("JDBC_CLASSPATH" not in os.environ, reason="JDBC_CLASSPATH does not name the JDBC driver")
def test_the_jdbc_driver(tmp_path):
    with serving(tmp_path, "") as (uri, _):
        java = ["java", "--add-opens=java.base/java.nio=ALL-UNNAMED", "-Duser.timezone=UTC"]
        program = ["-cp", os.environ["JDBC_CLASSPATH"], Path(__file__).with_name("JdbcCheck.java")]
        done = subprocess.run([*java, *program, uri.removeprefix("grpc://")], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
