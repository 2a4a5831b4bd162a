from datetime import date
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset_platform import ConfigError
from dataset_platform.sources.derived.combine.records import connected_components

PREPARED = {"email": {"prepare": ["email"]}, "phone": {"prepare": [{"phone": "FR"}]}}


@pytest.fixture
def combine(project, derive):
    """Loads the CSV texts as datasets, and combines them."""

    def run(files, dataset=None, fails=False, **source):
        for name, text in files.items():
            project.other(name).declare(
                load={"mode": "replace"}, columns={"amount": {"type": "decimal"}} if "amount" in text else {}
            )
            project.other(name).loads(text)
        e = derive({"type": "combine", "datasets": list(files)} | source, **dataset or {})
        return e.refresh_fails() if fails else e.refreshes() and e

    return run


@pytest.mark.slow
def test_contacts_of_three_systems_become_one_record_with_the_newest_values(combine):
    files = {
        "crm": "mail,tel,name,city,modified\nJO@example.com,,Jo,Lyon,2025-01-01\nal@example.com,,Al,,2025-01-01\n",
        "shop": "email,phone,name,seen,secret\njo@example.com,0660036339,,2025-03-01 10:00,x\n",
        "desk": "phone,name,city,at\n+33660036339,Jo Doe,,2025-02-01\n",
    }
    datasets = {
        "crm": {
            "category": "prospect",
            "updated_at": "modified",
            "columns": {"email": "mail", "phone": "tel", "name": None, "city": {"prepare": ["uppercase"]}},
        },
        "shop": {"category": "customer", "updated_at": "seen", "columns": ["email", "phone", "name"]},
        "desk": {"category": "customer", "updated_at": "at"},
    }
    e = combine(files, {"columns": PREPARED}, datasets=datasets, match_any=["email", "phone"])
    assert e.rows("email", "phone", "name", "city", "sources", "categories") == [
        ("al@example.com", None, "Al", None, ["crm"], ["prospect"]),
        ("jo@example.com", "+33660036339", "Jo Doe", "LYON", ["crm", "shop", "desk"], ["prospect", "customer"]),
    ]
    assert (e.frame()["updated_at"].max().date(), "secret" in e.types()) == (date(2025, 3, 1), False)


def test_null_keys_and_values_that_are_no_phone_number_merge_nothing(combine):
    text = "email,phone,v\n,,1\n,,2\n,unknown,3\n,unknown,4\na@x.fr,0660036339,5\na@x.fr,unknown,6\n"
    e = combine({"a": text}, {"columns": PREPARED}, match_any=["email", "phone"])
    assert e.rows("v", "phone") == [(1, None), (2, None), (3, "unknown"), (4, "unknown"), (6, "+33660036339")]


def test_a_key_of_several_columns_needs_all_of_them(combine):
    e = combine({"a": "x,y,v\n1,1,a\n1,1,b\n1,2,c\n1,,d\n1,,e\n"}, key=["x", "y"])
    assert e.rows("v") == [("b",), ("c",), ("d",), ("e",)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "value"), [("newest", "c"), ("oldest", "b"), ("priority", "a"), (["b", "c"], "b"), ("z", "a")]
)
def test_a_rule_says_which_value_survives(combine, rule, value):
    rows = {"z": "1,,9", "a": "1,a,2", "b": "1,b,1", "c": "1,c,3"}
    datasets = {name: {"updated_at": "at"} for name in rows}
    e = combine({n: f"id,v,at\n{row}\n" for n, row in rows.items()}, datasets=datasets, key="id", survive={"v": rule})
    assert e.rows("v", "updated_at") == [(value, 9)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "rows"),
    [
        ("oldest", [(1, "dated"), (2, "x"), (3, "y")]),
        ("newest", [(1, "undated"), (2, "x"), (3, "y")]),
        ("drop", [(1, "dated"), (2, "x")]),
    ],
)
def test_a_null_updated_at_is_handled_as_configured(combine, rule, rows):
    text = "id,v,at\n1,undated,\n1,dated,2025-01-01\n2,x,2025-06-01\n3,y,\n"
    assert (
        combine({"a": text}, datasets={"a": {"updated_at": "at"}}, key="id", null_updated_at=rule).rows("id", "v")
        == rows
    )


def test_aggregates_scores_filters_and_a_limit(combine):
    files = {
        "people": "email,phone,land\nold@x.fr,0660036339,FR\nnew@x.fr,0660036339,FR\n"
        "no@x.fr,,FR\nde@x.de,,DE\nlast@x.fr,,FR\n",
        "orders": "by,amount,day,state\nOLD@x.fr,1.10,2025-01-02,ok\nnew@x.fr,2.20,2025-01-01,ok\n"
        "new@x.fr,9,2025-01-03,void\nde@x.de,50,2025-01-01,ok\n",
    }
    columns = {
        "n": "count",
        "total": {"sum": "amount"},
        "mean": {"average": "amount"},
        "opening": {"first": "amount"},
        "latest": {"last": "day"},
    }
    e = combine(
        files,
        {"columns": PREPARED},
        datasets=["people"],
        match_any=["email", "phone"],
        aggregates={
            "orders": {"join": {"email": "by"}, "where": "state = 'ok'", "order_by": "day", "columns": columns}
        },
        computed={"label": "land || ': ' || n -- a comment"},
        scores={"score": [{"when": "phone is not null", "points": 10}, {"when": "total > 3", "points": 5}]},
        where="land = 'FR'",
        order="total desc",
        limit=2,
    )
    assert e.frame().select("email", *columns, "label", "score").rows() == [
        ("new@x.fr", 2, Decimal("3.30"), 1.65, Decimal("2.20"), date(2025, 1, 2), "FR: 2", 15),
        ("no@x.fr", 0, None, None, None, None, "FR: 0", 0),
    ]


def test_steps_run_once_and_a_category_stays_text(combine):
    steps = {"columns": {"v": {"prepare": [{"replace": "a", "with": "aa"}]}}}
    e = combine({"a": "v\na\n"}, steps, datasets={"a": {"category": "o'neil\\'); --"}})
    assert e.rows() == [("aa", ["o'neil\\'); --"])]


def test_types_that_disagree_are_refused_until_one_is_declared(combine):
    files = {"a": "zip\n01000\n", "b": "zip\n75001\n"}
    assert "zip is a string in a, a long in b" in combine(files, fails=True)
    assert combine(files, {"columns": {"zip": {"type": "string"}}}).rows("zip") == [("01000",), ("75001",)]


def test_mistakes_name_their_setting(combine):
    files = {"a": "email,at\nx,soon\n"}
    assert 'source.key: no dataset fills a column emial. Did you mean "email"' in combine(
        files, fails=True, key="emial"
    )
    assert "source.datasets.a: a has no column mail" in combine(
        files, fails=True, datasets={"a": {"columns": ["mail"]}}
    )
    assert "updated_at must be times" in combine(files, fails=True, datasets={"a": {"updated_at": "at"}})
    with pytest.raises(ConfigError, match="without a subquery"):
        combine(files, where="email in (select 1 from d)")
    with pytest.raises(ConfigError, match="need all rows"):
        combine(files, {"load": {"mode": "append"}}, key="email", datasets={"a": {"rows": "new"}})


ROW_NUMBERS = st.integers(0, 299)


@pytest.mark.slow
@pytest.mark.parametrize("edge_count", [0, 40, 150, 400])
@given(data=st.data())
@settings(max_examples=10)
def test_connected_components_are_those_that_a_plain_search_finds(edge_count, data):
    edges = data.draw(st.lists(st.tuples(ROW_NUMBERS, ROW_NUMBERS), min_size=edge_count, max_size=edge_count))
    groups = [{row} for row in range(300)]
    for left, right in edges:
        joined = groups[left] | groups[right]
        groups = [joined if row in joined else group for row, group in enumerate(groups)]
    frame = pl.DataFrame(edges, schema={"left": pl.Int64, "right": pl.Int64}, orient="row")
    assert connected_components(300, frame).to_list() == list(map(min, groups))


def test_a_long_chain_is_one_group():
    order = pl.int_range(200_000, eager=True).shuffle(seed=1)
    assert connected_components(200_000, pl.DataFrame({"a": order[1:], "b": order[:-1]})).unique().to_list() == [0]


def test_declared_types_and_defaults_apply_before_filter_and_order_and_steps_spare_numbers(combine):
    steps = [{"replace": ".", "with": ""}, {"replace": ",", "with": "."}, {"replace": "€", "with": ""}]
    columns = {"price": {"type": "decimal", "prepare": steps}, "land": {"default": "FR"}}
    files = {"a": "price;land\n1.000,50€;\n9,00€;FR\n", "b": "price\n1234.5\n"}
    e = combine(files, {"columns": columns}, where="land = 'FR'", order="price desc", limit=2)
    assert e.column("price") == [Decimal("1234.50"), Decimal("1000.50")]
    assert "a, column price: a value is not a decimal" in combine(
        {"a": "price\nfree\n"}, {"columns": columns}, fails=True
    )
