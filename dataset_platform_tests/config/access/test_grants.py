import shlex

import pytest
import yaml

from dataset_platform import open_project
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import ConfigError
from dataset_platform_tests.server.clients import client_of, new_key

USES = {
    "query": "source: {type: query, sql: select * from PAY}",
    "combine": "source: {type: combine, datasets: [pay]}",
    "python": "source: {type: python, function: 'f.py:build', inputs: [pay]}",
    "masked": "source: {type: masked, dataset: pay, rule: r}",
    "references": "checks: [{column: id, references: pay.id}]",
    "connection": "source: {type: sql, connection: payroll, table: t}",
}


@pytest.fixture(autouse=True)
def _pay(project):
    payroll = {"type": "sql", "url": "sqlite:///p.db", "sensitivity": "sensitive"}
    masking = {"r": {"key": "${KEY}", "columns": {"id": "hash"}}}
    connections = {"payroll": payroll, "open": {"type": "sql", "url": "sqlite:///o.db"}}
    project.write("platform.yaml", yaml.safe_dump({"connections": connections, "masking": masking}))
    project.write("f.py", "def build(pay): return pay")
    project.write("datasets/hr/pay.yaml", "sensitivity: restricted")


def reads(project, path, *inputs, more=""):
    project.write(f"datasets/{path}.yaml", f"source: {{type: query, sql: 'select * from {', '.join(inputs)}'}}\n{more}")


def grant(project, *pairs, **sections):
    grants = [{"space": space, "dataset": dataset, "reason": "r"} for space, dataset in pairs]
    project.write("grants.yaml", yaml.safe_dump({"grants": grants} | sections))


def mistakes(project) -> str:
    with pytest.raises(ConfigError) as error:
        ProjectConfig(project.root).validate()
    return str(error.value)


def levels(project) -> dict[str, str]:
    return {each.id: each.config.sensitivity for each in open_project(project.root).datasets()}


def follow_advice(project, dsp):
    return dsp(*shlex.split(mistakes(project).splitlines()[0].partition("To ask for it: dsp ")[2].replace("…", "Why")))


@pytest.mark.parametrize("folder", ["sales", "my team", ""])
@pytest.mark.parametrize("use", USES)
def test_each_use_is_refused_until_the_command_in_the_message_is_run(project, dsp, use, folder):
    project.write(f"datasets/{folder}/peek.yaml", USES[use])
    assert "peek.yaml:1: " in mistakes(project)
    with pytest.raises(ConfigError, match=r"needs a grant in grants\.yaml"):
        project.other("peek").refresh()
    assert follow_advice(project, dsp)["added"]["space"] == (folder or ".")
    assert levels(project)["peek"] == {"references": "internal", "connection": "sensitive"}.get(use, "restricted")


def test_a_space_uses_its_own_and_others_internal_datasets_without_a_grants_file(project):
    project.declare(sensitivity="sensitive")
    project.write("datasets/hr/sites.yaml", "")
    reads(project, "hr/totals", "pay")
    reads(project, "sales/map", "sites")
    reads(project, "copy", "d")
    assert (levels(project)["totals"], levels(project)["map"], levels(project)["copy"]) == (
        "restricted",
        "internal",
        "sensitive",
    )


def test_a_sensitive_dataset_without_a_space_is_not_open_to_spaces(project):
    project.declare(sensitivity="sensitive")
    reads(project, "sales/peek", "d")
    assert "d is sensitive and has no space, so space sales needs a grant" in mistakes(project)


@pytest.mark.parametrize("guard", ["sensitivity: restricted", "visibility: space"])
def test_a_grant_is_not_passed_on_through_derived_datasets(project, guard):
    project.write("datasets/hr/pay.yaml", guard)
    reads(project, "sales/peek", "pay")
    reads(project, "sales/again", "peek")
    reads(project, "ads/leak", "again")
    grant(project, ("sales", "pay"), ("ads", "again"))
    assert "again is built from pay, which is " in mistakes(project)
    grant(project, ("sales", "pay"), ("ads", "again"), ("ads", "pay"))
    assert "leak" in levels(project)


def test_a_grant_on_a_summary_is_enough_for_it_and_does_not_open_its_input(project):
    reads(project, "hr/totals", "pay")
    reads(project, "sales/report", "totals")
    grant(project, ("sales", "totals"))
    assert levels(project)["report"] == "restricted"
    reads(project, "sales/report", "totals", "pay")
    assert "--space sales --dataset pay" in mistakes(project)


def test_a_sink_into_a_less_sensitive_connection_needs_an_entry(project, dsp):
    project.write("datasets/hr/pay.yaml", "sensitivity: restricted\nsinks: {s: {connection: open}}")
    assert "pay.yaml:2: sinks.s.connection: pay is restricted and connection open is only internal" in mistakes(project)
    assert follow_advice(project, dsp)["section"] == "sinks"
    assert levels(project)["pay"] == "restricted"


def test_a_sink_needs_the_connections_grant_and_does_not_pass_a_datasets_grant_on(project, dsp):
    project.write("datasets/hr/pay.yaml", "sensitivity: sensitive")
    reads(project, "sales/peek", "pay", more="sinks: {s: {connection: payroll}}")
    grant(project, ("sales", "pay"))
    assert follow_advice(project, dsp)["section"] == "grants"
    assert "peek is built from pay, which took a grant, so the sink needs an entry" in mistakes(project)


def test_a_lowering_covers_only_the_inputs_that_it_names(project):
    project.write("datasets/hr/health.yaml", "sensitivity: sensitive")
    reads(project, "hr/totals", "pay")
    reads(project, "sales/report", "totals")
    grant(project, lowered=[{"dataset": "totals", "from": "pay", "to": "internal", "reason": "Sums only"}])
    assert (levels(project)["totals"], levels(project)["report"]) == ("internal", "internal")
    reads(project, "hr/totals", "pay", "health")
    assert "totals is sensitive and belongs to space hr" in mistakes(project)


def test_a_check_may_refer_to_a_dataset_that_is_built_from_it_but_not_to_a_broken_one_of_another_space(project):
    project.write("datasets/hr/pay.yaml", "sensitivity: restricted\nchecks: [{column: id, references: totals.id}]")
    reads(project, "hr/totals", "pay")
    assert levels(project)["totals"] == "restricted"
    project.write("datasets/hr/pay.yaml", "sensitivity: restrictd")
    project.declare(checks=[{"column": "id", "references": "totals.id"}])
    with pytest.raises(ConfigError, match="whether totals needs a grant"):
        project.load("id\n1\n")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("grants:\n- {space: s, dataset: pay}", "grants.yaml:2: grants.reason: is required"),
        ("grants:\n- {space: s, reason: r}", "grants.yaml:2: grants: takes either a dataset or a connection"),
        (
            "grants:\n- {space: s, dataset: pays, reason: r}",
            'grants.yaml:2: grants.dataset: there is no dataset "pays"',
        ),
        ("lowered:\n- {dataset: d, from: pay, to: internal, reason: ' '}", "lowered.reason: must not be empty"),
        ("\nno_publishing: [{space: HR, reason: r}]", 'grants.yaml:2: no_publishing.space: there is no space "HR"'),
        ("grant: []", 'grants.yaml:1: grant: unknown key. Did you mean "grants"?'),
    ],
)
def test_a_mistake_in_the_grants_is_told_by_line_and_stops_no_dataset_that_needs_none(project, text, said):
    project.write("grants.yaml", text)
    assert said in mistakes(project)
    assert project.loads("id\n1\n").rows.inserted == 1


@pytest.mark.parametrize(
    "text",
    [
        "# top",
        "grants: # top\nlowered: []\n",
        "grants: [] # top\n",
        "{} # top",
        "\ufeffsinks: []\r\n# top\r\n",
        "grants: [{space: a, dataset: pay, reason: r}] # top\n",
        "grants:\n- {space: a, dataset: pay, reason: r} # top",
        "grants:\n    -   space: a # top\n        dataset: pay\n        reason: |\n            r\n\n# end\nsinks:\n",
    ],
)
def test_a_request_keeps_the_files_comments_and_its_own_words_as_text(project, dsp, text):
    path, reason = project.write("grants.yaml", text), 'Budget: "Q1" # é\ngrants: [x]'
    before = ProjectConfig(project.root).grants.grants
    ask = ("access", "request", "--space", "no", "--dataset", "PAY", "--reason", reason, "--by", "ana")
    day = dsp(*ask)["added"]["requested_on"]
    assert dsp(*ask)["added"] is None
    assert "# top" in path.read_text() and ProjectConfig(project.root).grants.grants[:-1] == before
    added = {"space": "no", "dataset": "pay", "reason": reason, "requested_by": "ana", "requested_on": day}
    assert dsp("access", "list", "--space", "no")["grants"] == [added | {"connection": None}]


def test_a_ban_on_publishing_stops_existing_keys_and_links_at_once_also_for_copies(project):
    project.write("datasets/hr/sites.yaml", "")
    reads(project, "sales/copy", "sites")
    project.other("sites").loads("id\n1\n")
    project.other("copy").refreshes()
    client = client_of(project, new_key(project, "read", "upload", datasets=["sites"]))
    link = new_key(project, "link", datasets=["copy"])

    def answers():
        paths = ("/datasets/sites/rows", "/odata/sites/sites", f"/share/{link}")
        return [client.get(path).status_code for path in paths]

    assert answers() == [200, 200, 200]
    grant(project, no_publishing=[{"space": "hr", "through": "links", "reason": "r"}])
    assert answers() == [200, 200, 404]
    grant(project, no_publishing=[{"space": "hr", "reason": "r"}])
    assert answers() == [404, 404, 404]
    assert client.post("/datasets/sites/uploads", files={"files": ("b.csv", "id\n2\n")}).status_code == 200
    with pytest.raises(ConfigError, match="copy is built from sites, which belongs to space hr"):
        new_key(project, datasets=["copy"])
    project.write("grants.yaml", "no_publishing: [{space: hr}]")
    assert answers() == [404, 404, 404]
