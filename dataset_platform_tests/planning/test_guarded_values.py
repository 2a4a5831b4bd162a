from dataset_platform.config.project import ProjectConfig
from dataset_platform.planning.against_tables import plan_against_tables


def test_a_plan_that_lowers_a_sensitivity_quotes_no_stored_value(project):
    project.declare(sensitivity="restricted")
    project.loads("code\nk7x\n")
    project.declare(columns={"code": {"type": "long"}})
    shown = plan_against_tables(ProjectConfig(project.root)).model_dump_json()
    assert "do not survive" in shown and "k7x" not in shown
