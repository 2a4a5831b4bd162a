import bz2
import gzip
import io
import json
import lzma
import zipfile
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.conform.file import ConformTarget, FileConformer
from dataset_platform.errors import Rejected
from dataset_platform.readers import formats
from dataset_platform.readers.byte_source import byte_sources
from dataset_platform_tests.workbooks import workbook

CSV = b'id,name,day\n1,"Doe, Jo",2020-01-31\n2,Al,2020-02-01\n'
RECORDS = [{"id": 1, "who": {"tags": ["a"]}}, {"id": 2, "who": None}]
WORKBOOK = workbook(Data=[["id", "day", "amount"], [1, date(2020, 1, 31), -1.5], [2, date(2020, 2, 1), 2]])


def zipped(members) -> bytes:
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return saved.getvalue()


def parquet(table) -> bytes:
    pq.write_table(table, saved := io.BytesIO(), compression="none", store_schema=False)
    return saved.getvalue()


def workbook_with(member, old, new) -> bytes:
    archive = zipfile.ZipFile(io.BytesIO(WORKBOOK))
    members = {name: archive.read(name) for name in archive.namelist()}
    return zipped(members | {member: members[member].replace(old, new)})


FILES = {
    "a.csv": CSV,
    "a.csv.gz": gzip.compress(CSV, mtime=0),
    "a.csv.bz2": bz2.compress(CSV),
    "a.csv.xz": lzma.compress(CSV),
    "a.csv.zst": pa.compress(CSV, "zstd", asbytes=True),
    "a.zip": zipped({"é.csv": CSV}),
    "a.json": json.dumps(RECORDS).encode(),
    "a.jsonl": "\n".join(map(json.dumps, RECORDS)).encode(),
    "a.xml": b'<r><p id="1"><name>Jo</name></p><p id="2"><name>Al</name></p></r>',
    "a.parquet": parquet(pa.Table.from_pylist(RECORDS)),
    "a.xlsx": WORKBOOK,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_a_corrupted_or_truncated_file_is_read_or_rejected(tmp_path, name):
    config = DatasetConfig()
    path = tmp_path / name
    original = FILES[name]
    rejections = []

    @settings(max_examples=150)
    @given(
        st.sampled_from(range(len(original))), st.binary(min_size=1, max_size=1), st.sampled_from([1, 1, 1, 1, 2**30])
    )
    def read_damaged(position, byte, bytes_lost):
        path.write_bytes(original[:position] + byte + original[position + bytes_lost :])
        try:
            for source in byte_sources(path, config.source.format):
                parsed_file = formats.read_with_sampled_schema(source, config.source.format)
                list(FileConformer(parsed_file, ConformTarget(config, {}, {})).chunks())
        except Rejected as rejection:
            rejections.append(rejection)

    read_damaged()
    assert rejections


@pytest.mark.parametrize(
    ("name", "data", "expected_text"),
    [
        ("a.zip", FILES["a.zip"].replace("é".encode(), b"\xc3\xc3"), "cannot be unpacked"),
        ("a.parquet", FILES["a.parquet"].replace(b"who", b"\xffho"), "is damaged"),
        ("a.xlsx", workbook_with("xl/workbook.xml", b"</workbook>", b"</workbook><"), "is damaged"),
        ("a.parquet", parquet(pa.table({"at": pa.array([[2**62]], pa.list_(pa.timestamp("ms")))})), "calendar"),
    ],
    ids=["zip", "parquet", "xlsx", "nested time"],
)
def test_a_file_that_trips_its_library_moves_to_rejected(project, name, data, expected_text):
    project.drop(name, data)
    assert expected_text in project.refresh_fails()
    assert (project.dropzone / "rejected" / name).exists()


def test_an_invalid_row_with_a_lone_surrogate_is_quarantined(project):
    project.declare(columns={"id": {"type": "long"}}, load={"on_invalid": "quarantine"})
    report = project.load({"a.jsonl": '{"id": 1}\n["\\ud800"]\n{"id": 2}\n'})
    assert (report.rows.inserted, report.rows.rejected) == (2, 1)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("a.csv", "conform.file.check_values"),
        ("a.csv.gz", "readers.csv.reader.sniff_dialect"),
        ("a.json", "readers.records.shape_of"),
        ("a.xml", "readers.records.shape_of"),
        ("a.parquet", "readers.parquet.RawChunk"),
        ("a.xlsx", "readers.excel.reader.read_sheet"),
    ],
)
def test_a_bug_of_ours_fails_the_load_and_leaves_the_file(project, monkeypatch, name, function):
    path = project.drop(name, FILES[name])
    with monkeypatch.context() as broken:
        broken.setattr(f"dataset_platform.{function}", lambda *_, **__: {}["bug"])
        report = project.refresh()
    assert (report.status, report.rejected_files) == ("failure", [])
    assert "Unexpected KeyError" in report.errors[0].message and path.exists()
    assert project.refreshes().rows.inserted == 2
