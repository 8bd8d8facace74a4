"""Runs the `synopsis` binary, which SYNOPSIS names, and talks to its servers on loopback."""

import json
import os
import subprocess
import time
from contextlib import ExitStack, contextmanager

import adbc_driver_flightsql.dbapi as flight_sql

BINARY = os.environ.get("SYNOPSIS", "synopsis")
LOGIN = {"username": "user", "password": "secret"}
# No test may pick up the cloud account of whoever runs it.
ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "AZURE_", "GOOGLE_"))}


class Process:
    """A server whose stderr goes to a file."""

    def __init__(self, command, log, environment):
        self.log = log
        with log.open("w") as stderr:
            environment = ENVIRONMENT | {"TMPDIR": str(log.parent)} | environment
            self.child = subprocess.Popen(command, cwd=log.parent, env=environment, stderr=stderr)

    def count(self, text):
        return self.log.read_text().count(text)

    def logged(self, text, times=1):
        """Waits for whole lines that have the text, and gives what follows it in the last."""
        for _ in range(6000):
            parts = self.log.read_text().split(text)
            if len(parts) > times and "\n" in parts[times]:
                return parts[times].split("\n")[0]
            assert self.child.poll() is None, self.log.read_text()
            time.sleep(0.02)
        raise AssertionError(f"{text} is not in:\n{self.log.read_text()}")


@contextmanager
def running(log, *arguments, environment=None, program=BINARY):
    process = Process([program, *arguments], log, environment or {})
    with process.child:
        try:
            yield process
        finally:
            process.child.kill()


@contextmanager
def serving(folder, init, *flags, environment=None):
    """Gives the Flight SQL server's URI and its process."""
    (folder / "init.sql").write_text(init)
    arguments = ["serve", "--listen", "127.0.0.1:0", "--init", "init.sql", *flags]
    environment = {"SYNOPSIS_TOKEN": "secret"} | (environment or {})
    with running(folder / "server.log", *arguments, environment=environment) as process:
        yield process.logged("Serving Flight SQL on "), process


@contextmanager
def cluster(folder, *flags, size=1, environment=None):
    """Gives the scheduler's URL, the scheduler and the executors."""
    with ExitStack() as stack:

        def start(log, *arguments):
            return stack.enter_context(
                running(folder / log, *arguments, "-v", *flags, environment=environment)
            )

        scheduler = start("scheduler.log", "scheduler", "--listen", "127.0.0.1:0")
        url = scheduler.logged("Scheduler listening on ")
        executors = [start(f"{n}.log", "executor", "--cores", "2", "--scheduler", url) for n in range(size)]
        for executor in executors:
            executor.logged("flight server listening")
        yield url, scheduler, executors


def attempt(folder, *arguments, environment=None):
    environment = ENVIRONMENT | (environment or {})
    return subprocess.run(
        [BINARY, *arguments], cwd=folder, env=environment, capture_output=True, text=True, timeout=120
    )


def sql(folder, script, *flags, environment=None):
    """The rows of the script's last result."""
    done = attempt(folder, "--format", "json", "-c", script, *flags, environment=environment)
    assert done.returncode == 0, done.stderr
    return [tuple(row.values()) for row in json.loads(done.stdout.splitlines()[-1])]


def connect(uri, options=LOGIN):
    return flight_sql.connect(uri, db_kwargs=options, autocommit=True)


def rows(db, sql, parameters=None):
    with db.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall()
