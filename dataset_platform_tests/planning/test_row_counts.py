import pytest
import yaml

from dataset_platform import api, open_project
from dataset_platform.config.project import ProjectConfig
from dataset_platform.planning.render import plan_as_markdown, plan_as_text
from dataset_platform_tests.planning.plans import changes_of, commit, messages, plan
from dataset_platform_tests.servers.s3 import storage_settings

ORDERS = "id,region,price\n1,north,10\n2,north,20\n3,south,30\n4,west,4711\n"
CHANGED = "select id, region, if(id = 1, 987654, price) as price from d where id < 4"
UPSERT = {"mode": "upsert", "key": ["id"]}


def query(project, dataset_id, sql, new=None, **settings):
    inputs = {"inputs": {new: {"rows": "new"}}} if new else {}
    project.other(dataset_id).declare(source={"type": "query", "sql": sql, **inputs}, **settings)


def counts(planned, dataset_id):
    rows = changes_of(planned, dataset_id).diff.rows
    return rows.added, rows.removed, rows.changed


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def chain(project):
    project.declare(load={"key": ["id"]})
    project.loads(ORDERS)
    query(project, "clean", "select * from d", load={"mode": "replace", "key": ["id"]})
    query(project, "totals", "select region, sum(price) as total from clean group by 1")
    project.other("clean").refreshes()
    project.other("totals").refreshes()
    return project


def test_the_counts_are_what_the_runs_then_do_all_the_way_downstream(chain, monkeypatch):
    chain.write("platform.yaml", 'masking: {hide: {key: "${MASK_KEY}", columns: {region: redact}}}')
    monkeypatch.setenv("MASK_KEY", "0123456789abcdef" * 4)
    query(chain, "keyed", "select id, price * 2 as twice from clean", "clean", load=UPSERT)
    query(chain, "log", "select twice from keyed", "keyed", load={"mode": "append"})
    query(chain, "past", "select id, price from clean", load={"mode": "history", "key": ["id"]})
    chain.other("masked").declare(source={"type": "masked", "dataset": "clean", "rule": "hide"})
    chain.other("combined").declare(source={"type": "combine", "datasets": ["clean", "keyed"], "key": ["id"]})
    order = ["clean", "totals", "keyed", "past", "masked", "combined"]
    for name in [*order, "log"]:
        chain.other(name).refreshes()
        chain.other(name).dataset.backup("before")
    query(chain, "clean", CHANGED, load={"mode": "replace", "key": ["id"]})

    files = contents(chain.root)
    planned = plan(chain)
    assert contents(chain.root) == files
    assert [counts(planned, name) for name in order[:4]] == [(0, 1, 1), (0, 1, 1), (0, 1, 1), (0, 1, 1)]
    assert changes_of(planned, "keyed").diff.changed_by_column == {"twice": 1}
    for name in order:
        chain.other(name).refreshes()
        actual = chain.other(name).dataset.diff(backup="before").model_dump()
        assert changes_of(planned, name).diff.model_dump().items() <= actual.items()
    assert "After the change of keyed: log is stale" in messages(planned, "log")
    assert changes_of(planned, "log").not_counted == "Its next run would fail."
    assert (changes_of(planned, "log").status, planned.status) == ("unchanged", "failure")
    assert not chain.other("log").refresh().ok


def test_a_consumer_that_lags_finds_the_rows_removed_before_the_change(project):
    project.declare(load={"key": ["id"]})
    project.loads(ORDERS)
    query(project, "dear", "select id, price from d where price > 15", "d", load=UPSERT)
    query(project, "last", "select id, price from dear", "dear", load=UPSERT)
    project.other("dear").refreshes()
    project.other("last").refreshes()
    project.loads({"b.csv": "id,region,price\n2,north,1\n5,west,50\n"})
    project.other("dear").refreshes()
    project.loads({"c.csv": "id,region,price\n3,south,31\n"})
    query(project, "dear", "select id, price from d where price > 15", "d", load=UPSERT, description="New")
    planned = plan(project)
    assert (counts(planned, "dear"), counts(planned, "last")) == ((0, 0, 1), (1, 1, 1))
    assert "include earlier changes of dear, which it has yet to process" in plan_as_text(planned)


def test_a_plan_says_where_it_cannot_count(chain):
    chain.write("f.py", "def f(clean):\n    return clean\n")
    chain.other("p").declare(source={"type": "python", "function": "f.py:f", "inputs": ["clean"]})
    query(chain, "after_p", "select * from p")
    chain.other("p").refreshes()
    chain.other("after_p").refreshes()
    query(chain, "clean", CHANGED)
    planned = plan(chain)
    assert changes_of(planned, "p").not_counted == "A plan does not run Python."
    assert "Rows not counted: The next rows of its input p are not known." in plan_as_text(planned)
    assert "Data changes in 2 tables. Rows were not counted for 2 tables." in planned.summary
    chain.declare(load={"key": ["id"]}, columns={"region": {"prepare": ["uppercase"]}})
    assert changes_of(plan(chain), "clean").not_counted == "The next rows of its input d are not known."


def test_a_query_may_use_a_column_that_its_source_has_yet_to_bring(chain):
    chain.declare(load={"key": ["id"]}, columns={"tax": {"type": "long"}})
    query(chain, "clean", "select id, region, price + tax as price from d")
    planned = plan(chain)
    assert planned.status == "success" and changes_of(planned, "clean").not_counted


def test_a_new_type_of_a_source_is_followed_downstream(chain):
    chain.declare(load={"key": ["id"]}, columns={"price": {"type": "decimal(9,2)"}})
    planned = plan(chain)
    assert counts(planned, "totals") == (0, 0, 0)
    assert "Column changed: price (long -> decimal(9,2))" in plan_as_text(planned)


def test_a_pull_request_gets_counts_and_no_values(chain):
    commit(chain.root)
    sql = "select id, region, if(id = 1, price + 5000, price) as price from d where id < 4"
    query(chain, "clean", sql, load={"mode": "replace", "key": ["id"]}, show_values=True)
    planned = api.authoring.plan(ProjectConfig(chain.root), api.Caller.user("cli"), "HEAD", count_rows=True)
    comment = plan_as_markdown(planned)
    assert "- Rows: 4 -> 3 (0 added, 1 removed, 1 changed)\n- Changed by column: `price` 1" in comment
    assert "### `totals`: downstream of a change" in comment
    assert not any(value in comment + planned.model_dump_json() for value in ("5010", "4711", "north", "west"))


def test_a_development_environment_plans_against_the_tables_that_it_reads(chain):
    platform = (chain.root / "platform.yaml").read_text()
    chain.write("platform.yaml", platform + "environments: {dev: {storage: dev_lake}}\n")
    query(chain, "clean", CHANGED, load={"mode": "replace", "key": ["id"]})
    files = contents(chain.root)
    planned = api.authoring.plan(ProjectConfig(chain.root, "dev"), api.Caller.user("cli"))
    assert contents(chain.root) == files
    assert (counts(planned, "clean"), counts(planned, "totals")) == ((0, 1, 1), (0, 1, 1))
    assert open_project(chain.root, env="dev").dataset("clean").refresh().ok
    assert open_project(chain.root, env="dev").dataset("clean").diff().rows == changes_of(planned, "clean").diff.rows


def test_a_pull_request_is_counted_in_production_although_development_has_the_change(chain):
    platform = (chain.root / "platform.yaml").read_text()
    chain.write("platform.yaml", platform + "environments: {dev: {}}\n")
    commit(chain.root)
    query(chain, "clean", CHANGED, load={"mode": "replace", "key": ["id"]})
    assert open_project(chain.root, env="dev").dataset("clean").refresh().ok
    files = contents(chain.root / "lake")
    planned = api.authoring.plan(ProjectConfig(chain.root, "dev"), api.Caller.user("cli"), "HEAD", count_rows=True)
    assert (counts(planned, "clean"), counts(planned, "totals")) == ((0, 1, 1), (0, 1, 1))
    assert contents(chain.root / "lake") == files


@pytest.mark.slow
def test_a_lake_in_an_object_store_is_only_read(project, s3):
    project.write("platform.yaml", yaml.safe_dump(storage_settings(s3, "lake")))
    project.loads(ORDERS)
    query(project, "clean", "select * from d")
    query(project, "keyed", "select id, price from clean", load=UPSERT)
    project.other("clean").refreshes()
    project.other("keyed").refreshes()
    query(project, "clean", CHANGED)
    objects = s3.store.list().collect()
    assert counts(plan(project), "keyed") == (0, 0, 1)
    assert s3.store.list().collect() == objects
