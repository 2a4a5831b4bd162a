"""Renaming and dropping a dataset."""

import pytest


@pytest.mark.slow
def test_a_renamed_dataset_keeps_everything_and_a_dropped_one_nothing(project):
    project.drop("a.csv", "id\n1\n")
    project.refresh()
    project.loads("id\n2\n", backup=True)
    project.write("datasets/e.yaml", "")
    assert "already" in project.dsp("rename", "d", "E", status=2)
    project.dsp("rename", "d", "f")
    assert project.dsp_json("history", "f")["totals"] == {"success": 2}
    assert project.dsp_json("load", "f", "in/a.csv")["status"] == "warning"
    assert project.dsp_json("undo", "f", "--yes")["table_rows"] == 1
    assert (project.root / "dropzones" / "f" / "processed" / "a.csv").exists()

    (project.root / "datasets" / "f.yaml").unlink()
    project.dsp("maintain")
    assert "1 backups" in project.dsp("drop", "f", status=2)
    assert "no stored data" in project.dsp("drop", "..", "--yes", status=2)
    project.dsp("drop", "f", "--yes")
    assert [path.name for path in (project.root / "lake").iterdir()] == ["_audit"]
