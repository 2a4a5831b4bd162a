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


class MariaDB(Database):
    scheme = "mysql"

    def connect(self, **options):
        return pymysql.connect(**vars(self), charset="utf8mb4", **options)

    def run(self, sql: str) -> list[tuple] | None:
        with self.connect(autocommit=True, client_flag=CLIENT.MULTI_STATEMENTS) as connection:
            cursor = connection.cursor()
            cursor.execute(sql)
            while cursor.nextset():
                pass
            return list(cursor.fetchall()) if cursor.description else None


@contextmanager
def running_mariadb(certificate: Path | None = None):
    """With a certificate and its key in one file, it offers TLS."""
    server = MariaDB(HOST, *free_ports(1), "tester", awkward_password(), "mysql")
    with server_folder() as folder:
        settings = ["--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}", "--skip-name-resolve"]
        settings += ["--innodb-log-file-size=16M", "--innodb-flush-log-at-trx-commit=0"]
        command = [program("mariadbd"), *settings, f"--bind-address={HOST}", f"--port={server.port}"]
        command += [f"--socket={folder}/socket", f"--init-file={folder}/user.sql"]
        command += ["--character-set-server=utf8mb4", "--default-time-zone=+00:00"]
        if certificate:
            copy = private_copy(certificate, folder)
            command += [f"--ssl-cert={copy}", f"--ssl-key={copy}"]
        (folder / "user.sql").write_text(
            f"grant all on *.* to {server.user}@'%' identified by '{server.password}' with grant option;\n"
        )
        (folder / "user.sql").chmod(0o644)
        prepare([program("mariadb-install-db"), *settings, "--skip-test-db"], folder, **UNPRIVILEGED)
        with running(command, folder, lambda: server.run("select 1"), **UNPRIVILEGED):
            yield server


@pytest.fixture(scope="session")
def mariadb_server():
    with running_mariadb() as server:
        yield server


@pytest.fixture
def mariadb(mariadb_server):
    """Goes with the server: dropping it sooner would wait for any transaction that a test left open."""
    name = fresh_name()
    mariadb_server.run(f"create database {name}")
    return replace(mariadb_server, database=name)
