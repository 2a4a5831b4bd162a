"""Entities that Business Central lists only inside their parents."""

import pytest

from dataset_platform.sources.business_central.lines import PARENTS
from dataset_platform_tests.servers.business_central import failure, page_size
from dataset_platform_tests.sources.business_central.conftest import pulls
from dataset_platform_tests.sources.business_central.test_connector import CHANGED, numbers

LINE = {
    "id": "Edm.Guid",
    "documentId": "Edm.Guid",
    "no": "Edm.Int32",
    "text": "Edm.String",
    CHANGED: "Edm.DateTimeOffset",
}


def put_lines(server, entity="salesInvoiceLines"):
    """Document a has the lines 1 to 5, b has none, and c has 6 and 7."""
    server.put(PARENTS[entity], {"id": "Edm.Guid"}, ["a", "b", "c"])
    rows = [(f"l{n}", "a" if n <= 5 else "c", n, f"x;{n})", f"2024-01-0{n}T00:00:00Z") for n in range(1, 8)]
    return server.put_lines(entity, PARENTS[entity], LINE, rows)


@pytest.fixture
def lines(bc):
    return put_lines(bc)


@pytest.mark.parametrize("entity", ["salesInvoiceLines", "vendorPayments"])
@pytest.mark.parametrize("size", [5000, 40])
def test_all_lines_arrive_also_if_those_of_one_parent_take_several_pages(project, bc, entity, size):
    put_lines(bc, entity)
    pulls(project, entity=entity, page_size=size)
    assert project.refreshes().notes == []
    assert numbers(project) == [1, 2, 3, 4, 5, 6, 7]
    assert list(project.types()) == ["id", "document_id", "no", "text", "last_modified_date_time"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"filter": "text in ('x;2)', 'x;6)')", "columns": ["no"]}, [2, 6]),
        ({"limit": 6}, [1, 2, 3, 4, 5, 6]),
        ({"filter": "no gt 1 and documentId eq a", "order": ["no desc"], "limit": 2}, [4, 5]),
    ],
)
def test_settings_apply_to_the_lines(project, lines, settings, expected):
    pulls(project, entity="salesInvoiceLines", **settings)
    project.refreshes()
    assert numbers(project) == expected


def test_an_order_across_parents_is_refused(project, lines):
    pulls(project, entity="salesInvoiceLines", order=["no desc"], limit=2)
    assert "source.order: salesInvoiceLines are read through salesInvoices" in project.refresh_fails()


def test_a_parent_that_comes_without_its_lines_fails_the_pull(project, bc, lines):
    pulls(project, entity="salesInvoiceLines")
    project.refreshes()
    bc.before_page = lambda call: {"value": [{"id": "a"}]}
    assert "lacks its salesInvoiceLines" in project.refresh_fails()
    assert len(numbers(project)) == 7


def test_pages_of_parents_shrink_after_a_timeout(project, bc, lines):
    bc.before_page = lambda call: failure(504) if page_size(call) > 100 else None
    pulls(project, entity="salesInvoiceLines")
    assert "source.page_size: 1250" in project.refreshes().notes[0].message
    assert len(numbers(project)) == 7


@pytest.mark.parametrize("cursor", [None, CHANGED])
def test_lines_follow_their_source_when_they_or_their_parent_are_deleted(project, bc, lines, cursor):
    pulls(project, {"key": "id"}, entity="salesInvoiceLines", cursor=cursor)
    project.refreshes()
    del lines[1]
    bc.put("salesInvoices", {"id": "Edm.Guid"}, ["a", "b"])
    lines.append(lines[0] | {"id": "l8", "documentId": "b", "no": 8})  # older than the cursor
    project.refreshes()
    assert numbers(project) == [1, 3, 4, 5, 8]
    project.dsp("verify", "d")
    lines[0]["text"] = "changed"
    project.dsp("verify", "d", status=1)
