"""A project in a temporary folder, with one dataset `d`, used the way people use one."""

import copy
import gzip
import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from deltalake import DeltaTable

from dataset_platform import open_project
from dataset_platform.storage.path import StoragePath

REPOSITORY = Path(__file__).parent.parent
DSP = str(Path(sys.executable).with_name("dsp"))


def lacking(what: str):
    """Skip a test for want of something on this machine. CI must have it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


class Sandbox:
    def __init__(self, root: Path):
        self.root = root
        self.id = "d"
        self.inbox = root / "inbox"
        self.inbox.mkdir(parents=True)
        self.write(
            "platform.yaml",
            "defaults: {source: {settle_seconds: 0}}\nconnections: {inbox: {type: folder, path: inbox}}\n",
        )
        self.declare()

    @property
    def table(self) -> Path:
        return self.root / "lake" / self.id

    @property
    def lake(self) -> StoragePath:
        return StoragePath.local(self.root / "lake")

    @property
    def table_folder(self) -> StoragePath:
        """`table`, as the platform's own functions take it."""
        return self.lake / self.id

    @property
    def dropzone(self) -> Path:
        return self.root / "dropzones" / self.id

    def other(self, dataset_id) -> "Sandbox":
        """The same project, for another dataset."""
        other = copy.copy(self)
        other.id = dataset_id
        return other

    def write(self, name, content) -> Path:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pl.DataFrame):
            content.write_parquet(path)
        elif isinstance(content, pa.Table):
            pq.write_table(content, path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def declare(self, text="", **settings):
        self.write(f"datasets/{self.id}.yaml", text or (yaml.safe_dump(settings, sort_keys=False) if settings else ""))

    def connect(self, **settings):
        """Declare the connection `c`."""
        platform = yaml.safe_load((self.root / "platform.yaml").read_text())
        platform["connections"]["c"] = settings
        self.write("platform.yaml", yaml.safe_dump(platform, sort_keys=False))

    def pulls(self, source_type, dataset=None, **source):
        """Declare that the dataset pulls from connection `c`. `dataset` has its other sections."""
        self.declare(source={"type": source_type, "connection": "c", **source}, **dataset or {})

    def reads_as(self, **settings):
        self.declare(source={"format": settings})

    @property
    def dataset(self):
        return open_project(self.root).dataset(self.id)

    def load(self, files, **options):
        """`files` maps names to contents, or is the content of one CSV file."""
        if not isinstance(files, dict):
            files = {"a.csv" if isinstance(files, str | bytes) else "a.parquet": files}
        return self.dataset.load([self.write(f"in/{name}", content) for name, content in files.items()], **options)

    def loads(self, files, **options):
        report = self.load(files, **options)
        assert report.ok, [error.message for error in report.all_errors()]
        return report

    def refuses(self, files, **options) -> str:
        """The messages of a load that must fail and leave the table as it was."""
        return self._failure(lambda: self.load(files, **options))

    def _failure(self, load) -> str:
        before = self.stored_files()
        report = load()
        assert report.status == "failure"
        assert self.stored_files() == before
        assert not any("unexpected " in error.message.lower() for error in report.all_errors()), report.all_errors()
        return "\n".join(error.message for error in report.all_errors())

    def drop(self, name, content) -> Path:
        return self.write(f"dropzones/{self.id}/{name}", content)

    def refresh(self, **options):
        return self.dataset.refresh(**options)

    def refreshes(self, **options):
        report = self.refresh(**options)
        assert report.ok, [error.message for error in report.all_errors()]
        return report

    def refresh_fails(self, **options) -> str:
        """The messages of a refresh that must fail and leave table and ledger as they were."""
        return self._failure(lambda: self.refresh(**options))

    def frame(self) -> pl.DataFrame:
        """The table as deltalake's own engine reads it, with none of our code."""
        if not DeltaTable.is_deltatable(self.table):
            return pl.DataFrame()
        return pl.DataFrame(pa.table(DeltaTable(self.table).scan().read_all()))

    def rows(self, *columns) -> list[tuple]:
        frame = self.frame()
        rows = (frame.select(columns) if columns and frame.width else frame.drop("_batch", strict=False)).rows()
        return sorted(rows, key=lambda row: [(value is None, repr(type(value)), _sortable(value)) for value in row])

    def column(self, name) -> list:
        return self.frame()[name].to_list()

    def types(self) -> dict[str, str | None]:
        return {column.name: column.type and str(column.type) for column in self.dataset.columns()}

    def stored_files(self) -> set[str]:
        """Everything that makes up the table and its ledger."""
        folders = (self.table, self.table / "_delta_log", self.table / "_ledger")
        return {path.name for folder in folders for path in folder.glob("*") if path.is_file()}

    def start(self, *arguments, **options) -> subprocess.Popen:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([DSP, *map(str, arguments)], cwd=self.root, **pipes | options)

    def dsp(self, *arguments, status=0) -> str:
        process = self.start(*arguments)
        out, err = process.communicate(timeout=120)
        assert process.returncode == status, out + err
        assert "Traceback" not in out + err
        return out if "--json" in arguments else out + err

    def dsp_json(self, *arguments, status=0):
        return json.loads(self.dsp(*arguments, "--json", status=status))

    def assert_consistent(self):
        """Table and ledger agree, and no file lies about that no version of the table has."""
        frame, batches = self.frame(), self.dataset.batches()
        stored = dict(frame["_batch"].value_counts().rows()) if frame.height else {}
        if self.dataset.config.mode in ("upsert", "history"):
            assert stored.keys() <= {batch.number for batch in batches}
        else:
            assert stored == {batch.number: batch.rows for batch in batches if batch.rows}
        log = [json.loads(line) for path in self.table.glob("_delta_log/*.json") for line in path.open()]
        assert not [path for path in self.table.glob("_work/*") if path.is_dir()]
        if not (self.table / "_delta_log" / f"{0:020}.json").exists():
            return
        assert {p.name for p in self.table.glob("*.parquet")} == {a["add"]["path"] for a in log if "add" in a}
        assert {p.stem for p in self.table.glob("_ledger/*")} == {
            f"{a['txn']['version']:016x}" for a in log if "txn" in a
        }

    def holders_of(self, value: str) -> list[str]:
        """Every file of the project that has the value in its bytes, compressed or not."""
        files = (path for path in self.root.rglob("*") if path.is_file() and path.parent.name not in ("in", "inbox"))
        return sorted(str(path.relative_to(self.root)) for path in files if holds(path.read_bytes(), value))


def holds(data: bytes, value: str) -> bool:
    if data.startswith(b"PAR1"):
        data += str(pq.read_table(io.BytesIO(data)).to_pylist()).encode()
    elif data.startswith(b"\x1f\x8b"):
        data = gzip.decompress(data)
    elif data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return any(holds(archive.read(name), value) for name in archive.namelist())
    return value.encode() in data


def _sortable(value):
    return repr(value) if value is None or isinstance(value, dict | list) else value
