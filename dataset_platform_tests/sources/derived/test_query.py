from datetime import date
from decimal import Decimal

import polars as pl
import pytest

from dataset_platform import ConfigError, open_project
from dataset_platform.config.project import ProjectConfig
from dataset_platform.db.duckdb_sandbox import open_sandbox, query_batches
from dataset_platform.lineage import column_lineage
from dataset_platform.store.snapshot import Snapshot


def test_sql_joins_datasets_and_its_result_keeps_exact_types(project, derive):
    project.declare(columns={"amount": {"type": "decimal"}})
    project.loads("id,c,n,amount,day,later\n1,FR,1,0.10,2025-01-02,\n2,FR,2,0.20,2025-01-03,\n3,DE,5,1,2025-01-04,\n")
    project.other("Lands").declare()
    project.other("Lands").loads("c,name\nFR,France\n")
    sql = """with lands as (select * from LANDS) select name as "Land Name", sum(n) as n, sum(amount) as amount,
        max(day) as day, list(id order by id) as ids,
        sum(later) as later from d join lands using (c) group by all; -- done"""
    e = derive(sql)
    e.refreshes()
    assert e.rows() == [("France", 3, Decimal("0.30"), date(2025, 1, 3), [1, 2], None)]
    assert list(e.types().items())[:3] == [("land_name", "string"), ("n", "long"), ("amount", "decimal(38,2)")]


def test_every_column_type_passes_through(project, derive):
    frame = pl.DataFrame({"s": [{"a": 1}], "l": [[1.5]], "b": [b"\0"], "m": [[{"key": "k", "value": 1}]], "t": [0]})
    project.loads(frame.cast({"m": pl.Map(pl.String, pl.Int64), "t": pl.Datetime("us", "UTC")}))
    e = derive("select * from d")
    e.refreshes()
    assert (e.types(), e.rows()) == (project.types(), project.rows())


def test_the_table_follows_the_query_and_an_equal_result_commits_no_batch(project, derive):
    project.loads("id,v\n1,a\n2,b\n")
    e = derive("select id, v from d")
    e.refreshes()
    assert not e.refreshes().changed
    derive("select v as id from d where id > 5").refreshes()
    assert (e.rows(), e.types()) == ([], {"id": "string"})
    assert e.dataset.undo().ok and e.rows() == [(1, "a"), (2, "b")]


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("select * from orders", 'no dataset "orders"'),
        ("select * from 'secrets.csv'", "no dataset"),
        ("select * from read_text('.env')", "only datasets"),
        ("select * from query('from d')", "only datasets"),
        ("copy d to 'x.csv'", "must be a SELECT"),
        ("select 1; drop table d", "one statement"),
        ("select * from e", "cycle: e reads e"),
        ("select * from f", "cycle: e reads f reads g reads e"),
    ],
)
def test_validation_refuses_what_is_not_a_query_over_other_datasets(project, derive, sql, words):
    derive("select * from g", "f")
    derive("select * from d, e", "g")
    with pytest.raises(ConfigError, match=f"datasets/e.yaml:3: source.sql: .*{words}"):
        derive(sql).refresh()
    assert project.loads("id\n1\n")


@pytest.mark.parametrize("sql", ["from read_text('{0}')", "from glob('{0}')", "from '{0}'", "copy (select 1) to '{0}'"])
def test_the_sandbox_reaches_no_file(project, sql):
    secret = project.write("secret.csv", "a\n1\n")
    with pytest.raises(Exception, match="disabled by configuration"), open_sandbox(None, "UTC", "It") as database:
        database.execute(sql.format(secret)).fetchall()


@pytest.mark.slow
def test_a_query_that_exceeds_its_memory_spills_to_disk(tmp_path):
    with open_sandbox(tmp_path, "UTC", "It", memory="120MB") as database:
        rows = query_batches(database, "select md5(n::varchar) as h from range(4000000) t(n) order by h")
        assert rows.read_next_batch()["h"][0].as_py().startswith("00000")
        assert any(path.is_file() for path in tmp_path.rglob("*"))


def test_failures_name_their_cause_and_keep_values_apart(project, derive):
    assert "d has no table yet" in derive("select * from d").refresh_fails()
    project.loads("name\nJo Doe\n")
    assert 'column "nme" not found' in derive("select nme from d").refresh_fails()
    (error,) = derive("select name::int as n from d").refresh().errors
    assert "Jo Doe" in error.message and "Jo Doe" not in error.without_values
    with pytest.raises(ConfigError, match="takes no files"):
        project.other("e").load("n\n1\n")


def test_a_dataset_is_never_less_sensitive_than_its_inputs(project, derive):
    project.declare(sensitivity="restricted")
    derive("select * from d")
    assert derive("select * from e", "f", sensitivity="sensitive").dataset.config.sensitivity == "restricted"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select * from d", {"id": ("id", True), "email": ("email", True)}),
        (
            'with x as (select email as m, id + 1 as n from d) select m as "E Mail", n, 1 as one from x',
            {"e_mail": ("email", True), "n": ("id", False), "one": ("", False)},
        ),
        ("select email as v from d union all select id::varchar from d", {"v": ("email id", False)}),
        ("select upper(email), count(*) as n from d group by 1", {"n": ("", False)}),
        ("select email.upper() as x from d", {}),
        ("select id, 'a' as v from d union all by name select email as v, id from d", {}),
        ("select d as whole, columns('e.*') from d", {}),
    ],
)
def test_lineage_comes_from_the_sql_and_is_left_out_where_unsure(project, derive, sql, expected):
    project.loads("id,email\n1,a\n")
    e = derive(sql)
    e.refreshes()
    lineage = column_lineage(ProjectConfig(project.root).dataset("e"), Snapshot(e.table_folder).columns)
    assert {n: (" ".join(sorted(c for _, c in o.columns)), o.is_copy) for n, o in lineage.items()} == expected


@pytest.mark.slow
def test_dsp_query_answers_ad_hoc(project):
    project.loads("id,v\n" + "".join(f"{n},x\n" for n in range(150)))
    assert project.dsp_json("query", "select count(*) as n, 1.50 as d, max(_batch) as b from d") == [
        {"n": 150, "d": "1.50", "b": 1}
    ]
    odd = project.dsp_json("query", "select 1 / 0 as a, [interval 1 day] as b, 'infinity'::date is not null as c")
    assert odd == [{"a": "inf", "b": '["1 day"]', "c": True}]
    assert "more rows than these 100" in project.dsp("query", "from d")
    assert "only datasets" in project.dsp("query", "from read_csv('in/a.csv')", status=2)
    assert open_project(project.root).query("select max(id) from d").item() == 149


CODE = """
import polars as pl
from transforms.rates import RATE

def build(d):
    print("noise")
    return d.select("id", euros=pl.col("amount") * RATE)

def fails(d):
    raise KeyError("Jo Doe")

def forgets(d):
    pass
"""


@pytest.mark.slow
def test_a_python_function_turns_lazy_frames_into_a_dataset(project, derive):
    project.loads("id,amount\n1,10\n")
    project.write("transforms/rates.py", "RATE = 2")
    project.write("transforms/code.py", CODE)

    def calling(name, inputs=("d",)):
        return derive({"type": "python", "function": f"transforms/code.py:{name}", "inputs": list(inputs)})

    e = calling("build")
    assert (project.dsp_json("refresh", "e")["status"], e.rows()) == ("success", [(1, 20)])
    (error,) = project.dsp_json("refresh", calling("fails").id, status=1)["errors"]
    assert "raised KeyError at transforms/code.py, line 10" in error["without_values"]
    assert "Jo Doe" not in error["without_values"]
    assert "returned a NoneType" in project.dsp("refresh", calling("forgets").id, status=1)
    with pytest.raises(ConfigError, match=r'no function "biuld". Did you mean "build"'):
        calling("biuld").refresh()


def test_a_sample_of_batches_is_repeatable_and_a_new_batch_displaces_at_most_one(project, derive):
    project.loads({f"{n:02}.csv": f"id\n{n}\n{n + 100}\n" for n in range(1, 4)})
    e = derive({"type": "query", "sql": "select * from d", "inputs": {"d": {"sample": 4}}})
    e.refreshes()
    assert len(e.rows()) == 6
    for n in range(4, 11):
        before = set(e.column("id"))
        project.loads(f"id\n{n}\n{n + 100}\n")
        e.refreshes()
        assert len(before - set(e.column("id"))) <= 2
    assert sorted(e.column("id")) == [4, 8, 9, 10, 104, 108, 109, 110]  # the four lowest SHA-256 of "1" to "10"

    project.write("f.py", "def build(d):\n    return d\n")
    f = derive({"type": "python", "function": "f.py:build", "inputs": {"d": {"sample": 4}}}, "f")
    f.refreshes()
    assert f.rows() == e.rows()
    with pytest.raises(ConfigError, match="takes one of"):
        derive({"type": "query", "sql": "from d", "inputs": {"d": {"sample": 4, "rows": "new"}}}).refresh()
