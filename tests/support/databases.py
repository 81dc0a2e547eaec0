"""Real SQL engines. A server runs in a temporary folder, and listens only on a socket in that folder."""

import datetime as dt
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from boxopt.errors import UnavailableError
from tests.support.optional import need_module, skip_if_absent

_START_SECONDS = 120


class Database:
    """`types` renames the types that this engine spells differently, and `error` is what a query raises."""

    def __init__(self, connection, error=Exception, mark="?", quote='"', types=None):
        self.error = error
        self._connection, self._mark, self._quote, self.types = connection, mark, quote, types or {}

    def run(self, sql, *values):
        cursor = self._connection.cursor()
        cursor.execute(sql, *values)
        return [row[0] for row in cursor.fetchall()] if cursor.description else None

    def fill(self, types, rows):
        """Make the table t, with a first column that numbers the rows."""
        self.run("DROP TABLE IF EXISTS t")
        self.run(f"CREATE TABLE t ({self._columns(types)})")
        marks = ", ".join([f"({', '.join([self._mark] * (len(types) + 1))})"] * len(rows))
        cells = [cell for number, row in enumerate(rows) for cell in (number, *row)]
        if isinstance(self._connection, sqlite3.Connection):
            cells = [str(cell) if isinstance(cell, dt.date) else cell for cell in cells]
        self.run(f"INSERT INTO t VALUES {marks}", cells)

    def select(self, expression):
        return self.run(f"SELECT {expression} FROM t ORDER BY position")

    def _columns(self, types):
        q = self._quote
        return "position INTEGER, " + ", ".join(
            f"{q}{str(name).replace(q, q * 2)}{q} {self.types.get(kind, kind)}"
            for name, kind in types.items()
        )


class _Spark(Database):
    def run(self, sql):
        return [row[0] for row in self._connection.sql(sql).collect()]

    def fill(self, types, rows):
        def in_utc(cell):
            is_naive = isinstance(cell, dt.datetime) and cell.tzinfo is None
            return cell.replace(tzinfo=dt.UTC) if is_naive else cell

        rows = [(number, *map(in_utc, row)) for number, row in enumerate(rows)]
        self._connection.createDataFrame(rows, self._columns(types)).cache().createOrReplaceTempView("t")


@contextmanager
def sqlite():
    with closing(sqlite3.connect(":memory:")) as connection:
        yield Database(connection, sqlite3.OperationalError)


@contextmanager
def duckdb():
    driver = need_module("duckdb")
    with driver.connect(config={"threads": 1}) as connection:
        # Far from UTC, so that SQL which depends on the zone fails.
        connection.execute("SET GLOBAL TimeZone = 'Pacific/Auckland'")
        yield Database(connection, driver.Error)


@contextmanager
def postgres():
    driver = need_module("psycopg")
    initdb = _program("initdb", "PostgreSQL", *Path("/usr/lib/postgresql").glob("*/bin"))
    with _folder() as (folder, account):
        setup = [
            initdb,
            "-D",
            "data",
            "-U",
            "tester",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        ]
        subprocess.run(setup, cwd=folder, check=True, capture_output=True, **account)
        command = [initdb.with_name("postgres"), "-D", "data", "-k", folder, "-h", "", "-F"]

        def connect():
            return driver.connect(host=str(folder), user="tester", dbname="postgres", autocommit=True)

        with _server(command, folder, account, connect, driver.OperationalError) as connection:
            connection.execute("SET TimeZone = 'Pacific/Auckland'")
            yield Database(connection, driver.DataError, "%s", types={"DOUBLE": "DOUBLE PRECISION"})


@contextmanager
def mysql():
    driver = need_module("pymysql")
    mariadbd = _program("mariadbd", "MariaDB", "/usr/sbin")
    with _folder() as (folder, account):
        socket = str(folder / "socket")
        command = [
            mariadbd,
            "--no-defaults",
            f"--datadir={folder}",
            f"--socket={socket}",
            "--skip-networking",
        ]
        command += ["--skip-grant-tables", "--skip-innodb", "--default-storage-engine=MyISAM"]

        def connect():
            return driver.connect(unix_socket=socket, user="tester", charset="utf8mb4", autocommit=True)

        with _server(command, folder, account, connect, driver.OperationalError) as connection:
            types = {"VARCHAR": "TEXT", "TIMESTAMP": "DATETIME(6)", "TIMESTAMPTZ": "TIMESTAMP(6) NULL"}
            types["INTERVAL"] = "TIME(6)"
            database = Database(connection, driver.Error, "%s", "`", types)
            # This collation ignores case, accents and trailing spaces.
            database.run("CREATE DATABASE rules COLLATE utf8mb4_general_ci")
            database.run("USE rules")
            database.run("SET time_zone = '+00:00'")
            yield database


@contextmanager
def spark():
    builder = need_module("pyspark.sql").SparkSession.builder.master("local[1]")
    with tempfile.TemporaryDirectory() as folder:
        settings = {"ui.enabled": "false", "driver.host": "127.0.0.1", "driver.bindAddress": "127.0.0.1"}
        settings |= {
            "sql.session.timeZone": "UTC",
            "sql.warehouse.dir": folder,
            "sql.shuffle.partitions": "1",
        }
        with builder.config(
            map={f"spark.{key}": value for key, value in settings.items()}
        ).getOrCreate() as one:
            yield _Spark(one, quote="`", types={"VARCHAR": "STRING", "TIMESTAMPTZ": "TIMESTAMP"})


def _program(name, product, *folders):
    with skip_if_absent():
        found = shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), *map(str, folders)]))
        if found is None or os.name == "nt":
            raise UnavailableError(f"{product} is not installed ({name}), so its SQL is not tested")
    return Path(found).resolve()


@contextmanager
def _folder():
    """pytest's own folders are too deep for a socket's path. The servers refuse to run as root."""
    with tempfile.TemporaryDirectory(prefix="sql-") as name:
        account = {}
        if os.geteuid() == 0:
            shutil.chown(name, "nobody")
            account = {"user": "nobody"}
        yield Path(name), account


@contextmanager
def _server(command, folder, account, connect, not_ready):
    log = folder / "server.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, **account) as process,
    ):
        try:
            give_up, connection = time.monotonic() + _START_SECONDS, None
            while connection is None:
                assert process.poll() is None and time.monotonic() < give_up, log.read_text()
                try:
                    connection = connect()
                except not_ready:
                    time.sleep(0.05)
            with closing(connection):
                yield connection
        finally:
            process.terminate()
