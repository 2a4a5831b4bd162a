from datetime import date
from decimal import Decimal

import pytest


def test_columns_merge_by_name_in_any_order_and_spelling(project):
    project.loads({"a.csv": "Réf Client,Name\n1,Ada\n"})
    file = project.loads({"b.csv": "city,REF_CLIENT\nLyon,2\n"}).files[0]
    assert (file.extra_columns, file.missing_columns) == (["city"], ["name"])
    assert project.rows("réf_client", "name", "city") == [(1, "Ada", None), (2, None, "Lyon")]


def test_headers_that_collide_keep_their_own_values(project):
    project.loads({"a.csv": "fee $,fee €,n,n,\n10,1,a,b,x\n"})
    project.loads({"b.csv": "FEE €,n,Fee$,n,\n2,c,20,d,y\n"})
    assert list(project.types()) == ["fee", "fee_2", "n", "n_2", "column_5"]
    assert project.rows() == [(10, 1, "a", "b", "x"), (20, 2, "c", "d", "y")]
    assert "could fill fee or fee_2" in project.refuses({"c.csv": "n,f-e-e\ne,3\n"})


def test_another_currency_is_another_column(project):
    project.loads({"a.csv": "id,Price ($)\n1,5\n", "b.csv": "id,Price (€)\n2,6\n"})
    assert project.rows("price", "price_2") == [(5, None), (None, 6)]


def test_a_header_cannot_pose_as_a_system_column(project):
    project.declare(source={"add_columns": ["file_name"]})
    project.loads("_batch,_line,File Name,^.*$\n7,8,x,y\n")
    assert project.frame().to_dicts() == [
        {"batch": 7, "line": 8, "file_name_2": "x", "column_4": "y", "file_name": "a.csv", "_batch": 1}
    ]


def test_a_file_of_another_dataset_is_rejected_unless_mapped(project):
    project.loads("id,n\n1,5\n")
    assert "none of its columns" in project.refuses("sku,price\n2,3\n")
    project.loads("sku,price\n2,3\n", mapping={"SKU": "id", "price": "n"})
    assert project.rows() == [(1, 5), (2, 3)]


def test_from_wins_over_a_header_with_the_columns_name(project):
    project.declare(columns={"id": {"from": "Client No"}})
    project.loads("id,client no\n1,7\n")
    assert project.rows("id", "id_2") == [(7, 1)]


def test_defaults_fill_empty_cells_and_missing_columns(project):
    project.declare(
        "source: {format: {locale: fr_FR}}\n"
        "columns: {country: {default: NO, nullable: false},"
        " rate: {type: decimal, default: 1.5}, day: {default: 2025-01-31}}"
    )
    project.loads("id;country\n1;\n2;DE\n")
    assert project.rows() == [(n, c, Decimal("1.5"), date(2025, 1, 31)) for n, c in ((1, "NO"), (2, "DE"))]


@pytest.mark.parametrize(
    ("column", "content", "words"),
    [
        ({"nullable": False}, "id,v\n1,a\n2,\n", "line 3, column v: has no value"),
        ({"nullable": False}, "id,v\n1,\n", "line 2, column v: has no value"),
        ({"nullable": False}, "id,v\n1,5\n2,NULL\n", "line 3, column v: has no value"),
        ({"nullable": False}, "id\n1\n", "has no column v"),
        ({"max_length": 3}, "id,v\n1,été\n2,1234\n", 'line 3, column v: "1234" is longer'),
        ({"unique": True}, "id,v\n1,a\n2,b\n3,a\n", 'line 4, column v: "a" occurs more than once'),
    ],
)
def test_a_row_that_breaks_a_constraint_rejects_its_file(project, column, content, words):
    project.declare(columns={"id": {}, "v": column})
    assert words in project.refuses(content)


def test_unique_holds_against_stored_rows_and_other_files_but_not_nulls(project):
    project.declare(columns={"v": {"unique": True}})
    project.loads({"a.csv": "id,v\n1,a\n2,\n"})
    report = project.load({"b.csv": "id,v\n3,a\n", "c.csv": "id,v\n4,c\n5,\n", "d.csv": "id,v\n6,c\n"})
    assert [file.status for file in report.files] == ["rejected", "loaded", "rejected"]
    assert project.rows("id") == [(1,), (2,), (4,), (5,)]


def test_extra_columns_can_be_ignored_or_rejected(project):
    project.declare(columns={"id": {}}, load={"extra_columns": "reject"})
    assert '"secret" is not among' in project.refuses("id,secret\n1,x\n")
    project.declare(columns={"id": {}}, load={"extra_columns": "ignore"})
    assert project.loads("id,secret\n1,x\n").files[0].extra_columns == ["secret"]
    assert project.rows() == [(1,)]


def test_a_rejected_file_leaves_no_column_behind(project):
    project.declare(columns={"id": {"unique": True}})
    project.load({"a.csv": "id\n1\n", "b.csv": "id,junk\n1,x\n", "c.csv": "id\n2\n"})
    assert (project.types(), project.rows("_batch")) == ({"id": "long"}, [(1,), (2,)])


def test_a_declared_type_migrates_the_stored_column_if_nothing_is_lost(project):
    project.reads_as(all_text=True)
    project.loads("zip,n\n01000,5\n")
    project.declare(columns={"zip": {"type": "long"}})
    assert '"01000" is not a long' in project.refuses("zip,n\n75001,6\n")
    project.declare(columns={"n": {"type": "double"}})
    project.loads("zip,n\n75001,2.75\n")
    assert project.rows("zip", "n", "_batch") == [("01000", 5, 1), ("75001", 2.75, 2)]


def test_a_share_is_not_the_column_of_an_amount(project):
    project.loads({"a.csv": "id,Fee %\n1,5\n", "b.csv": "id,Fee\n2,600\n"})
    assert project.rows("fee", "fee_2") == [(5, None), (None, 600)]


def test_a_mapping_for_a_header_that_is_not_there_is_rejected(project):
    assert 'no header "skew"' in project.refuses("sku\n1\n", mapping={"skew": "id"})


def test_an_unrelated_file_does_not_load_as_rows_of_defaults(project):
    project.declare(columns={"country": {"default": "FR"}}, load={"extra_columns": "ignore"})
    assert "none of its columns" in project.refuses("sku\n1\n")
