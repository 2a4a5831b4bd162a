import pytest
import yaml

KEY = "0123456789abcdef-not-a-real-secret"


@pytest.fixture
def rule(project, monkeypatch):
    """Declares the rule `r`, and gives the dataset `m` that applies it to `d`."""
    monkeypatch.setenv("MASKING_KEY", KEY)

    def declare(**settings):
        platform = yaml.safe_load((project.root / "platform.yaml").read_text())
        platform["masking"] = {"r": {"key": "${MASKING_KEY}", **settings}}
        project.write("platform.yaml", yaml.safe_dump(platform, sort_keys=False))
        masked = project.other("m")
        masked.declare(source={"type": "masked", "dataset": "d", "rule": "r"})
        return masked

    return declare
