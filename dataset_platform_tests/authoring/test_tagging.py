import sqlite3
import tarfile

import pytest
import yaml

from dataset_platform.authoring.tagging import write_tags
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import PlatformError
from dataset_platform_tests.projects import REPOSITORY

PEOPLE = "id,Mail,Pays\n1,a@example.com,FR\n2,b@example.com,NO\n"


def edited(project, text, **tags) -> str:
    path = project.write("datasets/d.yaml", text)
    write_tags(ProjectConfig(project.root).dataset("d"), {name: tuple(own.split()) for name, own in tags.items()})
    return path.read_bytes().decode()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "tags", "after"),
    [
        ("# é\n", "x", "# é\ncolumns:\n  a: {tags: [x]}\n"),
        ("\ufeff---\nname: NO # n", "x", "\ufeff---\nname: NO # n\ncolumns:\n  a: {tags: [x]}\n"),
        ("{name: 01000}\n", "x", "{name: 01000, columns: {a: {tags: [x]}}}\n"),
        ("columns: # c\nname: n\n", "x", "columns: # c\n  a: {tags: [x]}\nname: n\n"),
        ("columns: {}\n", "x", "columns: {a: {tags: [x]}}\n"),
        ("columns:\n    b:\n# end\n", "x", "columns:\n    b:\n    a: {tags: [x]}\n# end\n"),
        ("columns:\n  a: # c\n", "x", "columns:\n  a: {tags: [x]} # c\n"),
        ("columns:\n  'a': { default: NO }\n", "x", "columns:\n  'a': { default: NO, tags: [x] }\n"),
        (
            "columns:\n  a:\n    label: |\n      😀\n  b:\n",
            "x",
            "columns:\n  a:\n    label: |\n      😀\n    tags: [x]\n  b:\n",
        ),
        ("columns:\n  a: {tags: ['k', NO]}\n", "k NO x", "columns:\n  a: {tags: ['k', NO, x]}\n"),
        ("columns:\n  a:\n    tags:\n    - k # c\n", "k x", "columns:\n  a:\n    tags:\n    - k # c\n    - x\n"),
        ("columns:\n  b: &t {}\n  a: *t\n", "x", "columns:\n  b: &t {}\n  a: {<<: *t, tags: [x]}\n"),
        ("columns:\n  a: &t {}\n  b: *t\n", "x", "columns:\n  a: {<<: &t {}, tags: [x]}\n  b: *t\n"),
        ("columns:\n  a: {tags: [x, 'k', y]}\n", "k", "columns:\n  a: {tags: ['k']}\n"),
        ("columns:\n  a: {tags: [x, # c\n    k]}\n", "k", "columns:\n  a: {tags: [ # c\n    k]}\n"),
        ("columns:\n  a: {type: long, tags: [x]} # c\n", "", "columns:\n  a: {type: long} # c\n"),
        ("columns:\n  a:\n    tags:\n      - x # c\n      - y\n  b:\n", "", "columns:\n  a:\n      # c\n  b:\n"),
        ("columns:\n  b: &t {tags: [x]}\n  a: *t\n", "", "columns:\n  b: &t {tags: [x]}\n  a: {<<: *t, tags: []}\n"),
    ],
)
def test_an_edit_changes_nothing_but_the_tags(project, before, tags, after, newline):
    assert edited(project, before.replace("\n", newline), a=tags) == after.replace("\n", newline)


def test_an_empty_file_takes_tags_for_columns_with_any_name(project):
    assert edited(project, "", no="x", prénom="y") == 'columns:\n  "no": {tags: [x]}\n  prénom: {tags: [y]}\n'


def test_inherited_tags_are_kept_or_overridden(project):
    project.write("platform.yaml", "defaults: {columns: {a: {tags: [k]}}}")
    assert edited(project, "columns:\n  a:\n    tags: [x]\n", a="") == "columns:\n  a:\n    tags: []\n"
    project.declare("name: D\n")
    project.dsp("tag", "d", "--write", "a=x")
    assert project.dataset.config.columns["a"].tags == ("k", "x")


def test_an_edit_that_would_reach_another_column_is_refused(project):
    text = "columns:\n  a: &t\n    type: string\n  b: *t\n"
    with pytest.raises(PlatformError, match=r"Set columns.a.tags to \[x\] by hand"):
        edited(project, text, c="x", a="x")
    assert [path.read_text() for path in (project.root / "datasets").iterdir()] == [text]


@pytest.mark.slow
def test_tags_are_suggested_written_and_removed_without_loading_anything_again(project):
    project.declare("load: {mode: replace}\ncolumns:\n  mail: {tags: [crm]} # ours\n")
    project.loads(PEOPLE)
    assert "by its name, and 2 of 2 values fit" in project.dsp("tag", "d")
    assert project.dataset.config.columns["mail"].tags == ("crm",)
    written = project.dsp_json("tag", "d", "--write")["written"]
    assert written == [{"column": "mail", "tag": "email"}, {"column": "pays", "tag": "country"}]
    assert [file.status for file in project.load(PEOPLE).files] == ["skipped"]
    assert 'Did you mean "mail"' in project.dsp("tag", "d", "--remove", "mial", status=2)
    assert project.dsp_json("tag", "d", "--remove", "mail=email", "pays")["personal_columns"] == ["mail"]
    assert (project.root / "datasets/d.yaml").read_text().endswith("  mail: {tags: [crm]} # ours\n  pays: {}\n")
    assert project.dsp_json("tag", "d", "--remove", "all")["removed"] == [{"column": "mail", "tag": "crm"}]


def test_a_column_that_is_only_tagged_is_not_required_in_the_first_file(project):
    project.declare(columns={"mail": {"tags": ["email"]}})
    project.loads("id\n1\n")
    assert project.rows("id", "mail") == [(1, None)]


@pytest.mark.slow
def test_add_tags_from_a_sample_from_sql_and_from_a_connection(project):
    with sqlite3.connect(project.root / "erp.db") as database:
        database.executescript("create table c (id int, x text); insert into c values (1, 'a@example.com')")
    project.connect(type="sql", url="sqlite:///erp.db")
    project.dsp("add", "a", project.write("a.csv", PEOPLE))
    project.dsp("add", "b", project.write("b.sql", "create table b (name text, dob date, mobile boolean)"))
    project.dsp("add", "--from", "c", "c")
    columns = [yaml.safe_load((project.root / f"datasets/{name}.yaml").read_text())["columns"] for name in "abc"]
    assert [{name: own["tags"] for name, own in each.items() if "tags" in own} for each in columns] == [
        {"mail": ["email"], "pays": ["country"]},
        {"name": ["name"], "dob": ["birth_date"]},
        {"x": ["email"]},
    ]


def test_add_from_a_connection_works_without_a_sample(project):
    project.write("inbox/broken.csv", b"\xff\xfe\x00")
    assert "No sample could be read" in project.dsp("add", "--from", "inbox", "broken.csv")
    assert (project.root / "datasets/broken.yaml").exists()


def test_tags_reload_nothing_in_a_table_whose_stored_fingerprint_included_them(project):
    with tarfile.open(REPOSITORY / "dataset_platform_tests/store/format_1.tar.gz") as archive:
        archive.extractall(project.root, filter="data")
    write_tags(ProjectConfig(project.root).dataset("d"), {"c0": ("x",), "c1": ("y",)})
    assert project.loads({"c.csv": "id,c0\n4,last\n"}).files[0].status == "skipped"
