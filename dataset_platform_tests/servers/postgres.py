import signal
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import psycopg2
import pytest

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


class Postgres(Database):
    scheme = "postgresql"

    def connect(self):
        return psycopg2.connect(self.url, connect_timeout=10, client_encoding="utf8")

    def run(self, sql: str) -> list[tuple] | None:
        with closing(self.connect()) as connection, connection.cursor() as cursor:
            connection.autocommit = True
            cursor.execute(sql)
            return cursor.fetchall() if cursor.description else None


@contextmanager
def running_postgres(certificate: Path | None = None):
    """With a certificate and its key in one file, it offers TLS."""
    server = Postgres(HOST, *free_ports(1), "tester", awkward_password(), "postgres")
    initdb = [program("initdb"), "--pgdata=data", f"--username={server.user}", "--pwfile=password", "--no-sync"]
    initdb += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C.UTF-8"]
    command = [program("postgres"), "-D", "data", "-h", HOST, "-p", str(server.port)]
    command += ["--fsync=off", "--timezone=UTC", "--unix_socket_directories=", "--wal_level=logical"]
    with server_folder() as folder:
        (folder / "password").write_text(server.password)
        (folder / "password").chmod(0o644)
        if certificate:
            copy = private_copy(certificate, folder)
            command += ["--ssl=on", f"--ssl_cert_file={copy}", f"--ssl_key_file={copy}"]
        prepare(initdb, folder, **UNPRIVILEGED)
        # SIGQUIT stops it at once, yet ends its children and frees its shared memory.
        with running(command, folder, lambda: server.run("select 1"), stop=signal.SIGQUIT, **UNPRIVILEGED):
            yield server


@pytest.fixture(scope="session")
def postgres_server():
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    name = fresh_name()
    postgres_server.run(f"create database {name}")
    yield replace(postgres_server, database=name)
    postgres_server.run(f"drop database if exists {name} with (force)")
