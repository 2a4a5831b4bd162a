import json
import sqlite3
from contextlib import closing

import pytest

AMOUNT = {"amount": {"type": "long"}}


def changes(report):
    return [(change.kind, change.column) for file in report.files for change in file.schema_changes]


def test_a_change_is_reported_once_and_again_after_the_column_was_back(project):
    assert changes(project.loads({"a.csv": "id,x\n1,a\n", "b.csv": "id,x,y\n2,b,c\n"})) == []
    assert changes(project.loads({"c.csv": "id,y,z\n3,d,e\n"})) == [("new", "z"), ("missing", "x")]
    assert changes(project.loads({"d.csv": "id,y,z\n4,d,e\n"})) == []
    assert changes(project.loads({"e.csv": "id,x,y,z\n5,c,d,e\n"})) == []
    assert changes(project.loads({"f.csv": "id,y,z\n6,d,e\n"})) == [("missing", "x")]
    assert changes(project.dataset.reload()) == []


def test_a_rejected_file_and_a_preview_leave_the_change_to_be_reported(project):
    project.declare(columns={"id": {"unique": True}}, load={"mode": "append"})
    project.loads("id,x\n1,a\n")
    assert changes(project.load({"b.csv": "id,y\n1,b\n"})) == []
    assert changes(project.dataset.preview(project.write("p.csv", "id\n2\n"))) == [("missing", "x")]
    assert changes(project.loads({"c.csv": "id\n2\n"})) == [("missing", "x")]


@pytest.mark.parametrize("fast_paths", ["on", "off"])
def test_many_small_files_report_a_missing_column_once(project, monkeypatch, fast_paths):
    monkeypatch.setenv("DSP_FAST_PATHS", fast_paths)
    project.loads("id,x\n100,a\n")
    report = project.loads({f"f{n:02}.csv": f"id,x\n{n},a\n" if n < 20 else f"id\n{n}\n" for n in range(40)})
    assert [file.name for file in report.files if file.schema_changes] == ["f20.csv"]


def test_files_that_always_differ_from_each_other_are_no_news(project):
    project.loads({"0a.csv": "id,x\n9,a\n", "0b.csv": "id\n9\n"})
    for day in range(1, 4):
        assert changes(project.loads({f"{day}a.csv": f"id\n{day}\n", f"{day}b.csv": f"id,x\n{day},a\n"})) == []


def test_an_optional_json_key_is_reported_only_the_first_time_it_is_missing(project):
    records = [{"id": 1, "x": 1}, {"id": 2}, {"id": 3, "x": 1}, {"id": 4}]
    reports = [project.loads({f"{record['id']}.json": json.dumps([record])}) for record in records]
    assert list(map(changes, reports)) == [[], [("missing", "x")], [], []]


def test_a_column_that_was_only_ever_declared_is_neither_missing_nor_renamed(project):
    project.loads("id\n1\n")
    project.declare(columns=AMOUNT)
    project.refreshes()
    assert changes(project.loads({"b.csv": "id,total\n2,3\n"})) == [("new", "total")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"a.csv": "id,Amount,note\n1,1,a\n"}, {"b.csv": "id,Total,note\n2,2,b\n"}),
        ({"a.csv": "id,Amount,note\n1,1,a\n"}, {"b.csv": "region,id,note,Total\nx,2,b,2\n"}),
        ({"a.json": '[{"id": 1, "Amount": 1}]'}, {"b.json": '[{"Total": 2, "id": 2}]'}),
        (
            {"a.xml": "<r><i><id>1</id><Amount>1</Amount></i><i><id>3</id></i></r>"},
            {"b.xml": "<r><i><id>2</id><Total>2</Total></i><i><id>4</id></i></r>"},
        ),
    ],
)
@pytest.mark.parametrize("load", [{}, {"key": "id"}])
def test_a_likely_rename_is_refused_with_the_setting_that_loads_it(project, first, second, load):
    project.declare(columns=AMOUNT, load=load)
    project.loads(first)
    assert 'columns.amount.from: ["Amount", "Total"]' in project.refuses(second)
    project.declare(columns={"amount": {"type": "long", "from": ["Amount", "Total"]}}, load=load)
    project.loads(second)
    assert project.dataset.reload().ok
    assert project.rows("id", "amount")[:2] == [(1, 1), (2, 2)]


def test_a_rename_is_refused_in_the_first_file_if_all_columns_are_declared(project):
    project.declare(columns={"id": {}, **AMOUNT, "note": {}})
    assert '["amount", "Total"]' in project.refuses("id,Total,note\n1,2,a\n")
    project.loads("id,Total\n1,2\n")


def test_several_renames_are_paired_by_position(project):
    project.declare(columns={"net": {}, "tax": {}})
    project.loads("net,id,tax\n1,2,3\n")
    refusal = project.refuses("netto,id,mwst\n1,2,3\n")
    assert '["net", "netto"]' in refusal and '["tax", "mwst"]' in refusal


def test_a_new_column_of_another_kind_in_another_place_is_no_rename(project):
    project.declare(columns=AMOUNT)
    project.loads("id,amount,note\n1,1,a\n")
    assert changes(project.loads("id,note,region\n2,b,north\n")) == [("new", "region"), ("missing", "amount")]


def test_a_new_column_is_no_rename_of_one_that_had_gone_before(project):
    project.declare(columns=AMOUNT)
    project.loads({"a.csv": "id,amount\n1,1\n", "b.csv": "id\n2\n"})
    project.loads({"c.csv": "id,total\n3,3\n"})


def test_a_file_that_loaded_despite_a_rename_still_reloads(project):
    project.declare(columns=AMOUNT, load={"on_rename": "add"})
    project.loads({"a.csv": "id,amount\n1,1\n", "b.csv": "id,total\n2,2\n"})
    project.declare(columns=AMOUNT)
    assert project.dataset.reload().ok
    assert project.rows() == [(1, 1, None), (2, None, 2)]


def test_a_partial_upsert_is_no_rename_and_hides_no_later_one(project):
    project.declare(columns={"name": {}, "price": {}}, load={"key": "id"})
    project.loads("id,name,price\n1,a,5\n")
    project.loads("id,stock\n1,9\n")
    assert '["price", "cost"]' in project.refuses("id,name,cost,stock\n1,a,6,9\n")


def test_only_a_header_that_was_not_ignored_before_can_be_a_rename(project):
    project.declare(columns={"id": {}, **AMOUNT}, load={"extra_columns": "ignore"})
    project.loads("id,amount,junk\n1,1,1\n")
    assert '["amount", "total"]' in project.refuses("id,total,junk\n2,2,2\n")
    project.loads("id,junk\n3,3\n")


def test_a_pull_with_a_renamed_column_is_refused(project):
    project.connect(type="sql", url=f"sqlite:///{project.root / 'shop.db'}")
    with closing(sqlite3.connect(project.root / "shop.db", isolation_level=None)) as database:
        database.executescript("create table t (id integer, amount integer); insert into t values (1, 5)")
        project.pulls("sql", {"columns": {"id": {}, **AMOUNT}}, table="t")
        project.refreshes()
        database.execute("alter table t rename amount to total")
    assert "--map" not in project.refresh_fails()
    assert "columns.amount.from" in project.refresh_fails(full=True)
    project.pulls("sql", {"columns": {"amount": {"from": ["amount", "total"]}}}, table="t")
    project.refreshes()
    assert project.rows() == [(1, 5)]


def test_a_widening_is_reported_without_the_keys_of_a_document(project):
    project.loads({"a.json": '[{"n": 1, "tags": [], "by": {"ada": 1}}]'})
    report = project.loads({"b.json": '[{"n": 1.5, "tags": ["x"], "by": {"bo": 2}}]'})
    assert list(map(str, report.files[0].schema_changes)) == ["n (long to double)", "by (struct)"]
