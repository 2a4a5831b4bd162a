from dataset_platform_tests.planning.plans import plan
from dataset_platform_tests.store.test_released_project import released  # noqa: F401


def test_no_setting_of_a_project_that_0_3_0_loaded_has_changed(released):  # noqa: F811
    assert [(dataset.id, dataset.settings) for dataset in plan(released).datasets if dataset.settings] == []
