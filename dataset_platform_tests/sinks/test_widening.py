"""A sink follows when a type of its dataset widens."""

import pytest

from dataset_platform_tests.sinks.pushing import declare, fails, pushes, rows

BIG = 2**53 + 1
WIDENINGS = [("1", "1.5"), (BIG, "1.5"), ("0.1", BIG), ("2025-01-31", "2025-01-31 10:00:00")]
EXPIRING = {"keep": {"batches": 1}}


def load_and_push(project, name, *values):
    project.loads({name: "k,v\n" + "".join(f"{value},{value}\n" for value in values)})
    pushes(project)


def keys(database) -> set[str]:
    return {str(key).removesuffix(".000000").removesuffix(" 00:00:00").removesuffix(".0") for key, _ in rows(database)}


@pytest.mark.slow
@pytest.mark.parametrize(("old", "new"), WIDENINGS)
def test_a_mirror_follows_a_widening_and_its_undo(project, database, old, new):
    declare(project, "merge", {"load": {"key": "k"}})
    load_and_push(project, "a.csv", old)
    before = rows(database)
    load_and_push(project, "b.csv", new)
    assert keys(database) == {str(old), str(new)}
    project.dataset.undo()
    pushes(project)
    assert rows(database) == before


@pytest.mark.slow
@pytest.mark.parametrize(("old", "new"), [*WIDENINGS, ("2025-01-31", "2025-01-31T10:00:00Z")])
@pytest.mark.parametrize(("mode", "count"), [("append", 3), ("merge", 2)])
def test_a_table_with_expired_rows_widens_in_place(project, database, mode, count, old, new):
    declare(project, mode, EXPIRING, **{"key": "k"} if mode == "merge" else {})
    load_and_push(project, "a.csv", old)
    database.run("create index by_v on t (v)")
    load_and_push(project, "b.csv", old, new)
    assert len(rows(database)) == count
    assert len(set(rows(database))) == 2
    assert str(new).endswith("Z") or keys(database) == {str(old), str(new)}
    database.run("drop index by_v" + (" on t" if database.scheme == "mysql" else ""))


def test_keys_go_on_matching_when_a_decimal_gains_digits(project, database):
    declare(project, "merge", EXPIRING, key="k")
    load_and_push(project, "a.csv", f"{BIG}.5")
    load_and_push(project, "b.csv", f"{BIG}.5", "0.25")
    assert len(rows(database)) == 2


def test_a_column_does_not_widen_if_an_expired_value_would_change(project, database):
    declare(project, "append", EXPIRING)
    load_and_push(project, "a.csv", BIG)
    load_and_push(project, "b.csv", 1)
    project.loads({"c.csv": "k,v\n1.5,1.5\n"})
    if database.scheme == "sqlite":  # its integer columns take fractions
        pushes(project)
    else:
        fails(project)
    assert str(BIG) in keys(database)


@pytest.mark.parametrize("dataset", [{}, EXPIRING])
@pytest.mark.parametrize("value", ["1", "x", "2025-01-31"])
def test_a_table_follows_an_xml_child_that_starts_to_repeat(project, database, dataset, value):
    declare(project, "append", dataset)
    for count in (1, 2):
        project.loads({f"{count}.xml": f"<rows><row><k>{count}</k>{f'<v>{value}</v>' * count}</row></rows>"})
        pushes(project)
    assert [str(stored).count(value) for _, stored in rows(database)] == [1, 2]
