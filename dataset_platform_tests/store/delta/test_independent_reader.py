"""ClickHouse reads our tables. We write the Delta log ourselves, so delta-rs agreeing with us is not enough.

ClickHouse has two Delta readers: its own in C++, and one on Delta Kernel. Each test runs with both.
"""

import subprocess
import sys
from datetime import datetime

import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from dataset_platform.store.delta import delta_log
from dataset_platform_tests.store.delta.test_tables import FRAME

pytestmark = pytest.mark.slow
# A process of its own keeps ClickHouse's threads and signal handlers away from the other tests.
QUERY_SCRIPT = "import sys, chdb; sys.stdout.buffer.write(chdb.query(sys.argv[1], 'Arrow').bytes())"


@pytest.fixture(params=["own", "kernel"])
def read(request, tmp_path):
    def read_table(folder, columns="*") -> pl.DataFrame:
        query = (
            f"select {columns} from deltaLakeLocal('{folder}') order by id settings "
            f"allow_experimental_delta_kernel_rs = {int(request.param == 'kernel')}"
        )
        result = subprocess.run([sys.executable, "-c", QUERY_SCRIPT, query], cwd=tmp_path, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
        return pl.DataFrame(pa.ipc.open_file(result.stdout).read_all())

    return read_table


def test_all_column_types_are_read_with_their_values(project, read):
    project.declare(load={"key": "id"})
    project.loads(FRAME)
    # ClickHouse has one type for text and bytes, and gives every timestamp a zone.
    table = read(project.table, "* replace (hex(c10) as c10)").with_columns(pl.col("c10").str.decode("hex"))
    table = table.drop("_batch").cast(FRAME.schema)
    # Its arrays, structs and maps cannot be null, so it reads those nulls as empty.
    expected = FRAME.with_columns(
        c11=pl.Series([[1, None], [], []], dtype=FRAME["c11"].dtype),
        c12=pl.Series([FRAME["c12"][0], *[{"a": None, "b": []}] * 2], dtype=FRAME["c12"].dtype),
        c13=pl.Series([{"a": 1.5, "b": None}, {}, {}], dtype=FRAME["c13"].dtype),
    )
    assert_frame_equal(table, expected, check_exact=True)


def test_appends_upserts_schema_evolution_and_undo_are_read(project, read):
    project.declare(load={"key": "id"}, columns={"n": {"type": "integer"}})
    project.loads({"a.csv": "id,n,later\n1,10,\n"}, mode="append")
    project.loads({"b.csv": "id,n\n2,20\n"}, mode="append")
    assert read(project.table).rows() == [(1, 10, None, 1), (2, 20, None, 2)]

    project.loads({"c.csv": "id,n\n2,21\n3,30\n"})
    upserted = [(1, 10, None, 1), (2, 21, None, 3), (3, 30, None, 3)]
    assert read(project.table).rows() == upserted

    project.declare(load={"key": "id"}, columns={"n": {"type": "long"}})
    project.loads({"d.csv": "id,n,later,at\n4,5000000000,7,2025-01-02 03:04:05\n"})
    evolved = read(project.table).with_columns(pl.col("at").dt.replace_time_zone(None))
    assert evolved.select("id", "n", "later", "at").rows() == [
        (1, 10, None, None),
        (2, 21, None, None),
        (3, 30, None, None),
        (4, 5_000_000_000, 7, datetime(2025, 1, 2, 3, 4, 5)),
    ]

    assert project.dataset.undo().ok
    assert read(project.table).rows() == upserted


def test_a_table_is_read_from_its_checkpoint_once_the_earlier_log_is_gone(project, read, monkeypatch):
    monkeypatch.setattr(delta_log, "CHECKPOINT_INTERVAL", 2)
    project.declare(load={"key": "id"})
    for number in range(4):
        project.loads({f"{number}.csv": f"id,name\n0,latest {number}\n{number + 1},x\n"})
    assert project.dataset.erase("id = 1").ok
    project.loads({"last.csv": "id,name\n5,y\n"})
    assert not (project.table / "_delta_log" / f"{0:020}.json").exists()
    assert read(project.table).select("id", "name").rows() == [(0, "latest 3"), (2, "x"), (3, "x"), (4, "x"), (5, "y")]


def test_a_backup_is_read_as_a_table_of_its_own(project, read):
    project.loads("id\n1\n")
    assert project.dataset.backup("b").ok
    project.loads({"b.csv": "id\n2\n"})
    assert read(project.table / "_backups" / "b").rows() == [(1, 1)]
