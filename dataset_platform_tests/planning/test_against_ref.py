import pytest
import yaml
from markdown_it import MarkdownIt

from dataset_platform.errors import ConfigError
from dataset_platform.planning.render import plan_as_markdown, plan_as_text
from dataset_platform_tests.planning.plans import changes_of, commit, effects, messages, plan

KEY = {"load": {"key": ["code"]}}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, {"load": {"mode": "history", "key": ["code"]}}, [("mode", "blocks")]),
        (KEY | {"columns": {"code": {"prepare": ["lowercase"]}}}, KEY, [("reload", "blocks"), ("reload", "warns")]),
        ({}, {"columns": {"code": {"type": "string", "unique": True}}}, [("type", "warns"), ("constraint", "warns")]),
        ({"keep": {"batches": 5}}, {"keep": {"batches": 2}}, [("retention", "warns")]),
        ({"keep": {"batches": 2}}, {"keep": {"batches": 5}}, []),
        ({"sensitivity": "restricted"}, {}, [("sensitivity", "warns")]),
        ({"visibility": "space"}, {}, [("sensitivity", "warns")]),
        ({}, {"source": {"connection": "inbox", "watch": False}}, [("trigger", "warns")]),
    ],
)
def test_a_plan_blocks_only_what_a_table_with_rows_would_refuse(project, before, after, expected):
    project.declare(**before)
    commit(project.root.parent)
    project.loads("code\nAb\n")
    project.declare(**after)
    planned = plan(project, "HEAD")
    assert effects(planned) == expected
    assert project.load({"b.csv": "code\nc\n"}).ok == (planned.status == "success")


@pytest.mark.parametrize(
    ("login", "expected"), [("u:new@127.0.0.1:1", []), ("u:old@127.0.0.1:2", [("source", "blocks")])]
)
def test_another_server_blocks_a_cursor_and_another_password_does_not(project, login, expected):
    project.connect(type="sql", url="postgresql://u:old@127.0.0.1:1/a")
    project.pulls("sql", {"schedule": "@daily"}, table="t", cursor="id")
    commit(project.root)
    project.connect(type="sql", url=f"postgresql://{login}/a")
    assert effects(plan(project, "HEAD")) == expected


def test_platform_yaml_changes_datasets_without_storage_or_secrets(project):
    def write(**erp):
        connections = {"erp": {"type": "sql", **erp}}
        masking = {"r": {"key": "${UNSET_KEY}", "limit": len(erp)}}
        platform = {"storage": "${UNSET_LAKE}", "connections": connections, "masking": masking}
        project.write("platform.yaml", yaml.safe_dump(platform))

    write(url="postgresql://u:hunter1@127.0.0.1:1/a")
    project.declare(source={"type": "sql", "connection": "erp", "table": "t", "cursor": "id"}, schedule="@daily")
    project.other("m").declare(source={"type": "masked", "dataset": "d", "rule": "r"})
    project.other("same").declare()
    project.other("sent").declare(sinks={"copy": {"connection": "erp", "rule": "r"}})
    commit(project.root)
    write(url="postgresql://u:hunter2@127.0.0.1:1/b", password="hunter3")
    planned = plan(project, "HEAD")
    assert (effects(planned), changes_of(planned).downstream, planned.unchanged) == ([("source", "blocks")], ["m"], 1)
    assert list(map(str, changes_of(planned, "m").settings)) == ["masking.r.limit: 1 -> 2"]
    assert {"connections.erp.url", "masking.r.limit"} < {each.key for each in changes_of(planned, "sent").settings}
    assert "connections.erp.url: changed (not shown)" in plan_as_text(planned)
    assert "hunter" not in plan_as_text(planned) + plan_as_markdown(planned) + planned.model_dump_json()
    project.write("platform.yaml", (project.root / "platform.yaml").read_text().replace("UNSET_LAKE", "OTHER"))
    assert "starts empty" in plan(project, "HEAD").project.effects[0].message


def test_code_that_a_function_imports_and_layouts_outside_the_project_count(project):
    layout = "COLUMN,START_POSITION,END_POSITION,TYPE\nA,1,{},ALPHANUMERIC\n"
    project.write("../layout.csv", layout.format(2))
    project.reads_as(type="fixed_width", layout="../layout.csv")
    project.write("f.py", "from rates import euro\ndef f(d):\n    return d\n")
    project.write("rates/euro.py", "RATE = 1\n")
    project.other("p").declare(source={"type": "python", "function": "f.py:f", "inputs": ["d"]})
    commit(project.root.parent)
    project.write("rates/euro.py", "RATE = 1\r\n")
    assert plan(project, "HEAD").summary == "No changes."
    project.write("rates/euro.py", "RATE = 2\n")
    project.write("../layout.csv", layout.format(3))
    planned = plan(project, "HEAD")
    assert "source.format.layout" in messages(planned)
    assert [each.key for each in changes_of(planned, "p").settings] == ["code of rates/euro.py"]


def test_moved_renamed_removed_and_new_files_are_distinguished(project):
    project.write("datasets/old.yaml", "description: One row per order, from the partner\nowner: a@example.com\n")
    project.write("datasets/gone.yaml", "labels: [x]\n")
    commit(project.root)
    for name in ("d", "old", "gone"):
        (project.root / f"datasets/{name}.yaml").unlink()
    project.write("datasets/sales/d.yaml", "")
    project.write("datasets/orders.yaml", "description: One row per order, from the partner\nowner: b@example.com\n")
    project.write("datasets/fresh.yaml", "name: Fresh\n")
    planned = plan(project, "HEAD")
    statuses = {each.id: each.status for each in planned.datasets}
    assert statuses == {"d": "moved", "orders": "renamed", "gone": "orphaned", "fresh": "new"}
    assert "dsp rename old orders" in messages(planned, "orders")


def test_grants_and_inherited_sensitivity_are_listed(project):
    project.write("datasets/hr/pay.yaml", "sensitivity: restricted\n")
    project.write("datasets/hr/bands.yaml", "source: {type: query, sql: select * from pay}\n")
    project.write("grants.yaml", "no_publishing: [{space: hr, through: links, reason: Policy}]\n")
    commit(project.root)
    grants = "grants: [{space: sales, dataset: pay, reason: Bonuses}]\n"
    project.write("grants.yaml", grants + "lowered: [{dataset: bands, from: pay, to: internal, reason: Totals}]\n")
    planned = plan(project, "HEAD")
    assert [each.message for each in planned.project.effects] == [
        "Added: space sales may use dataset pay. Reason: Bonuses",
        "Added: for bands, pay counts as internal. Reason: Totals",
        "Removed: space hr may not publish through links.",
    ]
    assert "falls from restricted to internal" in messages(planned, "bands")


def test_only_the_roles_that_somebody_gains_or_loses_are_listed(project):
    project.write("grants.yaml", "roles: [{role: view, people: [ana, bo], reason: Reports}]\n")
    commit(project.root)
    project.write("grants.yaml", "roles: [{role: view, people: ana, groups: sales, reason: Reports}]\n")
    assert [(each.level, each.message) for each in plan(project, "HEAD").project.effects] == [
        ("warns", "Added: group sales has the role view for all datasets. Reason: Reports"),
        ("informs", "Removed: bo has the role view for all datasets."),
    ]


@pytest.mark.parametrize("name", ["platform.yaml", "datasets/d.yaml", "grants.yaml"])
def test_a_base_with_invalid_yaml_does_not_block_its_fix(project, name):
    project.write(name, "a: [")
    commit(project.root)
    project.write(name, "")
    planned = plan(project, "HEAD")
    assert planned.status == "success"
    assert "not valid at the base" in plan_as_text(planned)


def test_everything_is_new_if_the_base_lacks_the_project(project):
    project.root.rename(project.root.with_name("elsewhere"))
    commit(project.root.parent)
    project.root.with_name("elsewhere").rename(project.root)
    assert changes_of(plan(project, "HEAD")).status == "new"


def test_a_wrong_ref_or_no_repository_is_wrong_usage(project, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(project.root.parent))
    with pytest.raises(ConfigError, match="in a git repository"):
        plan(project, "HEAD")
    commit(project.root)
    for ref in ("nope", "", "--all", "HEAD..HEAD", "HEAD:platform.yaml"):
        with pytest.raises(ConfigError, match="is not a commit"):
            plan(project, ref)


def test_users_text_stays_text_in_markdown(project):
    commit(project.root)
    text = "@team `` ` [a](http://example.com) <b>#1 |\n\n# h \x1b"
    project.declare(description=text)
    project.write("datasets/@team `x`/e.yaml", "")
    project.write("grants.yaml", yaml.safe_dump({"grants": [{"space": "s", "dataset": "d", "reason": text}]}))
    blocks = MarkdownIt("commonmark").parse(plan_as_markdown(plan(project, "HEAD")))
    spans = [span for block in blocks for span in block.children or ()]
    assert {span.type for span in spans} == {"text", "code_inline", "strong_open", "strong_close"}
    assert sum("@team" in span.content for span in spans if span.type == "code_inline") == 3
    assert not set("@<#[`|") & set("".join(span.content for span in spans if span.type == "text"))


def test_a_long_plan_fits_a_comment_and_keeps_what_blocks(project):
    project.other("z").declare()
    commit(project.root)
    for number in range(90):
        project.other(f"n{number}").declare(description="語" * 400)
    project.other("z").declare(load={"mode": "history", "key": ["id"]})
    markdown = plan_as_markdown(plan(project, "HEAD"))
    assert 50_000 < len(markdown.encode()) <= 60_000
    assert "Cannot be applied" in markdown and "Left out for length" in markdown
