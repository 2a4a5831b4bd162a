"""What may be computed from an increment alone."""

import pytest

from dataset_platform import ConfigError

UPSERT = {"mode": "upsert", "key": "k"}
ROW_BY_ROW = [
    "select k, n * 2 as n from d where n > 0 order by k;",
    "select k, list_sum([n, 1]) as n, greatest(n, 1) as m, 'sum(n) group by' as t from d",
    "select k, unnest([n, n]) as n from D",
    "select d.* from d left join rates using (k)",
    "select d.* from rates right join d using (k)",
    "select d.* from d anti join rates using (k)",
    "select d.* from d asof join rates on d.n >= rates.n",
    "select k, (select max(n) from rates where rates.k = d.k) as n from d where k in (select distinct k from rates)",
    "with top as (select k, sum(n) as total from rates group by k limit 3) select * from d join top using (k)",
    "with d as (select * from d where n > 0) select * from d",
    "select k, (select sum(x) from unnest([n, 1]) as t(x)) as n from d",
    "select k, n from d union all select k || 'x', n from d",
    "unpivot d on n",
]
PER_RUN = [
    ("select k, sum(n) as n from d group by k", "GROUP BY"),
    ("select k from d group by all", "GROUP BY"),
    ("select 'all' as k, count(*) as n from d", "count()"),
    ("select 'all' as k, n.kahan_sum() as n from d", "kahan_sum()"),
    ("select 'all' as k, GEOMEAN(n) as n from d", "geomean()"),
    ("select 'all' as k, json_group_array(n) as n from d", "json_group_array()"),
    ("select distinct on (k) k, n from d", "DISTINCT"),
    ("select k, sum(n) over () as n from d", "a window function"),
    ("select * from d qualify row_number() over (partition by k order by n) = 1", "QUALIFY"),
    ("select * from d order by n limit 3", "LIMIT"),
    ("select * from d limit 10%", "LIMIT"),
    ("select * from (select * from d offset 1)", "LIMIT"),
    ("select * from d using sample 3", "a sample"),
    ("select * from d tablesample 3", "a sample"),
    ("with t as (select k, max(n) as n from d group by 1) select * from t", "GROUP BY"),
    ("select k from d union select k from d", "UNION"),
    ("select k from rates except select k from d", "EXCEPT"),
    ("select * from d where n > (select avg(n) from d)", "avg()"),
    ("select * from rates where k not in (select k from d)", "a subquery over the new rows"),
    ("select rates.* from rates left join d using (k)", "a join that looks rows up"),
    ("select * from d full join rates using (k)", "a join that keeps"),
    ("select rates.* from rates asof join d on rates.n >= d.n", "a join that looks rows up"),
    ("select * from d positional join rates", "a positional join"),
    ("pivot d on n in (1, 2) using sum(n)", "PIVOT"),
]
NEVER = [
    "select a.k from d a join d b on a.n = b.n + 1",
    "select * from d join lines using (k)",
    "select * from d, (select k, sum(n) from lines group by k) t where d.k = t.k",
    "select * from d where k in (select k from lines)",
    "select * from d union all select * from rates",
]


@pytest.fixture
def over_new_rows(project, derive):
    for name in ("rates", "lines"):
        project.other(name).declare()

    def declare(sql, **load):
        inputs = {name: {"rows": "new"} for name in ("d", "lines") if name == "d" or name in sql}
        return derive({"type": "query", "sql": sql, "inputs": inputs}, load=load)

    return declare


@pytest.mark.parametrize("sql", ROW_BY_ROW)
def test_a_query_that_treats_each_row_by_itself_is_valid(over_new_rows, sql):
    assert over_new_rows(sql, **UPSERT).dataset.id == "e"


@pytest.mark.parametrize(("sql", "construct"), PER_RUN)
def test_a_query_across_rows_is_valid_only_where_each_result_is_appended(over_new_rows, sql, construct):
    for mode in ("upsert", "insert_new", "history"):
        with pytest.raises(ConfigError, match=r"source\.sql: .*remove rows: new") as refusal:
            over_new_rows(sql, mode=mode, key="k").refresh()
        assert f"has {construct}" in str(refusal.value)
    assert over_new_rows(sql, mode="append").dataset.id == "e"


@pytest.mark.parametrize("sql", NEVER)
def test_a_query_that_would_lose_or_repeat_rows_is_refused_in_append_mode_too(over_new_rows, sql):
    with pytest.raises(ConfigError, match="would lose or repeat rows"):
        over_new_rows(sql, mode="append").refresh()


def test_each_runs_total_is_appended_as_its_own(project, over_new_rows):
    e = over_new_rows("select k, sum(n) as total from d group by k", mode="append")
    for number in (100, 1):
        project.loads({f"{number}.csv": f"k,n\nx,{number}\n"})
        e.refreshes()
    assert e.rows() == [("x", 1), ("x", 100)]


def test_following_the_advice_corrects_the_total(project, derive):
    project.loads({"a.csv": "k,n\nx,100\n", "b.csv": "k,n\nx,1\n"})
    e = derive("select k, sum(n) as total from d group by k", load={"key": "k"})
    e.refreshes()
    assert e.rows() == [("x", 101)]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"aggregates": {"rates": {"join": ["k"], "columns": {"uses": "count"}}}}, "source.aggregates: would be"),
        ({"computed": {"share": "n / sum(n) over ()"}}, "has a window function"),
        ({"datasets": {"d": {"rows": "new"}, "rates": {}}}, "source.datasets.rates: would be loaded again"),
    ],
)
def test_a_combination_of_new_rows_must_work_row_by_row(project, derive, settings, said):
    project.other("rates").declare()
    source = {"type": "combine", "datasets": {"d": {"rows": "new"}}, "computed": {"twice": "n * 2"}}
    assert derive(source, load=UPSERT).dataset.id == "e"
    with pytest.raises(ConfigError, match=said):
        derive(source | settings, load=UPSERT).refresh()


@pytest.fixture
def function_of_new_rows(project, derive):
    def declare(expression, **load):
        imports = "import time\nimport polars as pl\n"
        project.write("code.py", f"{imports}def build(d): return {expression}")
        return derive({"type": "python", "function": "code.py:build", "inputs": {"d": {"rows": "new"}}}, load=load)

    return declare


@pytest.mark.parametrize(
    "expression",
    [
        "d.group_by('k').agg(pl.sum('n'))",
        "d.collect().select(k=pl.lit('all'), n=pl.len())",
        "d.with_columns(share=pl.col('n') / pl.col('n').sum())",
        "d.sort('n').head(1)",
    ],
)
def test_a_function_across_rows_runs_only_where_each_result_is_appended(project, function_of_new_rows, expression):
    project.loads("k,n\nx,100\n")
    assert "does not treat each row by itself" in function_of_new_rows(expression, **UPSERT).refresh_fails()
    assert function_of_new_rows(expression, mode="append").refreshes().table_rows == 1


def test_a_function_across_rows_is_found_wherever_in_the_sample_it_shows(project, function_of_new_rows):
    project.loads("k,n\nw,1\nx,2\ny,\nz,3\n")
    extremes = [f"d.filter(pl.col('n') == pl.col('n').{extreme}())" for extreme in ("min", "max")]
    for expression in (*extremes, "d.fill_null(strategy='forward')", "d.with_columns(rows=d.collect().height)"):
        assert "does not treat each row by itself" in function_of_new_rows(expression, **UPSERT).refresh_fails()


def test_a_function_that_names_no_method_across_rows_is_called_once(project, function_of_new_rows, capsys):
    project.loads("k,n\nx,1\n")
    function_of_new_rows("print('called') or d.collect()", **UPSERT).refreshes()
    assert capsys.readouterr().err.count("called") == 1


def test_a_function_may_filter_and_stamp_rows_and_deletions_propagate(project, function_of_new_rows):
    project.declare(load={"key": "k"})
    e = function_of_new_rows("d.filter(pl.col('n') > 0).with_columns(at=time.time_ns())", **UPSERT)
    project.loads("k,n\nx,1\ny,2\nz,3\n")
    e.refreshes()
    project.loads({"b.csv": "k,n\nx,0\ny,5\n"})
    assert (e.refreshes().rows.read, e.rows("k", "n")) == (1, [("y", 5), ("z", 3)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sql", "key", "rebuilds"),
    [
        ("select k, unnest(range(n)) as part from d", ["k", "part"], False),
        ("select upper(k) as k, n from d where n > 1", ["k"], True),
    ],
)
def test_rows_that_an_updated_row_no_longer_gives_are_deleted_whatever_the_key(
    project, derive, over_new_rows, sql, key, rebuilds
):
    project.declare(load={"key": "k"})
    e, whole = over_new_rows(sql, mode="upsert", key=key), derive(sql, "whole")
    for name, rows in (("a", "x,3\ny,2"), ("b", "z,2"), ("c", "x,1")):
        project.loads({f"{name}.csv": f"k,n\n{rows}\n"})
        notes = e.refreshes().notes
        whole.refreshes()
        assert e.rows() == whole.rows()
        assert any("rebuilt" in note.message for note in notes) == (rebuilds and name == "c")


def test_a_table_that_cannot_be_rebuilt_keeps_outdated_rows_only_by_force(project, derive, over_new_rows):
    project.declare(load={"key": "k"})
    project.loads("k,n\nx,3\ny,2\n")
    sql = "select upper(k) as k, n from d where n > 1"
    derive(sql, load=UPSERT).refreshes()  # so that it has rows from earlier states of its source
    e = over_new_rows(sql, **UPSERT)
    e.refreshes(force=True)
    project.loads({"b.csv": "k,n\nx,4\nz,5\n"})
    assert e.refreshes().notes == []

    project.loads({"c.csv": "k,n\nx,0\n"})
    assert "may keep outdated rows" in e.refresh_fails()
    e.refreshes(force=True)
    assert e.rows() == [("X", 4), ("Y", 2), ("Z", 5)]
