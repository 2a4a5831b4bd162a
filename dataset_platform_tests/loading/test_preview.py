"""A preview shows what the load then does, and writes nothing."""

import pytest


def everything(project):
    return {path: path.is_file() and path.read_bytes() for path in project.root.rglob("*")}


@pytest.mark.slow
def test_a_preview_shows_the_mapping_and_writes_nothing(project):
    project.declare(columns={"id": {"from": "N°"}, "day": {}, "note": {}}, load={"extra_columns": "ignore"})
    path = project.write("a.csv", "Title\n\nN°;Day;Card\n1;31/01/2025;x\n2;;y\n")
    before = everything(project)
    (file,) = project.dsp_json("preview", "d", path)["files"]
    (table,) = file["tables"]
    assert (file["size"], file["rows"]["read"]) == (path.stat().st_size, 2)
    assert (table["dialect"]["delimiter"], table["dialect"]["header line"]) == (";", 3)
    assert [tuple(column.values()) for column in table["columns"]] == [
        ("N°", "1", "id", "long"),
        ("Day", "31/01/2025", "day", "date"),
        ("Card", "x", None, None),
    ]
    assert table["first_rows"] == [{"id": "1", "day": "2025-01-31"}, {"id": "2", "day": None}]
    assert (file["extra_columns"], file["missing_columns"]) == (["card"], ["note"])
    assert "skipped" in project.dsp("preview", "d", path)
    assert everything(project) == before


@pytest.mark.parametrize("mode", ["append", "replace", "upsert", "insert_new"])
def test_a_preview_counts_what_the_load_then_does(project, mode):
    project.declare(load={"mode": mode, "key": "id", "on_invalid": "quarantine"})
    project.loads({"old.csv": "id,n\n1,1\n2,2\n"})
    project.drop("a.csv", "id,n,new\n1,1,\n2,3,\n3,4,x\n4,bad,y\n")
    before = everything(project)
    preview = project.dataset.preview()
    assert everything(project) == before
    report = project.refresh()
    assert (preview.rows, preview.status, preview.table_rows) == (report.rows, report.status, report.table_rows)


@pytest.mark.slow
def test_files_that_would_be_rejected_or_skipped_are_shown_too(project):
    project.loads("id\n1\n")
    shown = project.dsp("preview", "d", "in/a.csv", project.write("b.csv", "id\n2\ntwo\n"), status=1)
    assert all(words in shown for words in ("1 row read; would be skipped", "would be rejected", '"two" is not a long'))
    assert shown.count("long") == 3
    assert "No file waits" in project.dsp("preview", "d", status=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "path"),
    [
        ("a.json", '[{"id": 1, "lines": [{"n": 1}]}]', "$[*].lines[*]"),
        ("a.xml", '<a><r id="1"><line n="1"/><line n="2"/></r><r id="2"/></a>', "a/r/line"),
    ],
)
def test_a_preview_suggests_paths(project, name, content, path):
    assert path in project.dsp("preview", "d", project.write(name, content))
