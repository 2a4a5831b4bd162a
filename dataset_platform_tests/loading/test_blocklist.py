"""Rows of erased people stay out of later loads, and out of every copy that a load keeps."""

import gzip
import json
import sqlite3
import zipfile
from contextlib import closing, nullcontext
from datetime import UTC, date, datetime
from decimal import Decimal
from hashlib import sha256
from pathlib import Path

import polars as pl
import pytest

from dataset_platform.errors import ConfigError
from dataset_platform.loading.blocklist.hashing import SaltedHasher, canonical_text
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform_tests.projects import holds
from dataset_platform_tests.server.clients import client_of, new_key, upload
from dataset_platform_tests.storage.test_object_store import lake  # noqa: F401

JO, AL, CY = "jo@example.com", "al@example.com", "cy@example.com"
IS_JO = f"email = '{JO}'"
FIRST = f"id,email\n1,{JO}\n2,{AL}\n"
NEXT = f"id,email\n7,{JO}\n3,{CY}\n"
KEYED = {"key": ["id"]}


def erased(project, where=IS_JO, first=FIRST, **settings):
    project.declare(**settings)
    project.loads(first)
    report = project.dataset.erase(where)
    assert report.ok, report.all_errors()
    return report


def emails(project):
    return sorted(set(project.column("email")))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["append", "replace", "upsert", "insert_new", "history"])
def test_an_erased_person_is_skipped_counted_and_kept_nowhere(project, mode):
    erased(project, load={"mode": mode} | ({} if mode in ("append", "replace") else KEYED))
    project.drop("b.csv", NEXT)
    report = project.refreshes()
    assert (report.status, report.rows.read, report.rows.blocked, report.rows.inserted) == ("success", 2, 1, 1)
    assert project.holders_of(JO) == []
    before = project.rows()
    assert project.dataset.reload().ok
    assert project.rows() == before


def _archive(project):
    with zipfile.ZipFile(path := project.write("in/b.zip", b""), "w") as archive:
        archive.writestr("1.csv", f"id,email\n3,{CY}\n")
        archive.writestr("2.csv", f"id,email\n7,{JO}\n")
    return path.read_bytes()


def _workbook(project):
    pl.DataFrame({"id": [7, 3], "email": [JO, CY]}).write_excel(project.root / "in" / "b.xlsx")
    return (project.root / "in" / "b.xlsx").read_bytes()


RECORDS = [{"id": 7, "email": JO}, {"id": 3, "email": CY}]
FILES = {
    "b.csv.gz": lambda _: gzip.compress(NEXT.encode()),
    "b.json": lambda _: json.dumps(RECORDS),
    "b.jsonl": lambda _: "\n".join(map(json.dumps, RECORDS)),
    "b.xml": lambda _: f"<r><p><id>7</id><email>{JO}</email></p><p><id>3</id><email>{CY}</email></p></r>",
    "b.parquet": lambda _: pl.DataFrame(RECORDS),
    "b.xlsx": _workbook,
    "b.zip": _archive,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_the_blocklist_holds_for_every_format(project, name):
    erased(project)
    assert project.loads({name: FILES[name](project)}).rows.blocked == 1
    assert project.holders_of(JO) == []
    assert project.dataset.reload().ok
    assert emails(project) == [AL, CY]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_the_blocklist_holds_deep_in_a_file_that_takes_the_fast_path(project, suffix):
    erased(project, "id = 1")
    rows = pl.select(id=pl.int_range(200_000, 0, -1)).with_columns(email=pl.format("{}@example.com", "id"))
    report = project.loads({f"b.{suffix}": rows.write_csv() if suffix == "csv" else rows.write_ndjson()})
    assert (report.rows.blocked, report.table_rows) == (1, 200_000)


def test_the_blocklist_holds_for_many_small_files(project):
    erased(project)
    report = project.loads({f"{n}.csv": f"id,email\n{n},{JO}\n{n},{CY}\n" for n in range(12)})
    assert (report.rows.blocked, emails(project)) == (12, [AL, CY])


def test_an_erased_key_is_blocked_whatever_else_its_row_has(project):
    erased(project, "email like 'jo%'", load=KEYED)
    project.loads("id,email\n1,new@example.com\n5,joy@example.com\n")
    assert project.column("id").count(1) == 0 and 5 in project.column("id")


def test_only_a_row_that_matches_the_whole_condition_is_blocked(project):
    first = "given,family,born\nJo,Doe,1990-01-31\nAl,Roe,1980-01-31\n"
    erased(project, "given in ('Jo', 'Joe') and (family = 'Doe' or born = '1990-01-31')", first)
    rows = "Joe,Doe,2000-01-31\nJo,Poe,1990-01-31\nJo,Poe,2000-01-31\nAl,Doe,1990-01-31\nJo,,\n"
    assert project.loads({"b.csv": f"given,family,born\n{rows}"}).rows.blocked == 2
    assert project.rows("given", "family") == [("Al", "Doe"), ("Al", "Roe"), ("Jo", "Poe"), ("Jo", None)]


def test_a_field_inside_a_struct_can_be_blocked(project):
    people = [{"id": 1, "who": {"email": JO}}, {"id": 2, "who": {"email": AL}}]
    erased(project, f"who.email = '{JO}'", {"a.json": json.dumps(people)})
    assert project.loads({"b.json": json.dumps(people[::-1])}).rows.blocked == 1
    assert project.holders_of(JO) == []


def test_the_erasure_says_what_is_blocked_or_that_nothing_is(project):
    notes = " ".join(note.message for note in erased(project, "id < 2").notes)
    assert "Nothing is blocked" in notes and project.dataset.blocklist() == []
    notes = " ".join(note.message for note in project.dataset.erase(f"email = '{AL}'").notes)
    assert "match the whole condition (on email)" in notes


def test_rows_are_compared_after_preparation_and_with_their_defaults(project):
    columns = {"email": {"prepare": "email"}, "land": {"default": "DE"}}
    erased(project, f"{IS_JO} and land = 'DE'", columns=columns)
    assert project.loads({"b.csv": "id,email\n7,JO@Example.com\n"}).rows.blocked == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "declared", "after"),
    [
        ("15", {"type": "decimal(10,2)"}, "15.00"),
        ("15", {"type": "double"}, "15.0"),
        ("15", {"type": "string"}, "15"),
        ("1.50", {"type": "string"}, "1.50"),
        ("2020-01-31", {"type": "timestamp"}, "2020-01-31 00:00:00"),
        ("2020-01-31 10:00:00", {"type": "timestamp_tz"}, "2020-01-31T11:00:00+01:00"),
        ("Abc", {"prepare": "lowercase"}, "Abc"),
    ],
)
def test_a_block_outlives_a_change_of_type_or_preparation(project, before, declared, after):
    erased(project, "email like 'jo%'", f"id,email\n{before},{JO}\n", load=KEYED)
    project.declare(load=KEYED, columns={"id": declared})
    assert project.loads({"b.csv": f"id,email\n{after},x@example.com\n"}).rows.blocked == 1


def test_a_block_follows_a_renamed_or_ignored_column(project):
    erased(project)
    project.declare(columns={"mail": {"from": "email"}})
    assert project.dataset.reload().ok
    assert project.loads({"b.csv": NEXT}).rows.blocked == 1
    project.declare(columns={"id": {}}, load={"extra_columns": "ignore"})
    assert project.dataset.reload().ok
    assert project.loads({"c.csv": NEXT + "8,x\n"}).rows.blocked == 1


@pytest.mark.slow
@pytest.mark.parametrize("on_invalid", ["reject_file", "quarantine"])
@pytest.mark.parametrize("row", [f"secret,{JO}", f"7,{JO},secret", f"7,secret,{JO}"])
def test_an_invalid_blocked_row_is_neither_quarantined_nor_reported(project, on_invalid, row):
    erased(project, load={"on_invalid": on_invalid})
    report = project.loads({"b.csv": f"id,email\n3,{CY}\n4,{CY}\n{row}\n5,{CY}\n"})
    assert (report.status, report.rows.blocked) == ("success", 1)
    assert project.holders_of(JO) == project.holders_of("secret") == []


def test_other_invalid_rows_keep_their_lines(project):
    erased(project)
    message = project.refuses({"b.csv": f"id,email\nsecret,{JO}\nbad,{CY}\n"})
    assert "line 3" in message and "secret" not in message


def test_a_blocked_row_still_shows_how_its_file_writes_dates(project):
    erased(project)
    project.loads({"b.csv": f"id,email,day\n7,{JO},31/01/2020\n3,{CY},02/01/2020\n"})
    assert project.dataset.reload().ok
    assert (CY, date(2020, 1, 2)) in project.rows("email", "day")


def test_a_skipped_dropzone_file_with_the_person_is_not_kept(project):
    erased(project)
    project.drop("again.csv", FIRST)
    project.drop("clean.csv", f"id,email\n3,{CY}\n")
    project.refreshes()
    assert project.holders_of(JO) == []
    assert [path.name for path in (project.dropzone / "processed").iterdir()] == ["clean.csv"]


def test_a_preview_counts_blocked_rows_and_does_not_show_them(project):
    erased(project)
    preview = project.dataset.preview(project.write("in/b.csv", NEXT))
    assert preview.rows.blocked == 1 and JO not in preview.model_dump_json()


@pytest.mark.slow
def test_the_blocklist_survives_undo_rollback_maintenance_and_rename(project):
    project.loads(FIRST)
    project.dataset.backup("early")
    project.dataset.erase(IS_JO)
    project.loads({"b.csv": NEXT})
    assert project.dataset.undo().ok and project.dataset.rollback("early").ok and project.dataset.maintain().ok
    project.dsp("rename", "d", "e")
    assert project.other("e").loads({"c.csv": NEXT + "8,x\n"}).rows.blocked == 1


@pytest.mark.slow
@pytest.mark.parametrize("source", [{}, {"cursor": "at"}])
def test_pulls_skip_the_person_even_with_full(project, source):
    def run(sql):
        with closing(sqlite3.connect(project.root / "in" / "db")) as database:
            database.executescript(sql)

    (project.root / "in").mkdir()
    run(f"create table t (id integer, email text, at integer); insert into t values (1, '{JO}', 1), (2, '{AL}', 2)")
    project.connect(type="sql", url="sqlite:///in/db")
    project.pulls("sql", {"load": KEYED} if source else None, table="t", **source)
    project.refreshes()
    project.dataset.erase(IS_JO)
    run(f"update t set at = 5 where id = 1; insert into t values (3, '{CY}', 4)")
    assert project.refreshes().rows.blocked == 1
    assert not project.refreshes().changed
    assert project.refreshes(full=True).rows.blocked == 1
    assert project.holders_of(JO) == []
    assert project.dataset.reload().ok
    assert emails(project) == [AL, CY]


def test_a_derived_dataset_skips_what_was_erased_from_it(project):
    copy = project.other("copy")
    copy.declare(source={"type": "query", "sql": "select id, email from d"})
    project.loads(FIRST)
    copy.refreshes()
    copy.dataset.erase(IS_JO)
    project.loads({"b.csv": NEXT})
    assert copy.refreshes().rows.blocked == 2
    assert emails(copy) == [AL, CY]


def test_a_load_that_the_erasure_overtakes_starts_again(project, lake, monkeypatch):  # noqa: F811
    """As when a load's lease has run out."""
    project.loads(FIRST)
    monkeypatch.setattr("dataset_platform.loading.transaction.Transaction.writer_lock", lambda _: nullcontext())
    commit = PendingCommit.commit

    def erase_first(pending, *arguments, **options):
        monkeypatch.setattr(PendingCommit, "commit", commit)
        project.dataset.erase(IS_JO)
        commit(pending, *arguments, **options)

    monkeypatch.setattr(PendingCommit, "commit", erase_first)
    assert project.loads({"b.csv": NEXT}).rows.blocked == 1
    assert [path.name for path in lake.list_files() if holds(path.read_bytes(), JO)] == []
    assert project.dataset.reload().ok


@pytest.mark.parametrize("where", [IS_JO, "id = 1"])
def test_one_person_is_lifted_with_both_key_and_condition(project, where):
    erased(project, f"email in ('{JO}', '{AL}')", load=KEYED)
    assert project.dataset.unblock(where).ok
    assert project.loads(FIRST, force=True).rows.blocked == 1
    assert project.rows() == [(1, JO)]


def test_lifting_a_key_keeps_a_condition_that_covers_others(project):
    erased(project, "land = 'DE'", "id,land\n1,DE\n2,DE\n", load=KEYED)
    assert "still blocks" in " ".join(note.message for note in project.dataset.unblock("id = 1").notes)
    assert project.loads({"b.csv": "id,land\n1,FR\n2,FR\n3,DE\n"}).rows.blocked == 2


def test_lifting_what_is_not_blocked_changes_nothing(project):
    erased(project)
    assert not project.dataset.unblock(f"email = '{CY}'").ok
    assert not project.dataset.unblock("email like 'jo%'").ok
    with pytest.raises(ConfigError):
        project.dataset.unblock()
    assert len(project.dataset.blocklist()) == 1


@pytest.mark.slow
def test_the_commands_list_and_lift_on_the_audit_trail(project):
    erased(project, load=KEYED)
    assert "1 blocked" in project.dsp("load", "d", project.write("in/b.csv", NEXT))
    condition, key = project.dsp_json("blocklist", "list", "d")
    assert (condition["columns"], key["columns"], key["count"]) == (["email"], ["id"], 1)
    project.dsp("blocklist", "lift", "d", "--entry", key["id"], status=2)
    project.dsp("blocklist", "lift", "d", "--entry", key["id"], "--yes")
    assert [entry.id for entry in project.dataset.blocklist()] == [condition["id"]]
    assert project.dataset.unblock(everything=True).ok
    assert project.dsp("audit", "d").count("unblock") == 2
    assert project.loads({"c.csv": FIRST + "8,x\n"}).rows.blocked == 0


def test_the_stored_hashes_never_change():
    columns = [
        pl.Series([7]),
        pl.Series([Decimal("1.50")]),
        pl.Series([1e-7]),
        pl.Series([date(2020, 1, 31)]),
        pl.Series([datetime(2020, 1, 31, 10, tzinfo=UTC)]),
        pl.Series([True]),
        pl.Series(["é"]),
    ]
    message = "salt:1:7:3:1.5:9:0.0000001:10:2020-01-31:26:2020-01-31 10:00:00.000000:4:true:2:é"
    assert (
        SaltedHasher("salt").hashes(list(map(canonical_text, columns))).item() == sha256(message.encode()).hexdigest()
    )


@pytest.mark.slow
@pytest.mark.parametrize("content", [f"id,email\n7,{JO}\nx,{CY}\n", f"email\n{JO}\n{CY}\n"], ids=["value", "header"])
def test_a_rejected_file_with_blocked_rows_is_an_open_problem_until_it_is_deleted(project, content):
    erased(project, load=KEYED, columns={"id": {"type": "long"}})
    project.drop("b.csv", content)
    assert not project.refresh().ok
    project.drop("b.csv", f"id,email\n3,{CY}\n")
    project.refreshes()
    (problem,) = project.dataset.status()
    assert problem.kind == "unfinished_erasure" and problem.next_step.endswith("delete dropzones/d/rejected/b.csv")
    (project.dropzone / "rejected" / "b.csv").unlink()
    assert (project.dataset.status(), project.holders_of(JO)) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize("step", ["maintain", "refresh"])
def test_a_file_with_blocked_rows_that_a_crash_left_in_processed_is_deleted(project, monkeypatch, step):
    erased(project)
    project.drop("b.csv", NEXT)
    unlink = Path.unlink
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", lambda path, **how: path.parent.name == "processed" or unlink(path, **how))
        project.refreshes()
    assert len(project.holders_of(JO)) == 1
    assert getattr(project.dataset, step)().ok
    assert project.holders_of(JO) == []


def test_an_upload_skips_blocked_rows_and_keeps_them_nowhere(project):
    erased(project)
    client = client_of(project, new_key(project, "upload"))
    assert JO not in upload(client, NEXT, "preview").text
    reply = upload(client, NEXT)
    assert reply.is_success and JO not in reply.text
    assert JO not in upload(client, f"id,email\nx,{JO}\ny,{CY}\n").text
    assert (emails(project), project.holders_of(JO)) == ([AL, CY], [])


@pytest.mark.slow
def test_a_drop_says_that_the_blocklist_goes(project):
    erased(project)
    assert "later loads can bring erased people back" in project.dsp("drop", "d", status=2)
