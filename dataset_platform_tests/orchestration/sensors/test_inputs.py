import dagster as dg
import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def follow(project, dagster):
    """Plays the daemon until nothing more is due. Returns the datasets that ran."""

    def until_quiet():
        ran = []
        while requests := dagster.tick("changed_inputs"):
            ran += [request.asset_selection[0].path[0] for request in requests if dagster.run(request)]
        return ran

    project.other("e").declare(source={"type": "query", "sql": "select id * 2 as twice from d"})
    return until_quiet


def test_a_dataset_follows_each_change_of_its_input_and_nothing_else(project, follow):
    assert follow() == []
    project.loads("id\n1\n")
    assert (follow(), follow(), project.other("e").rows()) == (["e"], [], [(2,)])
    project.load("id\n1\n"), project.load({"bad.csv": "id\nx\n"}), project.dataset.maintain()
    project.loads({"b.csv": "id\n5\n"}), project.dataset.undo()
    assert follow() == []
    project.dataset.undo()
    assert (follow(), project.other("e").rows()) == (["e"], [])


def test_a_load_can_be_told_not_to_trigger(project, follow):
    project.loads("id\n1\n"), follow()
    project.dsp("load", "d", project.write("b.csv", "id\n2\n"), "--no-trigger")
    assert follow() == []
    project.loads({"c.csv": "id\n3\n"})
    assert (follow(), project.other("e").rows()) == (["e"], [(2,), (4,), (6,)])


def test_an_undo_of_the_derived_dataset_holds_and_an_edit_runs_it(project, follow):
    project.loads("id\n1\n"), follow()
    project.other("e").dataset.undo()
    project.load("id\n1\n")
    assert follow() == []
    project.other("e").declare(source={"type": "query", "sql": "select id * 3 as thrice from d"})
    assert (follow(), project.other("e").rows()) == (["e"], [(3,)])


def test_a_dataset_with_two_paths_to_a_change_runs_once_after_both(project, follow):
    source = {"type": "query", "sql": "select count(*) as n from d, e", "add_columns": ["loaded_at"]}
    project.other("a").declare(source=source, load={"mode": "append"})
    project.other("timed").declare(source=source, schedule="@daily")
    for number in (1, 2):
        project.loads({f"{number}.csv": f"id\n{number}\n"})
        assert follow() == ["e", "a"]
    assert project.other("a").rows("n") == [(1,), (4,)]


def test_dependencies_and_lineage_show_and_personal_columns_stay_hidden(project, dagster, follow):
    project.declare(show_values=True, columns={"pay": {"tags": ["personal"]}})
    project.other("e").declare(
        show_values=True, source={"type": "query", "sql": "select id, pay * 12 as yearly from d"}
    )
    project.write("code.py", "def build(e): return e.rename({'yearly': 'other'})")
    project.other("f").declare(
        show_values=True, source={"type": "python", "function": "code.py:build", "inputs": ["e"]}
    )
    project.loads("id,pay\n1,1000\n"), follow()
    assert [dep.asset_key for dep in dagster.definitions.resolve_assets_def("e").get_asset_spec().deps] == [
        dg.AssetKey("d")
    ]
    ((e,), (f,)) = dagster.materializations("e"), dagster.materializations("f")
    assert e["dagster/column_lineage"].deps_by_column["yearly"] == [dg.TableColumnDep(dg.AssetKey("d"), "pay")]
    assert (e["preview"].records[0].data, f["hidden_columns"]) == ({"id": "1"}, "id, other")


def test_a_function_follows_another_dagster_asset(project, dagster, follow):
    project.write("code.py", "import polars as pl\ndef build(): return pl.LazyFrame({'n': [1]})")
    project.other("e").declare(source={"type": "python", "function": "code.py:build", "assets": ["warehouse/rates"]})
    assert (follow(), follow()) == (["e"], [])
    dagster.instance.report_runless_asset_event(dg.AssetMaterialization(["warehouse", "rates"]))
    assert (follow(), follow()) == (["e"], [])
    dg.Definitions.validate_loadable(dagster.definitions)


def test_a_result_that_came_before_what_it_refers_to_is_tried_again_when_that_loads(project, follow):
    known, derived = project.other("Known"), project.other("e")
    known.declare()
    derived.declare(source={"type": "query", "sql": "from d"}, checks=[{"column": "id", "references": "known.id"}])
    project.loads("id\n1\n")
    assert (follow(), derived.rows()) == (["e"], [])
    known.loads("id\n2\n")
    assert (follow(), derived.rows()) == (["e"], [])
    known.loads("id\n1\n")
    assert (follow(), derived.rows()) == (["e"], [(1,)])
    known.loads("id\n3\n")
    assert follow() == []


def test_loads_outside_dagster_are_published_inputs_first(project, dagster):
    project.loads("id\n1\n")
    project.other("a").declare(source={"type": "query", "sql": "select * from d"})
    project.other("a").refreshes()
    dagster.tick("outside_loads")
    first, second = (dagster.instance.get_latest_materialization_event(dg.AssetKey(name)) for name in "da")
    assert first.timestamp < second.timestamp
