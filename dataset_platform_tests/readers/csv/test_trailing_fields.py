"""Blank fields at the end of a row are no columns."""

import pytest


@pytest.mark.slow
@pytest.mark.parametrize("trim", [True, False])
@pytest.mark.parametrize(
    "ends",
    [
        (",", "", "", ""),
        (",,", "", "", ""),
        (", ", "", "", ""),
        ("", ",", "", ""),
        ("", "", ",\t", ""),
        ("", "", "", ',""'),
        ("", ",", ",", ","),
        ("", ", ", ", ", ", "),
        (",", ",", ",", ""),
        (",", ",,", "", ", "),
    ],
)
def test_any_rows_may_end_in_blank_fields(project, ends, trim):
    project.reads_as(trim=trim)
    project.loads("id,city{}\n1,Lyon{}\n2,Nice{}\n3,Pau{}\n".format(*ends))
    assert (list(project.types()), project.rows()) == (["id", "city"], [(1, "Lyon"), (2, "Nice"), (3, "Pau")])


@pytest.mark.parametrize(
    "content",
    ["id;city\n1;Lyon;\n", "id;city;\n1;Lyon\n", "Sales by city\n\nid;city\n1;Lyon; \n", "id\tcity\t\n1\tLyon"],
)
def test_the_only_row_or_its_header_may_end_in_a_delimiter(project, content):
    project.loads(content)
    assert (list(project.types()), project.rows()) == (["id", "city"], [(1, "Lyon")])


def test_rows_without_a_header_may_end_in_a_delimiter(project):
    project.reads_as(header=False)
    project.loads("1,Lyon,\n2,Nice,\n")
    assert list(project.types()) == ["column_1", "column_2"]


@pytest.mark.parametrize(
    "content",
    [
        "id,name,note\n1,Ann,\n2,Roy,Bob,\n3,Cy,late\n",
        "id,name,note\n1,Ann,new\n2,Roy, Bob,\n3,Cy,late\n",
        "id,name,note,\n1,Ann,new,\n2,late,\n3,Cy,late,\n",
        "id,name\n1,Ann\n2,Bob,x\n3,Cy\n",
    ],
)
def test_a_row_whose_cells_may_have_shifted_is_invalid(project, content):
    assert "line 3: has" in project.refuses(content)


def test_rows_may_end_in_a_delimiter_after_a_column_that_is_always_empty(project):
    project.loads("day,amount,check\n2025-01-13,4.50,,\n2025-01-14,20.00,,\n2025-01-15,7.25,,\n")
    assert project.rows("check") == [(None,)] * 3
