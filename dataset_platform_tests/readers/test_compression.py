import bz2
import gzip
import io
import lzma
import subprocess
import sys
import zipfile

import polars as pl
import pyarrow as pa
import pytest

from dataset_platform_tests.projects import DSP
from dataset_platform_tests.workbooks import workbook


def zipped(**files) -> bytes:
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return saved.getvalue()


def parquet() -> bytes:
    pl.DataFrame({"id": [1]}).write_parquet(saved := io.BytesIO())
    return saved.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
FILES = {
    "csv": b"id\n1\n",
    "jsonl": b'{"id": 1}\n',
    "json": b'[{"id": 1}]',
    "xml": b'<a><r id="1"/></a>',
    "xlsx": workbook(Data=[["id"], [1]]),
    "parquet": parquet(),
}


@pytest.mark.parametrize("kind", FILES)
def test_any_format_loads_from_any_compression(project, kind):
    files = {f"a.{kind}.{suffix.upper()}": pack(FILES[kind]) for suffix, pack in PACKERS.items()}
    project.loads(files | {"a.zip": zipped(**{f"a.{kind}": FILES[kind]})})
    assert project.rows() == [(1,)] * 5


@pytest.mark.parametrize("suffix", [*PACKERS, "zip"])
def test_a_cut_or_misnamed_archive_is_rejected(project, suffix):
    data = ("id\n" + "".join(f"{n * 7919}\n" for n in range(100_000))).encode()
    packed = zipped(**{"a.csv": data}) if suffix == "zip" else PACKERS[suffix](data)
    for broken in (packed[: len(packed) // 2], packed[:-3], data):
        assert "cannot be unpacked" in project.refuses({f"a.csv.{suffix}": broken})


def test_the_files_of_a_zip_are_one_batch(project):
    files = {"b.csv": "id\n2\n", "in/a.json": '[{"id": 1}]', "__MACOSX/._b.csv": "\0", ".DS_Store": "\0"}
    assert "a.zip/c.csv, line 2" in project.refuses({"a.zip": zipped(**files, **{"c.csv": "id\ntwo\n"})})
    assert "source.format.member" in project.refuses({"a.zip": zipped(**files, **{"read me.pdf": "x"})})
    project.loads({"a.zip": zipped(**files)})
    project.reads_as(member="*.csv")
    project.loads({"b.zip": zipped(**{"c.CSV": "id\n3\n", "read me.pdf": "x"})})
    assert project.rows("id", "_batch") == [(1, 1), (2, 1), (3, 2)]
    project.assert_consistent()


MEGABYTE = 2**20


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "start", "filler", "words"),
    [
        ("rows.csv.gz", b"a,b\n", b"x" * 100 + b",y\n", "max_expansion"),
        ("line.csv.gz", b"a,b\n1,", b"x", "32,000,000"),
        ("quote.csv.gz", b'a,b\n1,"', b"x" * 100 + b"\n", "never closes"),
        ("columns.csv.gz", b"", b"c,", "limit"),
        ("document.json.gz", b"[", b" ", "max_expansion"),
        ("line.jsonl.gz", b'{"a": "', b"x", "32,000,000"),
        ("record.xml.gz", b"<a><r>", b"<v>" + b"x" * 1000 + b"</v>", "32,000,000"),
        ("deep.xml.gz", b"", b"<a>", "200 levels"),
    ],
)
def test_two_gigabytes_past_a_limit_are_rejected_in_little_memory(project, name, start, filler, words):
    bomb = gzip.compress(start) + gzip.compress(filler * (8 * MEGABYTE // len(filler))) * 256
    project.reads_as(max_expansion=50)
    peak = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:]);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", peak, DSP, "load", "d", project.write(name, bomb)]
    *message, kilobytes = subprocess.check_output(command, cwd=project.root, text=True).splitlines()
    assert words in message[0]
    assert sys.platform != "linux" or int(kilobytes) < 700 * 1024
