"""A changed column is followed through everything that depends on it, against tables and against a git ref."""

import pytest
import yaml

from dataset_platform_tests.planning.plans import changes_of, commit, effects, messages, plan

SILVER = "select id, amount, day from d"
RENAMED = "select id, amount as amt, day from d"
COMBINED = {"type": "combine", "datasets": ["s"], "key": "id"}
MASKED = {"type": "masked", "dataset": "s", "rule": "r"}


def declare(project, name, source, **settings):
    source = {"type": "query", "sql": source} if isinstance(source, str) else source
    project.other(name).declare(source=source, **settings)


@pytest.fixture(params=["tables", "ref"])
def planner(request, project):
    """Builds the datasets from `d`, in order. Gives a function that plans against that state."""
    platform = yaml.safe_load((project.root / "platform.yaml").read_text())
    platform["masking"] = {"r": {"key": "${KEY}", "columns": {"day": "keep"}}}
    platform["connections"]["erp"] = {"type": "sql", "url": "sqlite:///erp.db"}
    project.write("platform.yaml", yaml.safe_dump(platform))

    def build(**datasets):
        for name, settings in datasets.items():
            declare(project, name, **settings if "source" in settings else {"source": settings})
        if request.param == "ref":
            commit(project.root)
            return lambda: plan(project, "HEAD")
        project.write(".env", "KEY=0123456789abcdef0123456789abcdef0123")
        project.loads("id,amount,day\n1,5,2025-01-31\n")
        for name in datasets:
            project.other(name).refreshes()
        return lambda: plan(project)

    return build


def blocked(planned):
    return [each.id for each in planned.datasets if each.is_blocked]


@pytest.mark.slow
@pytest.mark.parametrize("middle", ["from s", "select *, year(day) as y from s", COMBINED, MASKED], ids=str)
def test_a_rename_breaks_a_query_two_levels_down(project, planner, middle):
    planned = planner(
        s=SILVER, m=middle, gold="select sum(amount) as t from m", other="select id from m", top="from gold"
    )
    assert blocked(planned()) == []
    declare(project, "s", RENAMED)
    broken = planned()
    assert blocked(broken) == ["gold"]
    assert "Once the columns of m have changed" in messages(broken, "gold") and "amount" in messages(broken, "gold")
    declare(project, "gold", "select sum(amt) as t from m")
    assert planned().status == "success"


@pytest.mark.slow
@pytest.mark.parametrize("sql", ["select * rename (amount as amt) from d", "select * exclude (amount) from d"])
def test_a_column_excluded_from_a_star_breaks_its_consumers(project, planner, sql):
    planned = planner(s="from d", m="from s", gold="select m.amount from m join d using (id)", fine="select day from m")
    declare(project, "s", sql)
    assert blocked(planned()) == ["gold"]


def test_a_reference_breaks_only_if_it_resolves_to_the_lost_column(project):
    declare(project, "s", SILVER)
    declare(project, "broken", "select year(day) as y, sum(amount) as amount from s group by 1")
    declare(project, "renaming", "with c as (select id as amount, year(day) as y from s) select amount from c")
    declare(project, "joining", "select d.amount, year(s.day) as y from s join d using (id)")
    commit(project.root)
    declare(project, "s", RENAMED)
    planned = plan(project, "HEAD")
    assert blocked(planned) == ["broken"]
    assert "It names s.amount, which will be gone" in messages(planned, "broken")


def test_a_new_type_breaks_a_query(project, planner):
    planned = planner(s=SILVER, m="from s", gold="select sum(amount) as t from m")
    declare(project, "s", "select id, 'EUR ' || amount as amount, day from d", columns={"amount": {"type": "string"}})
    assert blocked(planned()) == ["gold"]


def test_added_columns_and_unknown_types_break_nothing(project, planner):
    planned = planner(s=SILVER, gold="select year(day + 1) as y, id as amount from s order by amount")
    declare(project, "s", "select id, day - 1 as day, 1 as one from d")
    assert planned().status == "success"


def test_a_column_that_loses_its_header_blocks_unless_its_consumer_changes_too(project, planner):
    planned = planner(s="from d", gold="select sum(amount) as t from s")
    project.declare(columns={"amt": {"from": "amount"}})
    assert blocked(planned()) == ["gold"]
    assert "s.amount, which will have no value in new rows" in messages(planned(), "gold")
    declare(project, "gold", "select sum(coalesce(amt, amount)) as t from s")
    assert planned().status == "success"


def test_a_declared_column_that_the_query_no_longer_fills_breaks_its_consumers(project, planner):
    columns = {"id": {"type": "long"}, "amount": {"type": "long"}}
    planned = planner(s={"source": SILVER, "columns": columns}, gold="select sum(amount) as t from s")
    declare(project, "s", RENAMED, columns=columns)
    assert blocked(planned()) == ["gold"]


def test_combinations_masks_references_and_code_are_followed(project, planner):
    project.write("code.py", "def build(s): return s.select('day')")
    planned = planner(
        s=SILVER,
        combined=COMBINED | {"order": "day"},
        masked=MASKED,
        referrer={"source": "from d", "checks": [{"column": "day", "references": "s.day"}]},
        coded={"type": "python", "function": "code.py:build", "inputs": ["s"]},
    )
    declare(project, "s", "select id, amount, day as sold_on from d")
    broken = planned()
    assert blocked(broken) == ["combined", "masked", "referrer"]
    assert ("column", "warns") in effects(broken, "coded")


@pytest.mark.slow
def test_its_own_checks_and_sinks_must_follow_a_rename(project, planner):
    def settings(column):
        sinks = {"some": {"connection": "erp", "columns": [column]}, "all": {"connection": "erp", "table": "t"}}
        return {"checks": [{"column": column, "min": 0}], "sinks": sinks}

    planned = planner(s={"source": SILVER, **settings("amount")})
    declare(project, "s", RENAMED, sinks=settings("amount")["sinks"])
    assert "Sink some uses s.amount, which will be gone" in messages(planned(), "s")
    declare(project, "s", RENAMED, checks=settings("amount")["checks"])
    assert blocked(planned()) == ["s"]
    declare(project, "s", RENAMED, **settings("amt"))
    assert planned().status == "success"
    assert "Sink all will send no more values of amount" in messages(planned(), "s")


def test_a_changed_query_of_a_database_is_followed(project):
    project.connect(type="sql", url="sqlite:///erp.db")
    project.pulls("sql", {"schedule": "@daily"}, table="t", query="select id, amount from t")
    declare(project, "gold", "select sum(amount) as t from d")
    commit(project.root)
    project.pulls("sql", {"schedule": "@daily"}, table="t", query="select id, amount as amt from t")
    assert blocked(plan(project, "HEAD")) == ["gold"]


def test_a_plan_says_when_a_sink_needs_allow_overwrite(project, planner):
    planned = planner()
    project.declare(load={"key": "id"}, sinks={"out": {"connection": "erp", "mode": "update"}})
    assert ("sink", "blocks") in effects(planned())
    assert "connections.erp.allow_overwrite" in changes_of(planned()).effects[0].message
