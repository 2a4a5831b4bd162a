import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from dataset_platform_tests.projects import REPOSITORY, lacking


@pytest.mark.slow
def test_the_wheel_alone_makes_a_working_project(tmp_path):
    if not (uv := os.environ.get("UV") or shutil.which("uv")):
        lacking("Building the wheel needs uv")
    subprocess.run([uv, "build", "--wheel", "--quiet", "--out-dir", tmp_path], cwd=REPOSITORY, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")

    def python(code, *arguments):
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}, "text": True}
        return subprocess.check_output([sys.executable, "-c", code, *arguments], **options)

    dsp = "from dataset_platform.cli.main import main; main()"
    assert str(tmp_path) in python("import dataset_platform as d; print(d.__file__)")
    python(dsp, "init", "new")
    (tmp_path / "a.csv").write_text("id\n1\n")
    assert "The table has 1 row" in python(dsp, "--project", "new", "load", "orders", "a.csv")
    assert "orders" in python("import dataset_platform as d; print(d.build_definitions('new').assets[0].key)")
