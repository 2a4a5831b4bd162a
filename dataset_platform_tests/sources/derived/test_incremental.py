import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from dataset_platform import ConfigError
from dataset_platform_tests.projects import Sandbox

APPEND = {"load": {"mode": "append"}}


def new_rows(sql="select * from d"):
    return {"type": "query", "sql": sql, "inputs": {"d": {"rows": "new"}}}


def deliver(project, *ids):
    for number in ids:
        project.loads({f"{number}.csv": f"id\n{number}\n"})


def test_each_row_is_processed_once_and_an_undo_takes_the_position_back(project, derive):
    e = derive(new_rows(), **APPEND)
    deliver(project, 1, 2)
    e.refreshes()
    deliver(project, 3)
    assert (e.refreshes().rows.read, e.refreshes().rows.read) == (1, 0)
    assert e.dataset.undo().ok
    e.refreshes()
    assert e.rows("id", "_batch") == [(1, 1), (2, 1), (3, 3)]


def test_the_mode_must_be_set(derive):
    with pytest.raises(ConfigError, match=r"load.mode: must be set"):
        derive(new_rows()).refresh()


@pytest.mark.slow
@pytest.mark.parametrize(("selection", "ids"), [({"batches": [1, "3-4"]}, [1, 3, 4]), ({"latest": 2}, [3, 4])])
def test_an_input_can_be_chosen_batches(project, derive, selection, ids):
    deliver(project, 1, 2, 3, 4)
    project.write("code.py", "def build(d): return d")
    for source in ({"type": "query", "sql": "from d"}, {"type": "python", "function": "code.py:build"}):
        e = derive(source | {"inputs": {"d": selection}}, source["type"])
        e.refreshes()
        assert sorted(e.column("id")) == ids


ACTIONS = ["load"] * 5 + ["undo", "maintain", "rollback", "reload", "delete_batch", "rewrite", "undo_derived"]
IDS = st.integers(0, 7)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["append", "upsert"])
@given(data=st.data())
@settings(max_examples=8, phases=[Phase.generate])  # each example takes seconds, which is too slow to shrink
def test_incremental_results_equal_a_full_rebuild(tmp_path_factory, mode, data):
    project = Sandbox(tmp_path_factory.mktemp("incremental"))
    project.declare(load={"key": "id"} if mode == "upsert" else {"supersede": "file_name"})
    sql = "select id as ident, v * 2 as twice from d where v % 3 <> 0"
    incremental = project.other("incremental")
    incremental.declare(source=new_rows(sql), load={"mode": mode, "key": "ident"})
    rebuilt = project.other("rebuilt")
    rebuilt.declare(source={"type": "query", "sql": sql})
    upstream = project.dataset

    def load(**options):
        values = data.draw(st.dictionaries(IDS, st.integers(0, 999), min_size=3, max_size=3))
        rows = "".join(f"{key},{value}\n" for key, value in values.items())
        project.loads({f"{data.draw(st.integers(0, 5))}.csv": f"id,v\n{rows}"}, **options)

    def some_batch():
        numbers = [batch.number for batch in upstream.batches()]
        return [data.draw(st.sampled_from(numbers))] if numbers else []

    load()
    upstream.backup("first")
    for _ in range(12):
        match data.draw(st.sampled_from(ACTIONS)):
            case "load":
                load()
            case "undo":
                upstream.undo()
            case "maintain":
                upstream.maintain()
            case "rollback":
                upstream.rollback("first")
            case "reload":
                upstream.reload(some_batch())
            case "delete_batch" if upstream.batches():
                upstream.delete_batches(*some_batch())
            case "rewrite" if mode == "upsert":
                load(mode="replace")
            case "rewrite":
                upstream.erase(f"id = {data.draw(IDS)}")
            case "undo_derived" if incremental.table.exists():
                incremental.dataset.undo()
        if data.draw(st.sampled_from([True, True, False])):
            incremental.refreshes()
            rebuilt.refreshes()
            assert incremental.rows() == rebuilt.rows()


def test_an_undo_upstream_rebuilds_only_if_it_took_what_was_processed(project, derive):
    e = derive(new_rows(), **APPEND)
    deliver(project, 1)
    e.refreshes()
    deliver(project, 2)
    project.dataset.undo()
    deliver(project, 3)
    assert e.refreshes().rows.read == 1
    project.dataset.undo()
    assert "rebuilt, since batch 3 of d" in e.refreshes().notes[0].message
    project.dataset.undo()
    e.refreshes()
    assert (e.rows(), e.types()) == ([], {"id": "long"})


@pytest.mark.slow
def test_what_expires_upstream_stays_and_then_an_undo_makes_it_stale(project, derive):
    project.declare(keep={"batches": 1})
    e = derive(new_rows(), **APPEND)
    for number in (1, 2, 3):
        deliver(project, number)
        e.refreshes()
    assert (e.rows(), project.rows()) == ([(1,), (2,), (3,)], [(3,)])
    project.dataset.undo()
    message = e.refresh_fails()
    assert "e is stale: batch 3 of d, which it has processed, was undone" in message
    assert "d no longer has all the rows" in message
    assert project.dsp_json("show", "e")["status"] == "stale"
    assert "add --yes" in project.dsp("refresh", "e", "--full", status=2)
    deliver(project, 4)
    e.refreshes(force=True)
    deliver(project, 5)
    e.refreshes()
    assert e.rows() == [(1,), (2,), (3,), (4,), (5,)]


def test_a_log_of_changes_is_not_rebuilt_from_the_latest_versions(project, derive):
    project.declare(load={"key": "id"})
    e = derive(new_rows(), **APPEND)
    for version in "abc":
        project.loads(f"id,v\n1,{version}\n")
        e.refreshes()
    assert e.rows() == [(1, "a"), (1, "b"), (1, "c")]
    project.dataset.undo()
    assert "keeps only the latest version" in e.refresh_fails()


def test_a_changed_query_rebuilds(project, derive):
    deliver(project, 1)
    derive(new_rows(), **APPEND).refreshes()
    e = derive(new_rows("select id * 10 as id from d"), **APPEND)
    e.refreshes()
    assert e.rows() == [(10,)]


def test_a_batch_is_deleted_once_every_reader_has_processed_it(project, derive):
    project.declare(keep={"until_processed": True})
    e, f = (derive(new_rows(), name, **APPEND) for name in "ef")
    deliver(project, 1)
    e.refreshes()
    deliver(project, 2)
    assert project.dataset.maintain().ok and project.rows() == [(1,), (2,)]
    f.refreshes()
    assert project.rows() == [(2,)]
    e.refreshes()
    f.refreshes()
    assert (project.rows(), e.rows(), f.rows()) == ([], [(1,), (2,)], [(1,), (2,)])
    e.dataset.undo()
    assert "batch 2 of d was deleted, and it does not have its rows" in e.refresh_fails()
    with pytest.raises(ConfigError, match="only with rows: new"):
        derive("select * from d", "g").refresh()


def test_snapshots_keep_a_series(project, derive):
    e = derive({"type": "query", "sql": "select count(*) as n from d", "add_columns": ["loaded_at"]}, **APPEND)
    deliver(project, 1)
    e.refreshes()
    e.refreshes()
    deliver(project, 2)
    e.refreshes()
    assert e.frame().sort("loaded_at")["n"].to_list() == [1, 1, 2]
    assert e.frame()["loaded_at"].n_unique() == 3


@pytest.mark.slow
def test_racing_runs_process_each_row_once(project, derive):
    e = derive(new_rows(), **APPEND)
    deliver(project, 1)
    e.refreshes()
    deliver(project, 2)
    assert [run.wait(120) for run in [project.start("refresh", "e") for _ in range(2)]] == [0, 0]
    assert e.rows() == [(1,), (2,)]


@pytest.mark.slow
def test_an_erasure_reaches_every_dataset_that_is_built_from_the_rows(project, derive):
    project.declare(columns={"id": {"unique": True}})
    project.loads("id,email,name\n1,jo@example.com,Jo Doe\n2,al@example.com,Al\n")
    series = {"type": "query", "add_columns": ["loaded_at"]}
    made = [
        derive("select upper(name) as shout, name || '!' as call from d", "whole", load={"backup": True}),
        derive(new_rows(), "incremental", **APPEND),
        derive(series | {"sql": "select email as mail, name from incremental"}, "by_condition", **APPEND),
        derive(series | {"sql": "select id as who, name from d"}, "by_key", **APPEND),
        derive("select max(name) as name from by_key", "last"),
    ]
    blind = derive(series | {"sql": "select length(name) as n from d"}, "blind", **APPEND)
    for each in (*made, blind):
        each.refreshes()
    made[2].dataset.backup("kept")
    said = project.dsp("erase", "d", "--where", "email = 'jo@example.com'", "--yes", status=1)
    assert [project.holders_of(value) for value in ("Jo Doe", "JO DOE", "jo@example.com")] == [[], [], []]
    assert [len(each.rows()) for each in made] == [1] * 5
    assert "Not reached: blind" in said
    project.loads({"b.csv": "id,email,name\n3,x,y\n"})
    assert made[1].refreshes().rows.read == 1


@pytest.mark.slow
def test_a_history_follows_a_query_and_checks_evaluate_its_current_versions(project, derive):
    project.declare(load={"mode": "replace"})
    checks = [{"column": "id", "unique": True}, {"max_rows": 2}, {"column": "v", "min": 0}]
    e = derive("select * from d", load={"mode": "history", "key": "id"}, checks=checks)
    for text in ("1,1\n2,1", "1,2\n2,1", "1,2\n3,1"):
        project.loads(f"id,v\n{text}\n")
        e.refreshes()
    e.refreshes(full=True)
    assert [(n, v, end is None) for n, v, end in e.rows("id", "v", "valid_to")] == [
        (1, 1, False),
        (1, 2, True),
        (2, 1, False),
        (3, 1, True),
    ]
    project.loads("id,v\n1,-1\n")
    assert "v_min" in e.refresh_fails()
    failed = project.dsp_json("query", "select dataset, name from _checks where not passed")
    assert failed == [{"dataset": "e", "name": "v_min"}]


def test_a_failed_check_keeps_the_position(project, derive):
    deliver(project, 1, 2)
    assert "min_rows" in derive(new_rows(), checks=[{"min_rows": 3}], **APPEND).refresh_fails()
    deliver(project, 3)
    assert project.other("e").refreshes().table_rows == 3


def test_a_file_that_grows_after_its_batch_has_expired_is_not_processed_twice(project, derive):
    project.declare(keep={"until_processed": True})
    e = derive(new_rows(), **APPEND)
    project.loads("id\n1\n")
    e.refreshes()
    project.loads("id\n1\n2\n")
    assert "is stale" in e.refresh_fails()


def test_undoing_the_first_run_over_deleted_batches_makes_it_stale(project, derive):
    project.declare(keep={"until_processed": True})
    e = derive(new_rows(), **APPEND)
    deliver(project, 1)
    e.refreshes()
    e.dataset.undo()
    deliver(project, 2)
    assert "its first run was undone" in e.refresh_fails()
    assert e.refreshes(force=True).table_rows == 1


def test_an_input_column_without_values_gives_no_type(project, derive):
    e = derive(new_rows("select id, n * 1 as n from d"), **APPEND)
    project.loads("id,n\n1,\n")
    e.refreshes()
    project.loads({"b.csv": "id,n\n2,1.5\n"})
    e.refreshes()
    assert e.rows() == [(1, None), (2, 1.5)]


def test_the_current_rows_of_a_history_can_be_followed(project, derive):
    project.declare(load={"mode": "history", "key": "id", "close_missing": True})
    columns = {"id": {"type": "integer"}, "v": {"default": "none"}}
    e = derive(
        new_rows("select id, v from d where valid_to is null"), load={"mode": "upsert", "key": "id"}, columns=columns
    )
    for text in ("1,a\n2,a\n3,a", "1,a\n2,"):
        project.loads(f"id,v\n{text}\n")
        e.refreshes()
    assert e.rows() == [(1, "a"), (2, "none")]


@pytest.mark.slow
def test_an_erasure_finds_every_copy_spares_outer_rows_and_is_not_stopped_by_a_check(project, derive):
    project.loads("id,email\n1,jo@example.com\n2,al@example.com\n3,\n")
    series = {"type": "query", "add_columns": ["loaded_at"]}
    pairs = derive(series | {"sql": "select a.email as x, b.email as y from d a, d b"}, "pairs", **APPEND)
    outer = derive(series | {"sql": "select n, email from range(9) t(n) left join d on id = n"}, "wide", **APPEND)
    checked = derive("select * from d", "checked", checks=[{"min_rows": 3}])
    pairs.refreshes()
    outer.refreshes()
    checked.refreshes()
    assert project.dataset.erase("email = 'jo@example.com'").ok
    assert any("Not reached: wide" in error.message for error in project.dataset.erase("email is null").errors)
    assert (project.holders_of("jo@example.com"), len(outer.rows()), len(checked.rows())) == ([], 8, 1)
