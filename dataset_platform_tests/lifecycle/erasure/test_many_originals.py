"""An erasure rules small originals out in groups, and searches each of the others once. It still finds every copy."""

import gzip
import io
import json

import polars as pl
import pytest

from dataset_platform.lifecycle.erasure import copies, steps
from dataset_platform.store.originals import list_originals
from dataset_platform.store.snapshot import Snapshot
from dataset_platform_tests.lifecycle.erasure.scenarios import JO, WHERE

pytestmark = pytest.mark.slow
FILES = 12


def as_csv(rows):
    return pl.DataFrame(rows).write_csv()


def as_parquet(rows):
    data = io.BytesIO()
    pl.DataFrame(rows).write_parquet(data)
    return data.getvalue()


def as_xml(rows):
    records = ("".join(f"<{key}>{value}</{key}>" for key, value in row.items()) for row in rows)
    return "<people>" + "".join(f"<person>{record}</person>" for record in records) + "</people>"


WRITERS = {
    "csv": as_csv,
    "csv.gz": lambda rows: gzip.compress(as_csv(rows).encode()),
    "jsonl": lambda rows: "".join(json.dumps(row).replace("jo@", "jo\\u0040") + "\n" for row in rows),
    "json": lambda rows: json.dumps({"data": rows}),
    "xml": as_xml,
    "parquet": as_parquet,
}


def people(number):
    return [{"id": 100 * number + row, "email": f"p{number}.{row}@example.com", "city": "Lyon"} for row in range(3)]


def load(project, suffix, rows_by_file=None, texts=None):
    files = {number: WRITERS[suffix](people(number) + (rows_by_file or {}).get(number, [])) for number in range(FILES)}
    report = project.load({f"{number:02}.{suffix}": data for number, data in (files | (texts or {})).items()})
    assert [file.status for file in report.files] == ["loaded"] * FILES


def scrubbed(project) -> list[int]:
    """The numbers of the files that were replaced by a remainder."""
    ledger = Snapshot(project.table_folder).ledger
    hashes = {sha256 for sha256, path in list_originals(project.table_folder) if path.suffix == ".zip"}
    return sorted(int(entry.name[:2]) for entry in ledger.find_entries(pl.col("sha256").is_in(hashes)))


@pytest.fixture
def searched(monkeypatch):
    """The numbers of the files that were searched alone, once for each search."""
    numbers = []
    search_file = copies.search_file

    def counting(context, matcher, file, entries):
        numbers.append(int(file.name[:2]))
        return search_file(context, matcher, file, entries)

    monkeypatch.setattr(copies, "search_file", counting)
    return numbers


@pytest.mark.parametrize("suffix", WRITERS)
def test_only_the_files_with_the_person_or_their_key_are_searched_alone(project, searched, suffix):
    project.declare(load={"key": "id"})
    earlier = {"id": 7, "email": "old@example.com", "city": "Metz"}
    load(project, suffix, {0: [earlier], 6: [earlier], 11: [{"id": 7, "email": JO, "city": "Nice"}]})
    assert project.dataset.erase(WHERE).ok
    assert scrubbed(project) == sorted(searched) == [0, 6, 11]
    assert not project.holders_of(JO) and not project.holders_of("old@example.com")
    assert project.dataset.reload().ok and len(project.rows()) == 3 * FILES


@pytest.mark.parametrize("fast_paths", ["on", "off"])
@pytest.mark.parametrize(
    ("settings", "suffix", "text", "where"),
    [
        ({}, "csv", f"Sent by {JO}\n\n{as_csv(people(5))}", WHERE),
        ({}, "json", json.dumps({"meta": {"sender": JO}, "data": people(5)}), WHERE),
        ({}, "xml", as_xml(people(5)).replace("<person>", f"<!-- {JO} --><person>", 1), WHERE),
        ({}, "csv", f"{as_csv(people(5))}7,{JO},Nice,ragged\n", WHERE),
        ({}, "csv", f"{as_csv(people(5))}seven,{JO},Nice\n", WHERE),
        ({}, "csv", f"EMAIL,id\n{JO},7\n", WHERE),
        ({}, "jsonl", json.dumps({"id": 7, "Email": JO}), "id = 7"),
        ({"email": {"prepare": ["lowercase"]}}, "csv", f"{as_csv(people(5))}7,{JO.upper()},Nice\n", WHERE),
        ({"city": {"default": "Nice"}}, "csv", f"{as_csv(people(5))}7,{JO},\n", "city = 'Nice'"),
        ({}, "csv", f"id,email\n7,{JO}\n", "city is null"),
        ({}, "csv", f"{as_csv(people(5))}7,{JO},Nice\n", "id between 6 and 8"),
        ({}, "csv", f"id,email,city\n7,{JO},Nice\n", "_batch = 6"),
    ],
    ids=range(12),
)
def test_a_file_in_a_group_hides_nobody(project, monkeypatch, fast_paths, settings, suffix, text, where):
    project.declare(columns={"id": {"type": "long"}, **settings}, load={"on_invalid": "quarantine"})
    load(project, suffix, texts={5: text})
    monkeypatch.setenv("DSP_FAST_PATHS", fast_paths)
    assert project.dataset.erase(where).ok
    assert scrubbed(project) == [5]
    assert not project.holders_of(JO) and not project.holders_of(JO.upper())


def test_a_key_that_only_a_file_shows_is_erased_from_files_that_were_ruled_out_before(project):
    project.declare(load={"key": "id", "mode": "upsert"})
    load(project, "csv", {2: [{"id": 7, "email": "old@example.com", "city": "Metz"}]})
    project.loads({"20.csv": f"id,email,city\n7,{JO},Nice\n"})
    project.loads({"21.csv": as_csv(people(21))}, mode="replace")
    assert project.dataset.erase(WHERE).ok
    assert scrubbed(project) == [2, 20]


def test_more_matching_files_than_are_remembered_are_all_scrubbed(project, monkeypatch):
    monkeypatch.setattr(copies, "MAX_REMEMBERED_BYTES", 200)
    load(project, "csv", {number: [{"id": 7, "email": JO, "city": "Nice"}] for number in range(FILES)})
    assert project.dataset.erase(WHERE).rows.deleted == FILES
    assert scrubbed(project) == list(range(FILES)) and not project.holders_of(JO)


def test_an_original_that_changes_after_the_search_is_searched_again(project, monkeypatch):
    load(project, "csv", {3: [{"id": 7, "email": JO, "city": "Nice"}]})
    scrub = steps.scrub_after_commit

    def after_a_change(context, matches):
        _, path = next(
            (sha, path) for sha, path in list_originals(project.table_folder) if b"p4.0" in path.read_bytes()
        )
        path.write_bytes(path.read_bytes() + f"8,{JO},Nice\n".encode())
        scrub(context, matches)

    monkeypatch.setattr(steps, "scrub_after_commit", after_a_change)
    assert project.dataset.erase(WHERE).ok
    assert scrubbed(project) == [3, 4] and not project.holders_of(JO)


def test_a_quarantined_row_goes_whole_when_its_errors_lie_in_two_chunks(project, monkeypatch):
    monkeypatch.setattr(copies, "QUARANTINE_CHUNK_ROWS", 3)
    columns = {"a": {"type": "long"}, "b": {"type": "long"}}
    project.declare(columns=columns, load={"on_invalid": "quarantine"}, source={"format": {"header_rows": 1}})
    rows = ['x,y,al@example.com,"say ""email"": 1"', f"x,y,{JO},", "x,y,bo@example.com,é"]
    report = project.load("\n".join(['a,b,email,"no""te"', "1,2,cy@example.com,", *rows, ""]))
    assert report.rows.rejected == 3, report.files
    assert "1 from quarantine" in project.dataset.erase(WHERE).notes[0].message
    assert project.dataset.rejects().collect()["line"].to_list() == [3, 3, 5, 5]
    assert not project.holders_of(JO)
