"""MySQL, and MariaDB for the tests of what differs there."""

import os
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pymysql
import pytest
from pymysql.constants import CLIENT

from dataset_platform_tests.servers.databases import Database, private_copy
from dataset_platform_tests.servers.processes import (
    HOST,
    UNPRIVILEGED,
    awkward_password,
    free_ports,
    fresh_name,
    prepare,
    program,
    running,
    server_folder,
)


class MySQL(Database):
    """Its user has rights only in the tests' databases, like a project's. `run` acts as an administrator."""

    scheme = "mysql"

    def connect(self, **options):
        return pymysql.connect(**vars(self), charset="utf8mb4", **options)

    def run(self, sql: str) -> list[tuple] | None:
        with replace(self, user="admin").connect(autocommit=True, client_flag=CLIENT.MULTI_STATEMENTS) as connection:
            cursor = connection.cursor()
            cursor.execute(sql)
            while cursor.nextset():
                pass
            return list(cursor.fetchall()) if cursor.description else None

    def with_new_database(self) -> "MySQL":
        """It goes with the server: dropping it sooner would wait for any transaction that a test left open."""
        name = fresh_name()
        self.run(f"create database {name}")
        return replace(self, database=name)


def _users_sql(server: MySQL) -> str:
    return (
        f"create user admin@'%' identified by '{server.password}';\n"
        f"create user {server.user}@'%' identified by '{server.password}';\n"
        "grant all on *.* to admin@'%' with grant option;\n"
        f"grant all on `test%`.* to {server.user}@'%';\n"
    )


@contextmanager
def running_mysql(certificate: Path | None = None):
    """It offers TLS: with the certificate and key in the given file, or else with a self-signed certificate."""
    server = MySQL(HOST, *free_ports(1), "tester", awkward_password(), "mysql")
    # Debian's MariaDB also installs a program of this name.
    mysqld = program("mysqld", folder=".servers/mysql/bin")
    with server_folder() as folder:
        settings = ["--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}", "--skip-name-resolve"]
        settings += ["--innodb-redo-log-capacity=32M", "--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=OFF"]
        settings += ["--innodb-flush-method=nosync", "--sync-binlog=0", "--performance-schema=OFF"]
        if os.getuid() == 0:
            settings.append("--user=root")  # nobody may be unable to reach the repository, where the program is
        command = [mysqld, *settings, f"--bind-address={HOST}", f"--port={server.port}", "--mysqlx=OFF"]
        command += [f"--socket={folder}/socket", f"--init-file={folder}/user.sql", "--default-time-zone=+00:00"]
        if certificate:
            command += [f"--ssl-cert={certificate}", f"--ssl-key={certificate}"]
        (folder / "user.sql").write_text(_users_sql(server))
        prepare([mysqld, *settings, "--initialize-insecure"], folder)
        with running(command, folder, lambda: server.run("select 1")):
            yield server


@contextmanager
def running_mariadb(certificate: Path | None = None):
    """With a certificate and its key in one file, it offers TLS."""
    server = MySQL(HOST, *free_ports(1), "tester", awkward_password(), "mysql")
    with server_folder() as folder:
        settings = ["--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}", "--skip-name-resolve"]
        settings += ["--innodb-log-file-size=16M", "--innodb-flush-log-at-trx-commit=0"]
        command = [program("mariadbd"), *settings, f"--bind-address={HOST}", f"--port={server.port}"]
        command += [f"--socket={folder}/socket", f"--init-file={folder}/user.sql"]
        command += ["--character-set-server=utf8mb4", "--default-time-zone=+00:00"]
        if certificate:
            copy = private_copy(certificate, folder)
            command += [f"--ssl-cert={copy}", f"--ssl-key={copy}"]
        (folder / "user.sql").write_text(_users_sql(server))
        (folder / "user.sql").chmod(0o644)
        prepare([program("mariadb-install-db"), *settings, "--skip-test-db"], folder, **UNPRIVILEGED)
        with running(command, folder, lambda: server.run("select 1"), **UNPRIVILEGED):
            yield server


@pytest.fixture(scope="session")
def mysql_server():
    with running_mysql() as server:
        yield server


@pytest.fixture
def mysql(mysql_server):
    return mysql_server.with_new_database()


@pytest.fixture(scope="session")
def mariadb_server():
    with running_mariadb() as server:
        yield server


@pytest.fixture
def mariadb(mariadb_server):
    return mariadb_server.with_new_database()
